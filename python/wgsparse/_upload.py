"""Puts arrays, sparse matrices and a checkpoint's weights on the GPU."""

import os
from typing import Any

from . import _native
from ._arrays import Array, bits_of, numpy_dtype, type_name
from ._csr import Csr, as_csr, is_matrix, with_values_in
from ._device import current_device
from ._tensor import Tensor


def to_device(array: Array, dtype: Any = None) -> Any:
    """Copies an array to the GPU as a `Tensor`, or a sparse matrix as a `Csr` of three.

    Integers and bools become int32. A PyTorch tensor's copy has no gradient.

    Args:
        dtype: The float type to convert it to first, such as `"bf16"` or `np.float16`.
    """
    if is_matrix(array):
        matrix = as_csr(array)
        values = matrix.values
        if dtype is None and hasattr(array, "tocsr"):
            values = with_values_in(values, "float32")
        values = None if values is None else to_device(values, dtype)
        return Csr(to_device(matrix.indptr), to_device(matrix.indices), values, matrix.shape)
    device = current_device()
    if isinstance(array, Tensor):
        if array.device is device and dtype is None:
            return array
        array = array.numpy()
    bits = bits_of("array", array)
    if dtype is not None and (name := type_name(dtype)) != bits.dtype:
        if name not in ("float32", "float16", "bfloat16"):
            raise ValueError(f"`dtype` must be float32, float16 or bfloat16, not {name}")
        bits = bits_of("array", bits.to_numpy().astype(numpy_dtype(name)))
    return Tensor(_native.Tensor.upload(device._native, bits.to_native()), device)


def load(checkpoint: str | os.PathLike[str], name: str, dtype: Any = None) -> Tensor:
    """Loads one tensor of a checkpoint onto the GPU. Quantized weights stay quantized.

    Args:
        checkpoint: A Hugging Face directory, a GGUF file, or a repository on the hub.
        name: The tensor's name there, such as `"blk.0.attn_q.weight"`.
        dtype: The type that plain weights are rounded to. By default they keep their own.
    """
    device = current_device()
    wanted = None if dtype is None else type_name(dtype)
    return Tensor(_native.Tensor.load(device._native, checkpoint, name, wanted), device)
