"""One call of an operator on the arrays of any library, without gradients of its own."""

from typing import Any

from ._arrays import Result, bits_of, fetch, is_torch
from ._device import Device, current_device
from ._operators import Flags, Operator, Tensors
from ._tensor import Tensor


def native_inputs(tensors: Tensors) -> list[tuple[str, Any]]:
    return [
        (name, value._native if isinstance(value, Tensor) else bits_of(name, value).to_native())
        for name, value in tensors.items()
    ]


def device_of(tensors: Tensors) -> Device:
    for value in tensors.values():
        if isinstance(value, Tensor):
            return value.device
    return current_device()


def run(
    operator: Operator, tensors: Tensors, flags: Flags, reference: bool, is_backward: bool = False
) -> dict[str, Result]:
    """Every output, in no order. Those of the GPU are still there."""
    operation, inputs = operator.with_flags(flags), native_inputs(tensors)
    if reference:
        return dict(operation.reference(inputs, is_backward))
    return dict(operation.call(device_of(tensors)._native, inputs, is_backward))


def compute(
    operator: Operator, tensors: Tensors, flags: Flags, all_outputs: bool, reference: bool
) -> Tensors:
    """The outputs in their order, as the kind of array that the inputs ask for."""
    stays = isinstance(next(iter(tensors.values()), None), Tensor) and not reference
    if not stays and any(is_torch(value) for value in tensors.values()):
        from .torch._call import compute_with_gradients

        return compute_with_gradients(operator, tensors, flags, reference)
    refuse_gradients(tensors)
    results: dict[str, Any] = run(operator, tensors, flags, reference)
    names = [n for n in operator.outputs if n in results] if all_outputs else [operator.main]
    if stays:
        device = device_of(tensors)
        return {name: Tensor(results[name], device) for name in names}
    return {name: fetch(results[name]).to_numpy() for name in names}


def refuse_gradients(tensors: Tensors) -> None:
    """Autograd cannot follow a call that has a `Tensor`, and must not lose a gradient unseen."""
    for name, value in tensors.items():
        if getattr(value, "requires_grad", False):
            import torch

            if torch.is_grad_enabled():
                raise ValueError(
                    f"tensor `{name}`: it requires a gradient, which a call with tensors from "
                    "to_device or load cannot give; detach it, or use torch.no_grad()"
                )
