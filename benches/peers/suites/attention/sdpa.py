"""`scaled_dot_product_attention`, with its back ends as the settings to tune it over."""

import functools

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import timing
from model import Case, Workload
from suites.attention.problem import Problem

BACK_ENDS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}


def covers(case: Case) -> bool:
    """Its causal rule puts the first row at the first key, and ours the last row at the last."""
    is_alike = case["queries"] in ("1", case["keys"])
    return case["mask"] == "none" or (case["mask"] == "causal" and is_alike)


def workload(problem: Problem) -> Workload:
    operands = problem.operands(problem.backward)
    # A single row sees every key.
    is_causal = problem.mask.name == "causal" and problem.mask.queries > 1

    def run_pass() -> list[torch.Tensor]:
        o = functional.scaled_dot_product_attention(
            *operands, is_causal=is_causal, enable_gqa=problem.sharing > 1
        )
        return [o, *torch.autograd.grad(o, operands, problem.d_o)] if problem.backward else [o]

    def run_on(back_end: SDPBackend) -> list[torch.Tensor]:
        with sdpa_kernel(back_end):
            return run_pass()

    return Workload(
        call=run_pass,
        check=problem.check,
        sample=timing.hot,
        settings={name: functools.partial(run_on, end) for name, end in BACK_ENDS.items()},
    )
