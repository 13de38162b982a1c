"""FlexAttention's kernel options that are tried besides PyTorch's own."""

from typing import NamedTuple

Options = dict[str, int | bool]


class Forward(NamedTuple):
    rows: int
    keys: int
    stages: int
    warps: int
    # Whether Hopper's tensor memory accelerator loads the tiles.
    tma: bool = False

    def __str__(self) -> str:
        tile = f"{self.rows} rows × {self.keys} keys"
        return f"{tile}, {self.stages} stages, {self.warps} warps" + ", TMA" * self.tma

    def options(self) -> Options:
        names = ("BLOCK_M", "BLOCK_N", "num_stages", "num_warps", "USE_TMA")
        return {f"fwd_{name}": value for name, value in zip(names, self, strict=True)}


class Decoding(NamedTuple):
    keys: int
    stages: int
    warps: int
    # The parts into which a head's keys are split.
    splits: int

    def __str__(self) -> str:
        return f"{self.splits} splits, {self.keys} keys, {self.stages} stages, {self.warps} warps"

    def options(self) -> Options:
        names = ("fwd_BLOCK_N", "fwd_num_stages", "fwd_num_warps", "SPLIT_KV")
        return dict(zip(names, self, strict=True))


class Backward(NamedTuple):
    # A program sums the gradients of `owned` keys or rows, over `step` of the others at a time.
    owned: int
    step: int
    stages: int
    warps: int

    def __str__(self) -> str:
        return f"{self.owned} in steps of {self.step}, {self.stages} stages, {self.warps} warps"

    def options(self) -> Options:
        names = ("BLOCK_N1", "BLOCK_M1", "num_stages", "num_warps", "BLOCK_M2", "BLOCK_N2")
        values = (*self, self.owned, self.step)
        return {f"bwd_{name}": value for name, value in zip(names, values, strict=True)}


# One compilation gives a forward and a backward kernel, so they are listed in pairs.
# By the mask's block, which a tile must divide.
NARROW_HEADS = {
    16: (
        (Forward(16, 16, 2, 1), Backward(16, 16, 1, 1)),
        (Forward(16, 16, 3, 1), Backward(16, 16, 2, 1)),
        (Forward(16, 16, 5, 1), Backward(16, 16, 3, 1)),
        (Forward(16, 16, 3, 2), Backward(16, 16, 3, 2)),
    ),
    32: (
        (Forward(32, 32, 2, 1), Backward(32, 16, 3, 2)),
        (Forward(32, 32, 3, 1), Backward(32, 32, 1, 2)),
        (Forward(32, 32, 2, 2), Backward(32, 32, 2, 2)),
        (Forward(32, 32, 3, 2), Backward(32, 32, 3, 2)),
    ),
    64: (
        (Forward(64, 64, 2, 4), Backward(64, 64, 2, 4)),
        (Forward(64, 64, 3, 4), Backward(64, 64, 3, 4)),
        (Forward(64, 64, 2, 4, tma=True), Backward(64, 64, 1, 4)),
        (Forward(64, 64, 3, 4, tma=True), Backward(64, 32, 3, 4)),
    ),
    128: (
        (Forward(128, 64, 3, 4), Backward(64, 64, 3, 4)),
        (Forward(64, 64, 3, 4), Backward(128, 32, 3, 4)),
        (Forward(128, 64, 3, 8, tma=True), Backward(64, 64, 2, 4)),
        (Forward(64, 128, 3, 4, tma=True), Backward(128, 64, 3, 8)),
    ),
}
WIDE_HEADS = NARROW_HEADS | {
    128: (
        (Forward(128, 64, 3, 8), Backward(128, 64, 3, 8)),
        (Forward(128, 128, 2, 8), Backward(64, 64, 2, 4)),
        (Forward(128, 128, 3, 8, tma=True), Backward(128, 32, 3, 8)),
        (Forward(64, 64, 3, 4, tma=True), Backward(64, 32, 3, 4)),
    ),
}
DECODING = (
    Decoding(64, 3, 2, splits=4),
    Decoding(64, 3, 4, splits=16),
    Decoding(128, 3, 4, splits=2),
    Decoding(32, 4, 2, splits=8),
)


def pairs(block: int, head_size: int, decodes: bool) -> list[tuple[Forward | Decoding, Backward]]:
    listed = (NARROW_HEADS if head_size <= 64 else WIDE_HEADS)[block]
    if not decodes:
        return list(listed)
    return [
        (decoding._replace(keys=min(decoding.keys, block)), backward)
        for decoding, (_, backward) in zip(DECODING, listed, strict=True)
    ]
