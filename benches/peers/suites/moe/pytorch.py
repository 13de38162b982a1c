"""The layer on `torch._grouped_mm`, eager and compiled, and for few tokens on `torch.bmm`."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

import timing
from accuracy import CHAIN_BOUNDS
from model import Case, Workload, integers
from rotation import TURNS_FACT
from suites.moe.layer import Layer, Sizes, check, layers_in_turn, route
from tensors import DEVICE, Inputs, compiled


def moe(
    x: torch.Tensor, layer: Layer, expert_ids: torch.Tensor, top_k: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns y and the chosen experts, without ever waiting for the device."""
    weights, indices = route(x, layer, top_k)
    experts, order = indices.flatten().int().sort(stable=True)
    # `bincount` would read its length back to the host.
    ends = torch.searchsorted(experts, expert_ids, right=True, out_int32=True)

    rows = x.index_select(0, order // top_k)
    gate, up = torch._grouped_mm(rows, layer.gate_up.mT, offs=ends).chunk(2, dim=-1)
    # Weighting before the down product touches fewer elements than after it.
    hidden = functional.silu(gate) * up * weights.flatten()[order, None].to(x.dtype)
    outputs = torch._grouped_mm(hidden, layer.down.mT, offs=ends)

    place = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=x.device))
    return outputs.index_select(0, place).unflatten(0, (-1, top_k)).sum(dim=1), indices


def moe_by_gathering(
    x: torch.Tensor, layer: Layer, _expert_ids: torch.Tensor, top_k: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The same with no sort: each pair of token and expert is a product of one row."""
    weights, indices = route(x, layer, top_k)
    experts = indices.flatten()
    rows = x.repeat_interleave(top_k, dim=0)[:, None]
    gate, up = torch.bmm(rows, layer.gate_up[experts].mT).chunk(2, dim=-1)
    hidden = functional.silu(gate) * up * weights.reshape(-1, 1, 1).to(x.dtype)
    outputs = torch.bmm(hidden, layer.down[experts].mT)
    return outputs.reshape(len(x), top_k, -1).sum(dim=1), indices


def suits_gathering(case: Case) -> bool:
    """Gathering reads an expert again for each of its tokens."""
    tokens, top_k, experts = integers(case, "tokens", "top-k", "experts")
    return tokens * top_k <= 2 * experts


def layer_function(variant: str) -> Callable[..., Any]:
    if variant == "gathered":
        # Only this option makes Inductor fuse the gather into the product, and so copy no weights.
        return compiled(moe_by_gathering, coordinate_descent_tuning=True)
    return compiled(moe) if variant == "compiled" else moe


def build(case: Case, variant: str, seed: int) -> Workload:
    tokens, experts, top_k, d, width = sizes = Sizes.of(case)
    inputs = Inputs(case["dtype"], seed)
    x = inputs.normal(tokens, d)
    layer = Layer(
        inputs.weight(experts, d),
        inputs.weight(experts, 2 * width, d),
        inputs.weight(experts, d, width),
    )
    expert_ids = torch.arange(experts, dtype=torch.int32, device=DEVICE)
    used = len(route(x, layer, top_k)[1].unique())
    traffic = sizes.bytes(x.element_size(), 3 * used * width * d * x.element_size())
    turns = layers_in_turn(traffic)
    layers = [layer, *(Layer(*map(torch.clone, layer)) for _ in range(turns - 1))]
    function = layer_function(variant)
    return Workload(
        call=lambda: [function(x, copy, expert_ids, top_k) for copy in layers][-1],
        check=lambda outputs: check(outputs[0], outputs[1], x, layer, CHAIN_BOUNDS[x.dtype]),
        sample=functools.partial(timing.hot, turns=turns),
        flops=sizes.flops,
        bytes=traffic,
        facts={"experts used": str(used), "weights": case["dtype"], TURNS_FACT: str(turns)},
    )
