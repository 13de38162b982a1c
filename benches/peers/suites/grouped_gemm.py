"""Grouped GEMM by `torch._grouped_mm`."""

import itertools

import torch

import timing
from accuracy import Check, compare_product
from model import Case, Suite, Variant, Workload, choice, dtypes, integers, number
from tensors import DEVICE, Inputs

ROWS_PER_TOKEN = 8
CHECKED_COLUMNS = 32


def group_sizes(rows: int, experts: int, distribution: str) -> list[int]:
    if distribution == "uniform":
        sizes = [rows // experts] * experts
        sizes[-1] += rows - sum(sizes)
        return sizes
    popular = max(1, experts // 5)
    sizes = [4 * rows // 5 // popular] * popular
    if others := experts - popular:
        sizes += [(rows - sum(sizes)) // others] * others
    sizes[0] += rows - sum(sizes)
    return sizes


def build(case: Case, _variant: str, seed: int) -> Workload:
    experts, tokens, n, k = integers(case, "experts", "tokens", "n", "k")
    m = ROWS_PER_TOKEN * tokens
    sizes = group_sizes(m, experts, case["distribution"])
    ends = list(itertools.accumulate(sizes))
    used = [expert for expert in range(experts) if sizes[expert]]

    inputs = Inputs(case["dtype"], seed)
    a = inputs.normal(m, k, deviation=0.02)
    b = inputs.normal(experts, n, k, deviation=0.02).transpose(1, 2)
    offsets = torch.tensor(ends, dtype=torch.int32, device=DEVICE)

    def check(c: torch.Tensor) -> Check:
        """Every group's first and last row."""
        rows = torch.tensor([[ends[e] - sizes[e], ends[e] - 1] for e in used], device=DEVICE)
        columns = slice(None, None, max(1, (n - 1) // (CHECKED_COLUMNS - 1)))
        weights = torch.stack([b[expert, :, columns] for expert in used])
        return compare_product(c[rows][..., columns], a[rows], weights)

    return Workload(
        call=lambda: torch._grouped_mm(a, b, offs=offsets),
        check=check,
        sample=timing.hot,
        flops=2 * m * n * k,
        bytes=(m * k + len(used) * n * k + m * n) * a.element_size(),
        facts={"group rows": f"least {min(sizes)}, mean {m / experts:g}, largest {max(sizes)}"},
    )


SUITE = Suite(
    "grouped-gemm",
    (
        number("experts", 128, 256),
        number("tokens", 512, 4096),
        number("n", 4096),
        number("k", 7168),
        choice("distribution", "uniform", "skewed"),
        choice("layout", "nt"),
        dtypes("bf16"),
        choice("weights", "plain"),
    ),
    (Variant("grouped_mm", peer_of=("auto", "padded", "nopad", "persistent")),),
    build,
)
