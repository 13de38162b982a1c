"""The gradients of each operator's main output."""

from typing import TypeAlias

import torch

from .._operators import Flags, Operator

Tensors: TypeAlias = dict[str, torch.Tensor]


def gradients(
    operator: Operator, saved: Tensors, keywords: Flags, gradient: torch.Tensor, wanted: list[str]
) -> Tensors:
    """The gradient of each input in `wanted`, by that input's name."""
    if operator.name in _BY_PRODUCTS:
        return {n: _BY_PRODUCTS[operator.name](n, saved, keywords, gradient) for n in wanted}
    for name in wanted:
        if name not in operator.differentiable:
            raise NotImplementedError(f"{operator.name} has no gradient for `{name}`; detach it")
    return by_backward_operator(operator, saved, keywords, gradient, wanted)


def with_choice(operator: Operator, inputs: Tensors, outputs: Tensors) -> Tensors:
    """The backward operator repeats the forward pass, and must not make another top-k choice."""
    return {**inputs, **{n: output for n, output in outputs.items() if n in operator.inputs}}


def by_backward_operator(
    operator: Operator, saved: Tensors, keywords: Flags, gradient: torch.Tensor, wanted: list[str]
) -> Tensors:
    names = [name for name in operator.differentiable if name in wanted]
    results = getattr(torch.ops.wgsparse, f"{operator.name}_backward")(
        gradient,
        [name in names for name in operator.differentiable],
        *[saved.get(name) for name in operator.forward_inputs],
        **keywords,
    )
    return dict(zip(names, results, strict=True))


def _of_grouped_gemm(name: str, saved: Tensors, keywords: Flags, dc: torch.Tensor) -> torch.Tensor:
    def product(left: torch.Tensor, right: torch.Tensor, layout: str) -> torch.Tensor:
        groups = saved["sizes"], saved.get("offsets")
        results: list[torch.Tensor] = torch.ops.wgsparse.grouped_gemm(
            left, right, *groups, layout=layout, reference=keywords["reference"]
        )
        return results[0]

    a, b = saved["a"], saved["b"]
    match keywords["layout"] or "nt":
        case "nt":
            return product(dc, b, "nn") if name == "a" else product(dc, a, "tn")
        case "nn":
            return product(dc, b, "nt") if name == "a" else product(a, dc, "tn")
        case "tn":
            return product(b, dc, "nt") if name == "a" else product(a, dc, "nn")
        case _:
            return product(b.T, dc, "nt") if name == "a" else product(a, dc, "nn").T


def _of_linear(name: str, saved: Tensors, keywords: Flags, dy: torch.Tensor) -> torch.Tensor:
    """The layer is a grouped GEMM of one group, and its bias the weight of an input of ones."""
    if name == "residual":
        return dy
    rows = torch.atleast_2d(dy).flatten(end_dim=-2)
    x = rows.new_ones(rows.shape[0], 1) if name == "bias" else torch.atleast_2d(saved["x"])
    group = {
        "a": x.flatten(end_dim=-2),
        "b": saved["w"][None],
        "sizes": torch.full((1,), rows.shape[0], dtype=torch.int32, device=dy.device),
    }
    keywords = {"layout": "nt", "reference": keywords["reference"]}
    gradient = _of_grouped_gemm("a" if name == "x" else "b", group, keywords, rows)
    return gradient.reshape(saved[name].shape)


# These have no backward call, since their gradients are products again.
_BY_PRODUCTS = {"grouped_gemm": _of_grouped_gemm, "linear": _of_linear}
