"""The suite's square patterns, entry for entry those of the Rust suite's csr/generated.rs."""

import functools

import torch

from layouts import random_bits
from sparsity import Sparsity
from tensors import DEVICE

FULL_SIZES = {"pruned-90": 4096, "pruned-98": 4096, "power-law": 1_000_000, "band": 65_536}
PERCENT_KEPT = {"pruned-90": 10, "pruned-98": 2}
EDGES_PER_VERTEX = 16
# Entries on each side of the diagonal.
BAND_REACH = 32


def pruned(size: int, percent_kept: int, seed: int) -> Sparsity:
    each = torch.arange(size, device=DEVICE)
    return Sparsity.of_mask(random_bits(seed, each[:, None], each) < (percent_kept << 32) // 100)


def power_law(size: int, seed: int) -> Sparsity:
    """Both ends of an edge have a rank that is the cube of a uniform draw."""
    each_edge = torch.arange(EDGES_PER_VERTEX * size, device=DEVICE)
    uniform = random_bits(seed, each_edge, torch.arange(2, device=DEVICE)[:, None]) >> 1
    cube = (((uniform * uniform) >> 31) * uniform) >> 31
    # The multiplier scatters the ranks.
    rows, columns = ((cube * size) >> 31) * 2_654_435_761 % size
    return Sparsity.of_coordinates(rows, columns, size, size)


def band(size: int) -> Sparsity:
    rows = torch.arange(size, device=DEVICE)[:, None]
    columns = rows + torch.arange(-BAND_REACH, BAND_REACH + 1, device=DEVICE)
    inside = (columns >= 0) & (columns < size)
    return Sparsity(rows.expand_as(columns)[inside], columns[inside], (size, size))


@functools.lru_cache(maxsize=len(FULL_SIZES))
def generate(pattern: str, size: int, seed: int) -> Sparsity:
    if pattern == "power-law":
        return power_law(size, seed)
    if pattern == "band":
        return band(size)
    return pruned(size, PERCENT_KEPT[pattern], seed)
