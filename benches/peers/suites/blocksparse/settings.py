"""The launch settings that are tried besides PyTorch's own."""

from typing import NamedTuple

WARP = 32
# Beyond these a kernel spills registers, overflows shared memory or takes long to compile.
MOST_SUMS_A_THREAD = 128
MOST_STAGED_BYTES = 200 << 10
# Without matrix units, Triton unrolls all of a thread's multiply-adds in a step.
MOST_UNROLLED = 4096


class Tiling(NamedTuple):
    # In dsd and dds the columns of a program's strip; in sdd the depth of a step.
    extent: int
    stages: int
    warps: int
    # In dsd and dds, the block rows whose programs are numbered together.
    group: int = 4


STRIPS = (
    Tiling(128, 3, 4),
    Tiling(16, 3, 1),
    Tiling(16, 5, 4),
    Tiling(32, 3, 1),
    Tiling(32, 3, 2),
    Tiling(32, 5, 4),
    Tiling(64, 1, 4),
    Tiling(64, 2, 2),
    Tiling(64, 3, 1),
    Tiling(64, 3, 4),
    Tiling(64, 3, 4, group=1),
    Tiling(64, 5, 2),
    Tiling(64, 5, 4),
    Tiling(128, 1, 4),
    Tiling(128, 2, 2),
    Tiling(128, 2, 4),
    Tiling(128, 3, 2),
    Tiling(128, 3, 2, group=1),
    Tiling(128, 3, 4, group=1),
    Tiling(128, 3, 8),
    Tiling(128, 5, 4),
    Tiling(256, 2, 4),
    Tiling(256, 3, 4, group=1),
    Tiling(256, 3, 8),
)
STEPS = (
    Tiling(64, 3, 4),
    Tiling(32, 4, 4),
    Tiling(32, 4, 8),
    Tiling(64, 4, 1),
    Tiling(64, 4, 2),
    Tiling(64, 4, 8),
    Tiling(64, 6, 4),
    Tiling(128, 1, 4),
    Tiling(128, 3, 2),
    Tiling(128, 3, 4),
    Tiling(128, 3, 8),
    Tiling(128, 5, 4),
    Tiling(256, 3, 4),
    Tiling(256, 3, 8),
    Tiling(256, 5, 2),
    Tiling(256, 5, 4),
    Tiling(512, 3, 4),
    Tiling(512, 4, 8),
)
# PyTorch's own is 4.
SOFTMAX_WARPS = (1, 2, 8)


def fits(tiling: Tiling, rows: int, columns: int, depth: int, element_bytes: int) -> bool:
    """Whether a step of rows × columns × depth is worth compiling."""
    sums = rows * columns // (tiling.warps * WARP)
    staged = (rows + columns) * depth * element_bytes * tiling.stages
    unrolled = sums * depth if element_bytes == 4 else 0
    return sums <= MOST_SUMS_A_THREAD and staged <= MOST_STAGED_BYTES and unrolled <= MOST_UNROLLED


def strips(size: int, block: int, element_bytes: int) -> list[Tiling]:
    whole = (tiling for tiling in STRIPS if size % tiling.extent == 0)
    return [tiling for tiling in whole if fits(tiling, block, tiling.extent, block, element_bytes)]


def steps(size: int, block: int, element_bytes: int) -> list[Tiling]:
    within = (tiling for tiling in STEPS if tiling.extent <= size)
    return [tiling for tiling in within if fits(tiling, block, block, tiling.extent, element_bytes)]
