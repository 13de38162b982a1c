"""The mixture-of-experts layer on `torch._grouped_mm`, eager and under `torch.compile`."""

from typing import NamedTuple

import torch
from torch.nn import functional

import timing
from accuracy import CHAIN_BOUNDS, Check, compare, spread
from model import Case, Suite, Variant, Workload, dtypes, integers, number
from tensors import DEVICE, Inputs, as_variant

TOP_K_TOLERANCE = 1e-3


class Layer(NamedTuple):
    router: torch.Tensor
    # [E, 2I, D]: each expert's gate rows, then its up rows, so that one product gives both.
    gate_up: torch.Tensor
    down: torch.Tensor
    expert_ids: torch.Tensor


def route(x: torch.Tensor, layer: Layer, top_k: int) -> tuple[torch.Tensor, torch.Tensor]:
    scores = torch.softmax(functional.linear(x, layer.router), dim=-1, dtype=torch.float32)
    weights, indices = scores.topk(top_k, dim=-1)
    return weights, indices


def moe(x: torch.Tensor, layer: Layer, top_k: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns y and the chosen experts, without ever waiting for the device."""
    weights, indices = route(x, layer, top_k)
    experts, order = indices.flatten().int().sort(stable=True)
    # `bincount` would read its length back to the host.
    ends = torch.searchsorted(experts, layer.expert_ids, right=True, out_int32=True)

    rows = x.index_select(0, order // top_k)
    gate, up = torch._grouped_mm(rows, layer.gate_up.mT, offs=ends).chunk(2, dim=-1)
    # Weighting before the down product touches fewer elements than after it.
    hidden = functional.silu(gate) * up * weights.flatten()[order, None].to(x.dtype)
    outputs = torch._grouped_mm(hidden, layer.down.mT, offs=ends)

    place = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=x.device))
    return outputs.index_select(0, place).unflatten(0, (-1, top_k)).sum(dim=1), indices


def check(y: torch.Tensor, indices: torch.Tensor, x: torch.Tensor, layer: Layer) -> Check:
    """Checks the choice of experts, and y given that choice."""
    tokens = spread(len(x), 16)
    x, chosen = x[tokens].double(), indices[tokens]
    scores = torch.softmax(x @ layer.router.double().T, dim=-1)
    weights = scores.gather(1, chosen)
    expected = []
    for row, experts, weight in zip(x, chosen, weights, strict=True):
        gate, up = (layer.gate_up[experts].double() @ row).chunk(2, dim=-1)
        outputs = layer.down[experts].double() @ (functional.silu(gate) * up)[..., None]
        expected.append(weight @ outputs[..., 0])
    result = compare(y[tokens], torch.stack(expected), CHAIN_BOUNDS[y.dtype])

    best = scores.topk(chosen.shape[1]).values
    short = weights.sort(descending=True).values < best * (1 - TOP_K_TOLERANCE)
    if count := int(short.any(dim=1).sum()):
        result.misses.append(f"{count} of {len(tokens)} tokens did not get their best experts")
    return result


def build(case: Case, variant: str, seed: int) -> Workload:
    tokens, experts, top_k, d, width = integers(
        case, "tokens", "experts", "top-k", "d", "intermediate"
    )
    if top_k > experts:
        raise ValueError(f"top-k {top_k} is more than the {experts} experts")
    inputs = Inputs(case["dtype"], seed)
    x = inputs.normal(tokens, d)
    layer = Layer(
        inputs.weight(experts, d),
        inputs.weight(experts, 2 * width, d),
        inputs.weight(experts, d, width),
        torch.arange(experts, dtype=torch.int32, device=DEVICE),
    )
    used = len(route(x, layer, top_k)[1].unique())
    function = as_variant(moe, variant)
    return Workload(
        call=lambda: function(x, layer, top_k),
        check=lambda outputs: check(outputs[0], outputs[1], x, layer),
        sample=timing.hot,
        flops=2 * tokens * d * (experts + 3 * top_k * width),
        bytes=(2 * tokens + experts + 3 * used * width) * d * x.element_size(),
        facts={"experts used": str(used)},
    )


SUITE = Suite(
    "moe",
    (
        number("tokens", 1, 8, 512, 4096),
        number("experts", 128),
        number("top-k", 8),
        number("d", 2048),
        number("intermediate", 768),
        dtypes("bf16"),
    ),
    (
        Variant("eager", peer_of=("moe",)),
        Variant("compiled", peer_of=("moe",), compiles=True),
    ),
    build,
)
