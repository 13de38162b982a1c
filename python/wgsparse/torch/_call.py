"""An operator's function on PyTorch tensors. torch.compile traces all of this."""

import torch
from torch.autograd.forward_ad import unpack_dual

from .._arrays import fetch
from .._call import refuse_gradients, run
from .._operators import Flags, Operator, Tensors
from .._tensor import Tensor
from ._gradients import by_backward_operator, with_choice
from ._tensors import as_tensor, device_of, tensor_of_bits


def compute_with_gradients(
    operator: Operator, given: Tensors, flags: Flags, reference: bool
) -> Tensors:
    for name, value in given.items():
        # torch.library would give zeros for it.
        if isinstance(value, torch.Tensor) and unpack_dual(value).tangent is not None:
            raise NotImplementedError(f"tensor `{name}`: there is no forward-mode differentiation")
    if any(isinstance(value, Tensor) for value in given.values()):
        # torch.library passes only PyTorch's own tensors.
        refuse_gradients(given)
        return compute_plainly(operator, given, flags, reference)
    tensors = {name: as_tensor(name, value) for name, value in given.items()}
    keywords = {**flags, "reference": bool(reference)}
    inputs = [tensors.get(name) for name in operator.forward_inputs]
    results = getattr(torch.ops.wgsparse, operator.name)(*inputs, **keywords)
    outputs = dict(zip(operator.forward_outputs, results, strict=False))
    if operator.gradient in tensors:
        wanted = [name for name in operator.differentiable if name in tensors]
        saved = with_choice(operator, tensors, outputs)
        with torch.no_grad():
            found = by_backward_operator(
                operator, saved, keywords, saved[f"d{operator.main}"], wanted
            )
        outputs.update({f"d{name}": gradient for name, gradient in found.items()})
    return outputs


def compute_plainly(operator: Operator, tensors: Tensors, flags: Flags, reference: bool) -> Tensors:
    """The outputs in their order, which autograd knows nothing of."""
    device = device_of({n: t for n, t in tensors.items() if isinstance(t, torch.Tensor)})
    results = run(operator, tensors, flags, reference)
    names = [name for name in operator.outputs if name in results]
    return {name: tensor_of_bits(fetch(results[name])).to(device) for name in names}
