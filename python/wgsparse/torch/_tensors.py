"""Between PyTorch's tensors and other arrays."""

import torch

from .._arrays import Array, Bits, bits_of, type_name
from .._csr import Csr


def require_dense(name: str, tensor: torch.Tensor) -> None:
    if tensor.layout != torch.strided or tensor.is_nested:
        raise ValueError(f"tensor `{name}`: expected a dense tensor, got a sparse or nested one")


def bits_of_tensor(name: str, tensor: torch.Tensor) -> Bits:
    require_dense(name, tensor)
    if tensor.is_meta:
        raise ValueError(f"tensor `{name}`: it is on the device `meta`, and has no values")
    # NumPy lacks some of PyTorch's float types.
    stored = {1: torch.uint8, 2: torch.int16}.get(tensor.element_size(), tensor.dtype)
    elements = tensor.detach().resolve_neg().contiguous().view(stored)
    if elements.is_cuda:
        # A copy into pageable memory is several times slower.
        elements = torch.empty_like(elements, device="cpu", pin_memory=True).copy_(elements)
    return Bits(type_name(tensor.dtype), elements.numpy(force=True))


def tensor_of_bits(bits: Bits) -> torch.Tensor:
    if bits.dtype == "bfloat16":
        return torch.from_numpy(bits.array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(bits.array)


def as_tensor(name: str, value: Array) -> torch.Tensor:
    """Another library's array is copied, since autograd would not see it change."""
    if isinstance(value, torch.Tensor):
        require_dense(name, value)
        return value
    if torch.compiler.is_compiling():
        return torch.as_tensor(value)
    bits = bits_of(name, value)
    if bits.array.dtype.kind not in "biuf" and bits.dtype != "bfloat16":
        raise ValueError(f"tensor `{name}`: its type is {bits.dtype}, which no operator takes")
    return tensor_of_bits(Bits(bits.dtype, bits.array.copy()))


def device_of(tensors: dict[str, torch.Tensor]) -> torch.device:
    """Where the results go. Indices and masks pass through the host anyway, and may be anywhere."""
    devices = {
        name: tensor.device for name, tensor in tensors.items() if tensor.is_floating_point()
    }
    first = next(iter(devices.values()), torch.device("cpu"))
    for name, device in devices.items():
        if device != first:
            raise ValueError(f"tensor `{name}`: it is on {device}, but the first is on {first}")
    return first


def sparse_tensor(matrix: Csr) -> torch.Tensor:
    values = matrix.values
    indptr, indices = (
        as_tensor("matrix", p).to(values.device) for p in (matrix.indptr, matrix.indices)
    )
    return torch.sparse_csr_tensor(indptr, indices, values, matrix.shape, check_invariants=True)
