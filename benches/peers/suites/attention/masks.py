"""Which keys a query row sees."""

from collections.abc import Callable

import torch

from layouts import random_blocks
from model import Case, integers
from tensors import DEVICE

DEFAULT_DENSITY = 0.1
ROWS_AT_ONCE = 1024

# Takes indices of rows and of keys, which broadcast.
Rule = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


class Mask:
    """The same for every sequence and head."""

    def __init__(self, case: Case, seed: int) -> None:
        self.name = case["mask"]
        self.queries, self.keys = integers(case, "queries", "keys")
        self.window = int(case["window"]) if self.name == "window" else None
        self.block = int(case["block"]) if self.name == "random" else None
        self.density, self.seed = float(case.get("density", DEFAULT_DENSITY)), seed

    def kept_blocks(self, block: int) -> torch.Tensor:
        """Of the masks `none` and `random`, which hide no part of a block."""
        rows, columns = (-(-length // block) for length in (self.queries, self.keys))
        if self.name == "none":
            return torch.ones(rows, columns, dtype=torch.bool, device=DEVICE)
        diagonal = torch.eye(rows, columns, dtype=torch.bool)
        return (random_blocks(rows, columns, self.density, self.seed) | diagonal).to(DEVICE)

    def rule(self) -> Rule:
        first_position, window, block = self.keys - self.queries, self.window, self.block
        if block:
            kept = self.kept_blocks(block)
            return lambda m, n: kept[m // block, n // block]
        if window:
            return lambda m, n: (n <= m + first_position) & (n > m + (first_position - window))
        if self.name == "causal":
            return lambda m, n: n <= m + first_position
        return lambda m, n: torch.ones_like(m + n, dtype=torch.bool)

    def strips(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Runs of rows, each with the keys that they see as [rows, N]."""
        sees, keys = self.rule(), torch.arange(self.keys, device=DEVICE)
        runs = torch.arange(self.queries, device=DEVICE).split(ROWS_AT_ONCE)
        return [(rows, sees(rows[:, None], keys)) for rows in runs]
