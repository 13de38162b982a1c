"""What a suite declares: dimensions, variants, and how to build a case's workload."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from accuracy import Check
from tensors import DTYPES
from timing import Call, Timing

# Values by flag name, as typed: `wgsparse compare` matches rows by these strings.
Case = dict[str, str]


class Skipped(Exception):
    """The peer cannot run this case here; the message says why."""


@dataclass(frozen=True)
class Dimension:
    name: str
    # Without defaults, a dimension is part of a case only when its flag is given.
    defaults: tuple[str, ...]
    allowed: str
    accepts: Callable[[str], bool]
    # Whether a case with these values of the earlier dimensions lacks this one.
    absent: Callable[[Case], bool] = lambda _: False

    def extend(self, case: Case, values: list[str]) -> list[Case]:
        if self.absent(case):
            return [case]
        return [case | {self.name: value} for value in values]


def number(
    name: str, *defaults: float, low: float = 1, high: float = math.inf, whole: bool = True
) -> Dimension:
    def accepts(text: str) -> bool:
        try:
            return low <= (int(text) if whole else float(text)) <= high
        except ValueError:
            return False

    kind = "whole numbers" if whole else "numbers"
    allowed = f"{kind} from {low}" + (f" to {high}" if high < math.inf else "")
    return Dimension(name, tuple(map(str, defaults)), allowed, accepts)


def choice(name: str, *defaults: str, also: tuple[str, ...] = ()) -> Dimension:
    choices = list(dict.fromkeys(defaults + also))
    return Dimension(name, defaults, ", ".join(choices), lambda text: text in choices)


def dtypes(*defaults: str) -> Dimension:
    return choice("dtype", *defaults, also=tuple(DTYPES))


def integers(case: Case, *names: str) -> list[int]:
    return [int(case[name]) for name in names]


@dataclass(frozen=True)
class Variant:
    name: str
    # The variants of wgsparse that do the same job, the usual one first.
    peer_of: tuple[str, ...]
    # Whether the first call compiles kernels.
    compiles: bool = False
    # Like the suite's `ignores`, for this variant alone.
    ignores: tuple[str, ...] = ()
    # Other cases get no row.
    covers: Callable[[Case], bool] = lambda _: True
    # Whether the profiler times it. That slows every later launch, so such jobs run last.
    profiles: bool = False


@dataclass
class Workload:
    call: Call
    # Holds what `call` returned against float64.
    check: Callable[[Any], Check]
    sample: Callable[[Call], Timing]
    # Useful arithmetic and least memory traffic of one call.
    flops: int | None = None
    bytes: int | None = None
    facts: dict[str, str] = field(default_factory=dict)
    # Undoes what earlier calls wrote, so that a check sees the work of one call alone.
    reset: Call = lambda: None
    # The same call with other launch settings, by their names. The fastest is timed.
    settings: dict[str, Call] = field(default_factory=dict)

    def checked(self, call: Call) -> Check:
        self.reset()
        return self.check(call())


@dataclass(frozen=True)
class Program:
    """A peer that times itself in a process of its own. Its results cannot be checked."""

    # Takes all the cases, so that they can share a start, and the seed. Returns what times one.
    plan: Callable[[list[Case], int], Callable[[Case], Timing]]


@dataclass(frozen=True)
class Suite:
    name: str
    dimensions: tuple[Dimension, ...]
    variants: tuple[Variant, ...]
    # Takes the case, the variant's name and the seed.
    build: Callable[[Case, str, int], Workload] | Program
    # Dimensions that the peer does not depend on: one measurement serves all their values.
    ignores: tuple[str, ...] = ()
    # The sets of cases, each with other defaults for some dimensions. A flag for the first
    # dimension keeps the grids that list its value, if they list any.
    grids: tuple[dict[str, list[str]], ...] = ({},)
    # Flags without which it cannot run, each with advice on its value.
    requires: dict[str, str] = field(default_factory=dict)

    def has_dimension(self, name: str) -> bool:
        return any(dimension.name == name for dimension in self.dimensions)

    def cases(self, chosen: dict[str, list[str]]) -> list[Case]:
        first = self.dimensions[0].name
        distinct = {
            tuple(case.items()): case
            for grid in self.grids
            for case in self.combinations(grid | chosen)
            if first not in grid or case[first] in grid[first]
        }
        return list(distinct.values())

    def combinations(self, chosen: dict[str, list[str]]) -> list[Case]:
        """Every combination of the chosen values that it accepts, or else of the defaults."""
        cases: list[Case] = [{}]
        for dimension in self.dimensions:
            if given := chosen.get(dimension.name, dimension.defaults):
                values = list(filter(dimension.accepts, given))
                cases = [longer for case in cases for longer in dimension.extend(case, values)]
        return cases


@dataclass(frozen=True)
class Job:
    """One variant of one case: a row of the result file."""

    suite: Suite
    case: Case
    variant: Variant
    seed: int
    # How many launch settings to try besides the first call's; None is all.
    most_settings: int | None = None

    @property
    def work(self) -> str:
        """Names what is measured; jobs that differ only in ignored dimensions share it."""
        ignored = self.suite.ignores + self.variant.ignores
        used = (f"{k}={v}" for k, v in self.case.items() if k not in ignored)
        return " ".join((self.suite.name, self.variant.name, *used))

    def build(self) -> Workload:
        assert not isinstance(self.suite.build, Program)
        workload = self.suite.build(self.case, self.variant.name, self.seed)
        workload.settings = dict(itertools.islice(workload.settings.items(), self.most_settings))
        return workload
