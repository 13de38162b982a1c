"""The main kernels of `torch.sparse._triton_ops`, each with the settings to tune it over."""

import functools
import importlib
from collections.abc import Callable
from types import ModuleType

import torch

import cold
from accuracy import POISON, Check
from model import Workload
from suites.blocksparse import settings
from suites.blocksparse.launch import Launch, capture
from suites.blocksparse.problem import Problem
from timing import Call


def triton_ops() -> ModuleType:
    """The module defines its kernels only where it finds a GPU, so it is imported late."""
    return importlib.import_module("torch.sparse._triton_ops")


def with_tiling(launch: Launch, tiling: settings.Tiling, **arguments: object) -> Launch:
    """PyTorch sums f32 products in f64. These settings sum in f32, and still without TF32."""
    f32 = triton_ops().tl.float32
    return launch.changed(
        num_stages=tiling.stages, num_warps=tiling.warps, acc_dtype=f32, **arguments
    )


def workload_of(
    own: Launch, others: dict[str, Launch], reset: Call, check: Callable[[], Check]
) -> Workload:
    return Workload(
        call=own,
        check=lambda _: check(),
        sample=cold.by_events,
        reset=reset,
        settings=dict(others),
        facts={"timed kernel": own.kernel.__name__},
    )


def dense_result(problem: Problem) -> Workload:
    pattern, result = problem.pattern, torch.empty_like(problem.a)
    if problem.op == "dsd":
        bsr, dense, out = pattern.as_bsr(problem.a), problem.b, result
    else:
        # cᵀ = bᵀ·aᵀ. bᵀ is converted outside the time; a and c are only viewed as transposed.
        bsr, dense, out = pattern.transposed().as_bsr(problem.b.T), problem.a.T, result.T
    ops = triton_ops()

    @functools.cache
    def launch(strip: int | None) -> Launch:
        meta = {"SPLIT_N": pattern.size // strip} if strip else None
        return capture(
            ops,
            "_bsr_strided_addmm_kernel",
            lambda: ops.bsr_dense_addmm(out, bsr, dense, beta=0, out=out, meta=meta),
        )

    others = {
        f"strips of {t.extent}, {t.stages} stages, {t.warps} warps, groups of {t.group}": (
            with_tiling(launch(t.extent), t, GROUP_SIZE_ROW=t.group)
        )
        for t in settings.strips(pattern.size, pattern.block, result.element_size())
    }
    return workload_of(
        launch(None), others, lambda: result.fill_(POISON), lambda: problem.check_dense(result)
    )


def sparse_result(problem: Problem) -> Workload:
    pattern, ops = problem.pattern, triton_ops()
    own = capture(
        ops,
        "_sampled_addmm_kernel",
        lambda: ops.sampled_addmm(pattern.as_bsr(problem.a), problem.a, problem.b, beta=0.0),
    )
    blocks = own.arguments["values_ptr"][0]
    others = {
        f"steps of {t.extent}, {t.stages} stages, {t.warps} warps": (
            with_tiling(own, t, TILE_K=t.extent)
        )
        for t in settings.steps(pattern.size, pattern.block, blocks.element_size())
    }
    return workload_of(
        own, others, lambda: blocks.fill_(POISON), lambda: problem.check_blocks(blocks)
    )


def softmax(problem: Problem) -> Workload:
    pattern, ops = problem.pattern, triton_ops()
    longest_row = int(pattern.mask.sum(dim=1).max()) * pattern.block
    own = capture(
        ops,
        "_bsr_softmax_kernel",
        lambda: ops.bsr_softmax(pattern.as_bsr(problem.a), max_row_nnz=longest_row),
    )
    # The kernel works in place, on a copy ordered by [row in a block, block, column].
    blocks = own.arguments["values_ptr"][0].unflatten(1, (-1, pattern.block)).transpose(0, 1)
    logits = blocks.clone()
    others = {f"{warps} warps": own.changed(num_warps=warps) for warps in settings.SOFTMAX_WARPS}
    return workload_of(
        own, others, lambda: blocks.copy_(logits), lambda: problem.check_blocks(blocks)
    )


def workload(problem: Problem) -> Workload:
    return {"sdd": sparse_result, "softmax": softmax}.get(problem.op, dense_result)(problem)
