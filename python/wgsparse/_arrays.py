"""Between the arrays of any library and the bytes that the native module takes and gives."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._dlpack import import_dlpack

Array: TypeAlias = Any
"""A NumPy array, a PyTorch tensor, a `Tensor`, whatever offers DLPack, or a list of indices."""
Result: TypeAlias = _native.Tensor | tuple[str, list[int], NDArray[np.uint8]]
"""An output on the GPU, or the reference's on the host."""

TYPE_NAMES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "i32": "int32"}


class Bits(NamedTuple):
    """Elements in NumPy's memory, whose type NumPy need not have."""

    dtype: str
    array: NDArray[Any]
    """Of any type that is as large."""

    def to_native(self) -> tuple[str, Sequence[int], NDArray[np.uint8]]:
        return self.dtype, self.array.shape, np.ravel(self.array).view(np.uint8)

    def to_numpy(self) -> NDArray[Any]:
        return self.array.view(numpy_dtype(self.dtype))


def is_torch(value: object) -> bool:
    return hasattr(value, "requires_grad") and hasattr(value, "__torch_function__")


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        try:
            # The import teaches NumPy the name.
            import ml_dtypes  # noqa: F401
        except ImportError as error:
            raise ImportError("NumPy has bfloat16 only with the package ml_dtypes") from error
    return np.dtype(name)


def type_name(dtype: Any) -> str:
    """The name of a type of NumPy's or PyTorch's, or of one that is spelled as in the manual."""
    name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    return TYPE_NAMES.get(name, name)


def bits_of(name: str, value: Array) -> Bits:
    """The elements of the input `name`, without a copy where they are on the host."""
    if is_torch(value):
        from .torch._tensors import bits_of_tensor

        return bits_of_tensor(name, value)
    if isinstance(value, list | tuple | range):
        # NumPy would take an empty list for float64.
        array = np.asarray(value)
        value = array if array.size else array.astype(np.int32)
    elif not isinstance(value, np.ndarray | np.generic):
        if not hasattr(value, "__dlpack__"):
            raise ValueError(f"tensor `{name}`: expected an array, got {type(value).__name__}")
        return Bits(*import_dlpack(name, value))
    if value.dtype.hasobject or hasattr(value, "mask"):
        raise ValueError(f"tensor `{name}`: expected plain numbers, not objects or masked ones")
    native_order = value.dtype if value.dtype.isnative else value.dtype.newbyteorder()
    return Bits(value.dtype.name, np.asarray(value, native_order))


def fetch(result: Result) -> Bits:
    """Brings an output to the host."""
    dtype, shape = result[:2] if isinstance(result, tuple) else (result.dtype, result.shape)
    name = TYPE_NAMES[dtype]
    stored = np.dtype(np.int16 if name == "bfloat16" else name)
    if isinstance(result, tuple):
        return Bits(name, result[2].view(stored).reshape(shape))
    array = np.empty(shape, stored)
    result.read(array.reshape(-1).view(np.uint8))
    return Bits(name, array)
