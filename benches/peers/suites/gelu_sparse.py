"""The sparse GELU gate in eager PyTorch and under `torch.compile`."""

import torch
from torch.nn import functional

import timing
from accuracy import Check, compare, spread
from model import Case, Suite, Variant, Workload, choice, dtypes, integers, number
from tensors import Inputs, as_variant

STD_MULTIPLIER = 1.6448536269514722
# Absolute and relative.
TOLERANCES = {"f32": (1e-5, 1.3e-6), "f16": (1e-3, 1e-3), "bf16": (1e-3, 1.6e-2)}


def gelu_sparse(x: torch.Tensor, approximate: str) -> torch.Tensor:
    gate, up = x.chunk(2, dim=-1)
    deviation, mean = torch.std_mean(gate, dim=-1, correction=0, keepdim=True)
    cutoff = mean + deviation * STD_MULTIPLIER
    return functional.gelu(functional.relu(gate - cutoff), approximate=approximate) * up


def reference(x: torch.Tensor, approximate: str) -> torch.Tensor:
    """In float64, with the roundings that are part of the definition."""

    def rounded(value: torch.Tensor) -> torch.Tensor:
        return value.to(x.dtype).double()

    gate, up = x.double().chunk(2, dim=-1)
    mean = gate.mean(dim=-1, keepdim=True)
    deviation = (gate - mean).square().mean(dim=-1, keepdim=True).sqrt()
    cutoff = rounded(rounded(mean) + rounded(rounded(deviation) * STD_MULTIPLIER))
    z = rounded(gate - cutoff).clamp_min(0)
    return rounded(rounded(functional.gelu(z, approximate=approximate)) * up)


def build(case: Case, variant: str, seed: int) -> Workload:
    tokens, d = integers(case, "tokens", "d")
    approximate = case.get("approximate", "tanh")
    x = Inputs(case["dtype"], seed).normal(tokens, 2 * d)
    function = as_variant(gelu_sparse, variant)

    def check(y: torch.Tensor) -> Check:
        rows = spread(tokens)
        expected = reference(x[rows], approximate)
        absolute, relative = TOLERANCES[case["dtype"]]
        return compare(y[rows], expected, None, absolute + relative * expected.abs())

    return Workload(
        call=lambda: function(x, approximate),
        check=check,
        sample=timing.hot,
        bytes=3 * tokens * d * x.element_size(),
    )


SUITE = Suite(
    "gelu-sparse",
    (
        number("tokens", 1, 2, 8, 32, 128, 512, 2048),
        number("d", 2048, 4096, 8192, 13824, 16384, 32768),
        dtypes("bf16"),
        choice("approximate", also=("tanh", "none")),
    ),
    (
        Variant("eager", peer_of=("unfused", "fused")),
        Variant("compiled", peer_of=("fused",), compiles=True),
    ),
    build,
)
