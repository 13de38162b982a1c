"""Attention by FlexAttention and by `scaled_dot_product_attention`."""

from dataclasses import replace

from model import Case, Dimension, Suite, Variant, Workload, choice, dtypes, number
from suites.attention import flex, sdpa
from suites.attention.problem import Problem

OURS = ("fused",)
# One sequence of a real model.
MODEL = {"mask": ["causal"], "heads": ["32"], "key-heads": ["4"], "pass": ["forward"]}


def build(case: Case, variant: str, seed: int) -> Workload:
    problem = Problem(case, seed)
    workload = {"flex": flex.workload, "sdpa": sdpa.workload}[variant](problem)
    workload.flops, workload.bytes = problem.flops(), problem.least_bytes()
    return workload


def only_with(mask: str, dimension: Dimension) -> Dimension:
    return replace(dimension, absent=lambda case: case["mask"] != mask)


SUITE = Suite(
    "attention",
    (
        choice("mask", "causal", also=("none", "window", "random")),
        number("batch", 1),
        number("heads", 16),
        number("key-heads", 16),
        number("queries", 8192),
        number("keys", 8192),
        number("d", 128),
        only_with("window", number("window", 1024)),
        only_with("random", choice("block", "64", also=("16", "32", "128"))),
        only_with("random", number("density", low=0, high=1, whole=False)),
        choice("pass", "forward", "forward-backward"),
        dtypes("bf16"),
    ),
    (Variant("flex", OURS, compiles=True), Variant("sdpa", OURS, covers=sdpa.covers)),
    build,
    grids=(
        {"mask": ["causal"]},
        {"mask": ["window"], "queries": ["16384"], "keys": ["16384"], "d": ["64"]},
        {"mask": ["random"], "d": ["64"], "block": ["16", "32", "64"]},
        {"mask": ["random"]},
        {
            "mask": ["none"],
            "batch": ["8"],
            "heads": ["32"],
            "key-heads": ["8"],
            "queries": ["1"],
            "keys": ["32768"],
            "pass": ["forward"],
        },
        MODEL | {"queries": ["512"], "keys": ["512"]},
        MODEL | {"queries": ["1"], "keys": ["128", "1024", "8192"]},
    ),
)
