"""A tensor that stays on the GPU."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import TYPE_NAMES, Array, bits_of, fetch, numpy_dtype
from ._device import Device


class Tensor:
    """A tensor on the GPU, from `to_device`, `load` or an operator. It never changes."""

    __slots__ = ("_native", "device")

    def __init__(self, native: _native.Tensor, device: Device) -> None:
        self._native = native
        self.device = device

    def __repr__(self) -> str:
        kind = self._native.dtype if self.format == "plain" else self.format
        return f"<wgsparse.Tensor {kind} {self._native.shape} on {self.device.adapter.name}>"

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._native.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type that `numpy` gives: float32 for quantized weights, and int32 for indices."""
        return numpy_dtype(TYPE_NAMES[self._native.dtype])

    @property
    def format(self) -> str:
        """`plain`, or a quantized format such as `q4_k`."""
        return self._native.format

    def numpy(self) -> NDArray[Any]:
        """Waits for the GPU, and copies the tensor to the host. Quantized weights are decoded."""
        return fetch(self._native).to_numpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a tensor on the GPU cannot become an array without a copy")
        return np.asarray(self.numpy(), dtype)


def as_numpy(name: str, value: Array) -> NDArray[Any]:
    """An array of any kind, on the host."""
    return value.numpy() if isinstance(value, Tensor) else bits_of(name, value).to_numpy()
