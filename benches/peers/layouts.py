"""Block layouts, the same as wgsparse builds."""

import functools
import math

import torch

WORD = 0xFFFF_FFFF
# Blocks stored on each side of the diagonal in the banded layout.
BAND_REACH = 1


def mix(x: torch.Tensor) -> torch.Tensor:
    """`mix` of host/random.rs. Products stay within an int64 when the factors are signed words."""
    x = ((x ^ (x >> 16)) * 0x7FEB_352D) & WORD
    x = ((x ^ (x >> 15)) * (0x846C_A68B - 2**32)) & WORD
    return x ^ (x >> 16)


def random_bits(seed: int, row: torch.Tensor, column: torch.Tensor) -> torch.Tensor:
    """`bits` of host/random.rs."""
    return mix((mix(row ^ int(mix(torch.tensor(seed)))) + column * 0x9E37_79B9) & WORD)


@functools.cache
def random_blocks(rows: int, columns: int, density: float, seed: int) -> torch.Tensor:
    """`Layout::random`, on the CPU."""
    # Halves round up, as in Rust.
    count = max(1, math.floor(density * (rows * columns) + 0.5))
    ranks = random_bits(seed, torch.arange(rows)[:, None], torch.arange(columns))
    mask = torch.zeros(rows * columns, dtype=torch.bool)
    mask[ranks.flatten().argsort(stable=True)[:count]] = True
    return mask.view(rows, columns)


@functools.cache
def block_mask(layout: str, blocks: int, density: float, seed: int) -> torch.Tensor:
    """The stored ones of blocks × blocks, on the CPU."""
    column = torch.arange(blocks)
    row = column[:, None]
    if layout == "diagonal":
        return row == column
    if layout == "causal":
        return row >= column
    if layout == "banded":
        return (row - column).abs() <= BAND_REACH
    return random_blocks(blocks, blocks, density, seed)
