"""Grouped GEMM by `torch._grouped_mm`."""

import itertools

import torch

import timing
from accuracy import Check, compare_product, compare_product_sample, worst
from model import Case, Suite, Variant, Workload, choice, dtypes, integers, number
from tensors import DEVICE, Inputs

DEFAULT_TOP_K = 8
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
    m = int(case.get("top-k", DEFAULT_TOP_K)) * tokens
    sizes = group_sizes(m, experts, case["distribution"])
    ends = list(itertools.accumulate(sizes))
    used = [expert for expert in range(experts) if sizes[expert]]

    inputs, layout = Inputs(case["dtype"], seed), case["layout"]
    if layout == "tn":
        a, b = inputs.normal(m, n, deviation=0.02).T, inputs.normal(m, k, deviation=0.02)
    elif layout == "nn":
        a, b = inputs.normal(m, k, deviation=0.02), inputs.normal(experts, k, n, deviation=0.02)
    else:
        a, b = inputs.normal(m, k, deviation=0.02), inputs.normal(experts, n, k, deviation=0.02).mT
    offsets = torch.tensor(ends, dtype=torch.int32, device=DEVICE)

    def check_rows(c: torch.Tensor) -> Check:
        """Every group's first and last row."""
        rows = torch.tensor([[ends[e] - sizes[e], ends[e] - 1] for e in used], device=DEVICE)
        columns = slice(None, None, max(1, (n - 1) // (CHECKED_COLUMNS - 1)))
        weights = torch.stack([b[expert, :, columns] for expert in used])
        return compare_product(c[rows][..., columns], a[rows], weights)

    def check_matrices(c: torch.Tensor) -> Check:
        """A sample of every group's matrix."""
        spans = {e: slice(ends[e] - sizes[e], ends[e]) for e in used}
        return worst([compare_product_sample(c[e], a[:, r], b[r]) for e, r in spans.items()])

    matrices = experts if layout == "tn" else len(used)
    return Workload(
        call=lambda: torch._grouped_mm(a, b, offs=offsets),
        check=check_matrices if layout == "tn" else check_rows,
        sample=timing.hot,
        flops=2 * m * n * k,
        bytes=(m * k + matrices * n * k + m * n) * a.element_size(),
        facts={"group rows": f"least {min(sizes)}, mean {m / experts:g}, largest {max(sizes)}"},
    )


SUITE = Suite(
    "grouped-gemm",
    (
        number("experts", 128, 256),
        number("tokens", 512, 4096),
        number("top-k"),
        number("n", 4096),
        number("k", 7168),
        choice("distribution", "uniform", "skewed"),
        choice("layout", "nt", also=("nn", "tn")),
        dtypes("bf16"),
        choice("weights", "plain"),
    ),
    (Variant("grouped_mm", peer_of=("auto", "padded", "nopad", "persistent")),),
    build,
    grids=({}, {"layout": ["nn", "tn"], "tokens": ["4096"]}),
)
