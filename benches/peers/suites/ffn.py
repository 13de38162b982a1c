"""The dense SwiGLU block in eager PyTorch and under `torch.compile`."""

from collections.abc import Callable

import torch
from torch.nn import functional

import timing
from accuracy import CHAIN_BOUNDS, Check, compare, spread, worst
from model import Case, Suite, Variant, Workload, choice, dtypes, integers, number
from tensors import Inputs, as_variant


def swiglu(
    x: torch.Tensor, w_gate: torch.Tensor, w_up: torch.Tensor, w_down: torch.Tensor
) -> torch.Tensor:
    hidden = functional.silu(functional.linear(x, w_gate)) * functional.linear(x, w_up)
    return functional.linear(hidden, w_down)


def run_pass(
    block: Callable[..., torch.Tensor], operands: list[torch.Tensor], dy: torch.Tensor | None
) -> list[torch.Tensor]:
    """y, and with `dy` the gradient of each operand."""
    y = block(*operands)
    return [y] if dy is None else [y, *torch.autograd.grad(y, operands, dy)]


def reference(operands: list[torch.Tensor], dy: torch.Tensor | None) -> list[torch.Tensor]:
    exact = [operand.detach().double().requires_grad_() for operand in operands]
    outputs = run_pass(swiglu, exact, None if dy is None else dy.double())
    return [output.detach() for output in outputs]


def check(
    outputs: list[torch.Tensor], operands: list[torch.Tensor], dy: torch.Tensor | None
) -> Check:
    """y and dx on some tokens with all neurons, the rest on some neurons with all tokens."""
    x, *weights = operands
    tokens, neurons = spread(len(x)), spread(len(weights[0]), 32)

    def of_neurons(matrices: list[torch.Tensor]) -> list[torch.Tensor]:
        gate, up, down = matrices
        return [gate[neurons], up[neurons], down[:, neurons]]

    got = [output[tokens] for output in outputs[:2]]
    expected = reference([x[tokens], *weights], None if dy is None else dy[tokens])[:2]
    if dy is not None:
        got += of_neurons(outputs[2:])
        expected += reference([x, *of_neurons(weights)], dy)[2:]
    bound = CHAIN_BOUNDS[x.dtype]
    return worst([compare(g, e, bound) for g, e in zip(got, expected, strict=True)])


def build(case: Case, variant: str, seed: int) -> Workload:
    tokens, d, f = integers(case, "tokens", "d", "f")
    backward = case["pass"] == "forward-backward"
    inputs = Inputs(case["dtype"], seed)
    x = inputs.normal(tokens, d)
    operands = [x, inputs.weight(f, d), inputs.weight(f, d), inputs.weight(d, f)]
    for operand in operands:
        operand.requires_grad_(backward)
    dy = inputs.normal(tokens, d) if backward else None
    block = as_variant(swiglu, variant)
    return Workload(
        call=lambda: run_pass(block, operands, dy),
        check=lambda outputs: check(outputs, operands, dy),
        sample=timing.wall,
        flops=6 * tokens * d * f * (3 if backward else 1),
        bytes=(2 * tokens * d + 3 * d * f) * (2 if backward else 1) * x.element_size(),
    )


SUITE = Suite(
    "ffn",
    (
        number("tokens", 65536),
        number("d", 512),
        number("f", 4096),
        number("group-size", 32),
        number("active-groups", 8),
        number("samples-per-group", 8),
        choice("routing", "even", "skewed"),
        choice("pass", "forward", "forward-backward"),
        dtypes("bf16"),
    ),
    (
        Variant("eager", peer_of=("sparse", "dense")),
        Variant("compiled", peer_of=("sparse", "dense"), compiles=True),
    ),
    build,
    ignores=("group-size", "active-groups", "samples-per-group", "routing"),
)
