"""The sparse operators of today's models on any GPU, for NumPy, SciPy and PyTorch.

Each operator is a function, such as `attention(q, k, v, causal=True)`. NumPy arrays give NumPy
arrays, PyTorch tensors give PyTorch tensors with gradients, and what `to_device` returns stays
on the GPU. Importing this package does not import PyTorch.
"""

from typing import TYPE_CHECKING, Any

from . import _functions, _native
from ._csr import Csr
from ._device import Adapter, Device, adapters, current_device, use
from ._errors import (
    AccuracyError,
    DeviceLostError,
    Error,
    ForkError,
    NoAdapterError,
    OutOfMemoryError,
    UnsupportedError,
)
from ._functions import *  # noqa: F403
from ._model import Model
from ._tensor import Tensor
from ._timing import Timing, time
from ._upload import load, to_device

__version__: str = _native.VERSION
__all__ = [
    "AccuracyError",
    "Adapter",
    "Csr",
    "Device",
    "DeviceLostError",
    "Error",
    "ForkError",
    "Model",
    "NoAdapterError",
    "OutOfMemoryError",
    "Tensor",
    "Timing",
    "UnsupportedError",
    "adapters",
    "current_device",
    "load",
    "time",
    "to_device",
    "use",
]
__all__ += _functions.__all__

if TYPE_CHECKING:
    from .torch import SparseFfn as SparseFfn
else:

    def __getattr__(name: str) -> Any:
        if name != "SparseFfn":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .torch import SparseFfn

        return SparseFfn
