"""Holds the three operators' results against float64."""

import torch

from accuracy import (
    SINGLE_BOUNDS,
    Check,
    compare,
    compare_product,
    compare_sums,
    require_written,
    spread,
)
from sparsity import Sparsity

SAMPLED_ENTRIES = 4096
SAMPLED_ROWS = 256


def sddmm(sparsity: Sparsity, a: torch.Tensor, b: torch.Tensor, output: torch.Tensor) -> Check:
    entries = spread(sparsity.entries, SAMPLED_ENTRIES)
    left, right = a[sparsity.rows[entries]], b[sparsity.columns[entries]]
    check = compare_product(output[entries][:, None, None], left[:, None, :], right[:, :, None])
    return require_written(output, check)


def spmm(sparsity: Sparsity, values: torch.Tensor, b: torch.Tensor, output: torch.Tensor) -> Check:
    """Checks evenly spread rows, and the longest."""
    lengths = sparsity.starts.diff()
    is_sampled = torch.zeros_like(lengths, dtype=torch.bool)
    is_sampled[spread(len(lengths), SAMPLED_ROWS)] = True
    is_sampled[int(lengths.argmax())] = True
    rows = is_sampled.nonzero()[:, 0]
    entries = is_sampled[sparsity.rows].nonzero()[:, 0]

    terms = values[entries].double()[:, None] * b[sparsity.columns[entries]].double()
    places = torch.searchsorted(rows, sparsity.rows[entries].long())
    zeros = terms.new_zeros(len(rows), b.shape[1])
    sums, sizes = (zeros.index_add(0, places, each) for each in (terms, terms.abs()))
    return require_written(output, compare_sums(output[rows], sums, sizes, lengths[rows][:, None]))


def softmax(sparsity: Sparsity, values: torch.Tensor, output: torch.Tensor) -> Check:
    # Normal draws cannot overflow, so no maximum is subtracted.
    powers = values.double().exp()
    sums = powers.new_zeros(sparsity.shape[0]).index_add(0, sparsity.rows, powers)
    return compare(output, powers / sums[sparsity.rows], SINGLE_BOUNDS[output.dtype])
