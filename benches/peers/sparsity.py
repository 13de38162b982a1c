"""The pattern of a CSR matrix, on the device."""

import torch

from tensors import DEVICE


class Sparsity:
    """Takes each entry's row and column, in order of row and column."""

    def __init__(self, rows: torch.Tensor, columns: torch.Tensor, shape: tuple[int, int]) -> None:
        self.shape = shape
        self.entries = len(rows)
        # As narrow as wgsparse's indices, and half the traffic of PyTorch's default.
        self.rows, self.columns = (x.to(DEVICE, torch.int32).contiguous() for x in (rows, columns))
        each_row = torch.arange(shape[0] + 1, dtype=torch.int32, device=DEVICE)
        self.starts = torch.searchsorted(self.rows, each_row, out_int32=True)

    @classmethod
    def of_mask(cls, mask: torch.Tensor) -> "Sparsity":
        rows, columns = mask.nonzero(as_tuple=True)
        return cls(rows, columns, (mask.shape[0], mask.shape[1]))

    @classmethod
    def of_coordinates(
        cls, rows: torch.Tensor, columns: torch.Tensor, height: int, width: int
    ) -> "Sparsity":
        """Sorts the entries and merges repeated ones."""
        places = torch.unique(rows.long() * width + columns)
        return cls(places // width, places % width, (height, width))

    def as_csr(self, values: torch.Tensor) -> torch.Tensor:
        return torch.sparse_csr_tensor(self.starts, self.columns, values, size=self.shape)

    def as_dense(self, values: torch.Tensor, fill: float = 0.0) -> torch.Tensor:
        dense = values.new_full(self.shape, fill)
        dense[self.rows, self.columns] = values
        return dense

    def stored(self, dense: torch.Tensor) -> torch.Tensor:
        return dense[self.rows, self.columns]
