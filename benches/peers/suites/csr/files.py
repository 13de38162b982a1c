"""Patterns from the user's files, through SciPy."""

import functools
from pathlib import Path

import torch

from sparsity import Sparsity


def read_dlmc(path: str) -> Sparsity:
    """Three lines: `rows, columns, entries`, the rows' starts, and the entries' columns."""
    header, *lists = Path(path).read_text().split("\n", 2)
    height, width, _ = map(int, header.split(","))
    starts, columns = (
        torch.tensor(list(map(int, text.split())), dtype=torch.int64) for text in lists
    )
    if len(starts) != height + 1 or ((columns < 0) | (columns >= width)).any():
        raise ValueError(f"{path}: the indices do not fit {height} × {width}")
    return Sparsity.of_coordinates(torch.repeat_interleave(starts.diff()), columns, height, width)


@functools.lru_cache(maxsize=1)
def read(path: str) -> Sparsity:
    if path.endswith(".smtx"):
        return read_dlmc(path)
    import scipy.io
    import scipy.sparse

    load = scipy.sparse.load_npz if path.endswith(".npz") else scipy.io.mmread
    matrix = scipy.sparse.coo_array(load(path))
    return Sparsity.of_coordinates(
        torch.tensor(matrix.row), torch.tensor(matrix.col), *matrix.shape
    )
