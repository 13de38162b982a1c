"""A case's layout and operands, and the check of its result."""

import math
from dataclasses import dataclass

import torch

from accuracy import (
    SINGLE_BOUNDS,
    Check,
    compare,
    compare_product,
    compare_product_sample,
    require_written,
    spread,
)
from sparsity import Sparsity
from tensors import DEVICE, Inputs


@dataclass
class Pattern:
    """The stored blocks of a square matrix, in order of row and column."""

    # On the CPU.
    mask: torch.Tensor
    block: int

    def __post_init__(self) -> None:
        self.size = len(self.mask) * self.block
        self.rows, self.columns = self.mask.nonzero().T.contiguous().to(DEVICE)

    def transposed(self) -> "Pattern":
        return Pattern(self.mask.T, self.block)

    def tiles(self, dense: torch.Tensor) -> torch.Tensor:
        """A view as [block row, block column, row, column]."""
        return dense.unflatten(1, (-1, self.block)).unflatten(0, (-1, self.block)).transpose(1, 2)

    def stored(self, dense: torch.Tensor) -> torch.Tensor:
        return self.tiles(dense)[self.rows, self.columns].contiguous()

    def masked(self, dense: torch.Tensor, fill: float) -> torch.Tensor:
        result = torch.full_like(dense, fill)
        self.tiles(result)[self.rows, self.columns] = self.stored(dense)
        return result

    def as_bsr(self, dense: torch.Tensor) -> torch.Tensor:
        starts = torch.zeros(len(self.mask) + 1, dtype=torch.int32)
        starts[1:] = self.mask.sum(dim=1).cumsum(dim=0)
        return torch.sparse_bsr_tensor(
            starts.to(DEVICE), self.columns.int(), self.stored(dense), size=tuple(dense.shape)
        )

    def elements(self) -> Sparsity:
        mask = self.mask.to(DEVICE)
        return Sparsity.of_mask(
            mask.repeat_interleave(self.block, 0).repeat_interleave(self.block, 1)
        )


class Problem:
    """Both operands are held as dense matrices, the sparse one masked. Softmax ignores b."""

    def __init__(self, op: str, pattern: Pattern, inputs: Inputs) -> None:
        self.op, self.pattern = op, pattern
        self.a, self.b = (inputs.normal(pattern.size, pattern.size) for _ in range(2))
        if op == "dsd":
            self.a = pattern.masked(self.a, 0.0)
        elif op == "dds":
            self.b = pattern.masked(self.b, 0.0)
        elif op == "softmax":
            self.a = pattern.masked(self.a, -math.inf)

    def check_dense(self, output: torch.Tensor) -> Check:
        """Checks a whole matrix; where the result is sparse, only its stored blocks."""
        if self.op in ("sdd", "softmax"):
            return self.check_blocks(self.pattern.stored(output))
        return require_written(output, compare_product_sample(output, self.a, self.b))

    def check_blocks(self, output: torch.Tensor) -> Check:
        """Checks the stored blocks of sdd or softmax."""
        pattern = self.pattern
        blocks = spread(len(pattern.rows), 32)
        rows, columns = pattern.rows[blocks], pattern.columns[blocks]
        strips = self.a.unflatten(0, (-1, pattern.block))[rows]
        if self.op == "sdd":
            of_b = self.b.T.unflatten(0, (-1, pattern.block))[columns].mT
            return require_written(output, compare_product(output[blocks], strips, of_b))
        whole = torch.softmax(strips.double(), dim=-1).unflatten(2, (-1, pattern.block))
        expected = whole[torch.arange(len(blocks), device=DEVICE), :, columns]
        check = compare(output[blocks], expected, SINGLE_BOUNDS[output.dtype])
        return require_written(output, check)

    def flops(self) -> int | None:
        stored = len(self.pattern.rows) * self.pattern.block**2
        return None if self.op == "softmax" else 2 * stored * self.pattern.size

    def least_bytes(self) -> int:
        """What must be read or written: the stored blocks, and the dense strips that they meet."""
        pattern = self.pattern
        stored = len(pattern.rows) * pattern.block**2
        strip = pattern.block * pattern.size
        of_rows, of_columns = (int(pattern.mask.any(dim=dim).sum()) * strip for dim in (1, 0))
        elements = {
            "sdd": of_rows + of_columns + stored,
            "dsd": stored + of_columns + pattern.size**2,
            "dds": of_rows + stored + pattern.size**2,
            "softmax": 2 * stored,
        }[self.op]
        return elements * int(self.a.element_size())
