"""A case without its model."""

from typing import NamedTuple

from model import Case, integers


class Run(NamedTuple):
    """`tokens` tokens, at once or one by one, after `depth` that are in the cache already."""

    is_prefill: bool
    tokens: int
    depth: int

    @classmethod
    def of(cls, case: Case) -> "Run":
        return cls(case["phase"] == "prefill", *integers(case, "tokens", "depth"))
