"""Imports through DLPack. NumPy does the work, but it does not know bfloat16."""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_CPU = 1
_INT, _BFLOAT = 0, 4


class _DLTensor(ctypes.Structure):
    """Its first fields."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("dl_tensor", _DLTensor),
    )


def _capsule_function(name: str, result: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((name, ctypes.pythonapi))


_is_named = _capsule_function("PyCapsule_IsValid", ctypes.c_int)
_address = _capsule_function("PyCapsule_GetPointer", ctypes.c_void_p)


@dataclass
class _AsIntegers:
    """Offers a producer's bfloat16 as int16. A capsule is its consumer's own, and may be edited."""

    producer: Any
    is_bfloat16: bool = False

    def __dlpack_device__(self) -> Any:
        return self.producer.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.producer.__dlpack__(**options)
        if _is_named(capsule, b"dltensor"):
            tensor = _DLTensor.from_address(_address(capsule, b"dltensor"))
        else:
            address = _address(capsule, b"dltensor_versioned")
            tensor = _DLManagedTensorVersioned.from_address(address).dl_tensor
        if tensor.code == _BFLOAT:
            tensor.code, self.is_bfloat16 = _INT, True
        return capsule


def import_dlpack(name: str, producer: Any) -> tuple[str, NDArray[Any]]:
    """The name of the elements' type, and an array that shares them."""
    if producer.__dlpack_device__()[0] != _CPU:
        raise ValueError(f"tensor `{name}`: it is on another device; copy it to the CPU first")
    offer = _AsIntegers(producer)
    try:
        array = np.from_dlpack(offer)
    except (BufferError, RuntimeError) as error:
        raise ValueError(f"tensor `{name}`: DLPack cannot share it: {error}") from error
    return "bfloat16" if offer.is_bfloat16 else array.dtype.name, array
