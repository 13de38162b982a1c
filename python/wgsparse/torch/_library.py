"""Registers each operator with torch.library, and its backward pass as a second operator.

Each gives a list of tensors: its outputs in their order, or the gradients that are wanted.
"""

from typing import Any

import torch

from .._arrays import fetch
from .._call import run
from .._operators import OPERATORS, Operator
from ._call import compute_plainly
from ._gradients import gradients, with_choice
from ._shapes import empty_outputs
from ._tensors import device_of, tensor_of_bits

_FLAG_TYPES = {"bool": "bool {}=False", "path": "str? {}=None"}


def _schema(operator: Operator, leading: str = "") -> str:
    tensors = [
        f"Tensor {name}" if name in operator.required else f"Tensor? {name}=None"
        for name in operator.forward_inputs
    ]
    flags = [
        _FLAG_TYPES.get(flag.kind, flag.kind + "? {}=None").format(flag.name)
        for flag in operator.flags.values()
    ]
    return f"({leading}{', '.join([*tensors, '*', *flags, 'bool reference=False'])}) -> Tensor[]"


def _named(operator: Operator, inputs: Any) -> dict[str, torch.Tensor]:
    pairs = zip(operator.forward_inputs, inputs, strict=False)
    return {name: tensor for name, tensor in pairs if tensor is not None}


def _register_forward(operator: Operator) -> None:
    def forward(*inputs: Any, reference: bool = False, **flags: Any) -> list[torch.Tensor]:
        return [*compute_plainly(operator, _named(operator, inputs), flags, reference).values()]

    def fake(*inputs: Any, reference: bool = False, **flags: Any) -> list[torch.Tensor]:
        return empty_outputs(operator, _named(operator, inputs), flags)

    def save(ctx: Any, inputs: Any, keyword_only_inputs: Any, output: Any) -> None:
        outputs = dict(zip(operator.forward_outputs, output, strict=False))
        saved = with_choice(operator, _named(operator, inputs), outputs)
        ctx.save_for_backward(*[saved.get(name) for name in operator.forward_inputs])
        ctx.keywords = keyword_only_inputs
        ctx.mark_non_differentiable(*output[1:])

    def backward(ctx: Any, of_outputs: list[torch.Tensor]) -> tuple[torch.Tensor | None, ...]:
        needs = dict(zip(operator.forward_inputs, ctx.needs_input_grad, strict=False))
        wanted = [name for name, is_needed in needs.items() if is_needed]
        saved = _named(operator, ctx.saved_tensors)
        found = gradients(operator, saved, ctx.keywords, of_outputs[0], wanted)
        return tuple(found.get(name) for name in needs)

    name, schema = f"wgsparse::{operator.name}", _schema(operator)
    definition = torch.library.custom_op(name, forward, mutates_args=(), schema=schema)
    definition.register_fake(fake)
    definition.register_autograd(backward, setup_context=save)


def _register_backward(operator: Operator) -> None:
    def wanted_names(wanted: list[bool]) -> list[str]:
        return [
            n for n, is_wanted in zip(operator.differentiable, wanted, strict=True) if is_wanted
        ]

    def backward(
        gradient: torch.Tensor,
        wanted: list[bool],
        *inputs: Any,
        reference: bool = False,
        **flags: Any,
    ) -> list[torch.Tensor]:
        tensors = {**_named(operator, inputs), f"d{operator.main}": gradient}
        device, results = device_of(tensors), run(operator, tensors, flags, reference, True)
        # A CSR input without the batch dimension served the whole batch.
        return [
            tensor_of_bits(fetch(results[f"d{name}"])).sum_to_size(tensors[name].shape).to(device)
            for name in wanted_names(wanted)
        ]

    def fake(_: torch.Tensor, wanted: list[bool], *inputs: Any, **flags: Any) -> list[torch.Tensor]:
        tensors = _named(operator, inputs)
        return [tensors[name].new_empty(tensors[name].shape) for name in wanted_names(wanted)]

    name = f"wgsparse::{operator.name}_backward"
    schema = _schema(operator, "Tensor gradient, bool[] wanted, ")
    torch.library.custom_op(name, backward, mutates_args=(), schema=schema).register_fake(fake)


for _operator in OPERATORS.values():
    if _operator.inputs:
        _register_forward(_operator)
    if _operator.gradient:
        _register_backward(_operator)
