"""Block-sparse products and softmax by `torch.sparse._triton_ops`, and their dense forms."""

import functools
import math
from dataclasses import dataclass
from typing import cast

import torch

import timing
from accuracy import SINGLE_BOUNDS, Check, compare, compare_product, compare_product_sample, spread
from layouts import block_mask
from model import Case, Suite, Variant, Workload, choice, dtypes, integers, number
from tensors import DEVICE, Inputs

DEFAULT_DENSITY = 0.1
MAIN_KERNELS = {
    "sdd": "_sampled_addmm_kernel",
    "dsd": "_bsr_strided_addmm_kernel",
    "dds": "_bsr_strided_addmm_kernel",
    "softmax": "_bsr_softmax_kernel",
}
OWN_PARAMETERS = "PyTorch's own"
# The columns of a program's strip, its pipeline stages and its warps.
LAUNCH_PARAMETERS = (
    (32, 3, 2),
    (64, 2, 2),
    (64, 3, 4),
    (128, 2, 2),
    (128, 2, 4),
    (128, 3, 2),
    (128, 3, 4),
    (256, 2, 4),
)

# A call, and its launch parameters in words.
Tuned = tuple[timing.Call, str]


@dataclass
class Pattern:
    """The stored blocks of a square matrix, in order of row and column."""

    # On the CPU.
    mask: torch.Tensor
    block: int

    def __post_init__(self) -> None:
        self.size = len(self.mask) * self.block
        self.rows, self.columns = self.mask.nonzero().T.contiguous().to(DEVICE)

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

    def values(self, output: torch.Tensor) -> torch.Tensor:
        """The stored blocks of a BSR or a dense result."""
        return output.values() if output.layout == torch.sparse_bsr else self.stored(output)


def tuned_product(bsr: torch.Tensor, dense: torch.Tensor, out: torch.Tensor) -> Tuned:
    """out = bsr·dense, with the fastest of PyTorch's own launch parameters and some others."""
    from torch.sparse import _triton_ops

    columns = dense.shape[1]
    # `bsr_dense_mm` takes `meta` and ignores it.
    product = functools.partial(_triton_ops.bsr_dense_addmm, out, bsr, dense, beta=0, out=out)
    calls: dict[str, timing.Call] = {OWN_PARAMETERS: product}
    for width, stages, warps in LAUNCH_PARAMETERS:
        if columns % width == 0:
            meta = {
                "SPLIT_N": columns // width,
                "GROUP_SIZE_ROW": 4,
                "num_stages": stages,
                "num_warps": warps,
            }
            name = f"strips of {width}, {stages} stages, {warps} warps"
            calls[name] = functools.partial(product, meta=meta)
    fastest = timing.fastest_cold(calls)
    # The check must see what the winner alone writes.
    out.fill_(math.nan)
    return calls[fastest], fastest


def triton_call(op: str, pattern: Pattern, a: torch.Tensor, b: torch.Tensor) -> Tuned:
    # The module defines its functions only where it finds a GPU, so it is imported late.
    from torch.sparse import _triton_ops

    if op == "dsd":
        return tuned_product(pattern.as_bsr(a), b, torch.empty_like(a))
    if op == "dds":
        # cᵀ = bᵀ·aᵀ. bᵀ is converted outside the time; a and c are only viewed as transposed.
        transposed = Pattern(pattern.mask.T, pattern.block).as_bsr(b.T)
        call, parameters = tuned_product(transposed, a.T, torch.empty_like(a).T)
        return lambda: cast(torch.Tensor, call()).T, parameters
    # The other two functions take no launch parameters.
    bsr = pattern.as_bsr(a)
    if op == "sdd":
        return lambda: _triton_ops.sampled_addmm(bsr, a, b, beta=0.0), OWN_PARAMETERS
    longest_row = int(pattern.mask.sum(dim=1).max()) * pattern.block
    return lambda: _triton_ops.bsr_softmax(bsr, max_row_nnz=longest_row), OWN_PARAMETERS


def check(
    op: str, pattern: Pattern, a: torch.Tensor, b: torch.Tensor, output: torch.Tensor
) -> Check:
    if op in ("dsd", "dds"):
        return compare_product_sample(output, a, b)
    blocks = spread(len(pattern.rows), 32)
    rows, columns = pattern.rows[blocks], pattern.columns[blocks]
    values = pattern.values(output)[blocks]
    strips = a.unflatten(0, (-1, pattern.block))[rows]
    if op == "sdd":
        return compare_product(values, strips, b.T.unflatten(0, (-1, pattern.block))[columns].mT)
    expected = torch.softmax(strips.double(), dim=-1).unflatten(2, (-1, pattern.block))
    each = torch.arange(len(blocks), device=DEVICE)
    return compare(values, expected[each, :, columns], SINGLE_BOUNDS[a.dtype])


def least_elements(op: str, pattern: Pattern) -> int:
    """What must be read or written: the stored blocks, and the dense strips that they meet."""
    stored = len(pattern.rows) * pattern.block**2
    strip = pattern.block * pattern.size
    of_rows, of_columns = (int(pattern.mask.any(dim=dim).sum()) * strip for dim in (1, 0))
    return {
        "sdd": of_rows + of_columns + stored,
        "dsd": stored + of_columns + pattern.size**2,
        "dds": of_rows + stored + pattern.size**2,
        "softmax": 2 * stored,
    }[op]


def build(case: Case, variant: str, seed: int) -> Workload:
    op = case["op"]
    size, block = integers(case, "size", "block")
    if size % block:
        raise ValueError(f"size {size} is not a whole number of blocks of {block}")
    density = float(case.get("density", DEFAULT_DENSITY))
    pattern = Pattern(block_mask(case["layout"], size // block, density, seed), block)

    inputs = Inputs(case["dtype"], seed)
    a, b = inputs.normal(size, size), inputs.normal(size, size)
    if op == "dsd":
        a = pattern.masked(a, 0.0)
    elif op == "dds":
        b = pattern.masked(b, 0.0)
    elif op == "softmax":
        a = pattern.masked(a, -math.inf)

    stored = len(pattern.rows)
    workload = Workload(
        call=lambda: torch.softmax(a, dim=-1) if op == "softmax" else torch.matmul(a, b),
        check=functools.partial(check, op, pattern, a, b),
        sample=timing.cold,
        flops=None if op == "softmax" else 2 * stored * block**2 * size,
        bytes=least_elements(op, pattern) * a.element_size(),
        facts={"stored blocks": str(stored)},
    )
    if variant == "triton":
        workload.call, workload.facts["launch parameters"] = triton_call(op, pattern, a, b)
        workload.sample = functools.partial(timing.cold_kernel, MAIN_KERNELS[op])
    return workload


SUITE = Suite(
    "blocksparse",
    (
        # Outermost, so that the second layout finds the first one's kernels compiled.
        choice("layout", "diagonal", "random", also=("banded", "causal")),
        choice("op", *MAIN_KERNELS),
        dtypes("f16", "f32"),
        choice("block", "16", "32", "64", also=("128",)),
        number("size", 128, 512, 1024, 2048, 4096),
        number("density", low=0, high=1, whole=False),
    ),
    (
        Variant("triton", peer_of=("blocksparse", "csr"), compiles=True),
        Variant("dense", peer_of=("blocksparse", "dense")),
    ),
    build,
)
