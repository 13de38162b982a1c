"""Block-sparse products and softmax: by PyTorch's Triton kernels, by cuSPARSE, and dense."""

import torch

import cold
import products
from layouts import block_mask
from model import Case, Suite, Variant, Workload, choice, dtypes, integers, number
from suites.blocksparse import bsr
from suites.blocksparse.problem import Pattern, Problem
from tensors import Inputs

DEFAULT_DENSITY = 0.1


def cusparse(problem: Problem) -> Workload:
    """The operands get the form that wgsparse's variant `csr` gives them, outside the time."""
    a, b, check = problem.a, problem.b, problem.check_dense
    if problem.op == "dds":
        # cᵀ = bᵀ·aᵀ.
        of_b = problem.pattern.transposed().elements()
        return products.spmm(of_b, of_b.stored(b.T), a.T.contiguous(), lambda c: check(c.T))
    sparsity = problem.pattern.elements()
    if problem.op == "dsd":
        return products.spmm(sparsity, sparsity.stored(a), b, check)
    return products.sddmm(sparsity, a, b.T.contiguous(), lambda c: check(sparsity.as_dense(c)))


def dense(problem: Problem) -> Workload:
    if problem.op == "softmax":
        return Workload(lambda: torch.softmax(problem.a, -1), problem.check_dense, cold.by_events)
    return products.dense(problem.a, problem.b, problem.check_dense)


def build(case: Case, variant: str, seed: int) -> Workload:
    size, block = integers(case, "size", "block")
    if size % block:
        raise ValueError(f"size {size} is not a whole number of blocks of {block}")
    density = float(case.get("density", DEFAULT_DENSITY))
    pattern = Pattern(block_mask(case["layout"], size // block, density, seed), block)
    problem = Problem(case["op"], pattern, Inputs(case["dtype"], seed))

    workload = {"triton": bsr.workload, "cusparse": cusparse, "dense": dense}[variant](problem)
    workload.flops, workload.bytes = problem.flops(), problem.least_bytes()
    workload.facts["stored blocks"] = str(len(pattern.rows))
    return workload


SUITE = Suite(
    "blocksparse",
    (
        # Outermost, so that the second layout finds the first one's kernels compiled.
        choice("layout", "diagonal", "random", also=("banded", "causal")),
        choice("op", "sdd", "dsd", "dds", "softmax"),
        dtypes("f16", "f32"),
        choice("block", "16", "32", "64", also=("128",)),
        number("size", 128, 512, 1024, 2048, 4096),
        number("density", low=0, high=1, whole=False),
    ),
    (
        Variant("triton", peer_of=("blocksparse", "csr"), compiles=True),
        Variant("cusparse", ("csr", "blocksparse"), covers=lambda case: case["op"] != "softmax"),
        Variant("dense", peer_of=("blocksparse", "dense")),
    ),
    build,
)
