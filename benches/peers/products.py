"""Products by cuSPARSE and cuBLAS, each into an output that exists before the time starts."""

from collections.abc import Callable

import torch

import cold
from accuracy import POISON, Check
from model import Workload
from sparsity import Sparsity

Checker = Callable[[torch.Tensor], Check]
# The facts of a row whose operation PyTorch lacks in the case's type.
UPCAST = {"computed in": "f32, on operands upcast beforehand"}


def dense(a: torch.Tensor, b: torch.Tensor, check: Checker) -> Workload:
    """a·b."""
    out = a.new_empty(a.shape[0], b.shape[1])
    return Workload(
        call=lambda: torch.matmul(a, b, out=out),
        check=check,
        sample=cold.by_events,
        reset=lambda: out.fill_(POISON),
    )


def spmm(sparsity: Sparsity, values: torch.Tensor, b: torch.Tensor, check: Checker) -> Workload:
    """The sparse matrix times b."""
    matrix, out = sparsity.as_csr(values), b.new_empty(sparsity.shape[0], b.shape[1])
    return Workload(
        # `@` would first fill an addend with zeros.
        call=lambda: torch.addmm(out, matrix, b, beta=0, out=out),
        check=check,
        sample=cold.by_events_or_kernels,
        reset=lambda: out.fill_(POISON),
    )


def sddmm(sparsity: Sparsity, a: torch.Tensor, b: torch.Tensor, check: Checker) -> Workload:
    """The stored entries of a·bᵀ. `check` gets their values."""
    left, right = a.float(), b.float().T
    out = sparsity.as_csr(left.new_zeros(sparsity.entries))
    return Workload(
        # Any other output would first get a copy of the pattern.
        call=lambda: torch.sparse.sampled_addmm(out, left, right, beta=0, out=out),
        check=lambda result: check(result.values()),
        sample=cold.by_events_or_kernels,
        reset=lambda: out.values().fill_(POISON),
        facts={} if a.dtype == torch.float32 else dict(UPCAST),
    )
