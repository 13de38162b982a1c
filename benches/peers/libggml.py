"""ggml's C library and its Vulkan back end, through ctypes."""

import ctypes
import functools
import weakref
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import torch

from model import Skipped

BASE, VULKAN = "libggml-base.so.0", "libggml-vulkan.so.0"
SOURCE = "conda-forge's llama.cpp=9222 has ggml's libraries in its lib directory"
F32 = 0
# Values of `enum ggml_type`.
FORMATS = {
    "q4_0": 2,
    "q4_1": 3,
    "q5_0": 6,
    "q5_1": 7,
    "q8_0": 8,
    "q2_k": 10,
    "q3_k": 11,
    "q4_k": 12,
    "q5_k": 13,
    "q6_k": 14,
    "iq4_nl": 20,
    "iq4_xs": 23,
    "mxfp4": 39,
}
# Quantizing every weight would take minutes, so a matrix draws its rows from a pool.
POOL_ROWS = 4096

_directory: Path | None = None


class InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


class TypeTraits(ctypes.Structure):
    _fields_ = (
        ("type_name", c_char_p),
        ("blck_size", c_int64),
        ("blck_size_interleave", c_int64),
        ("type_size", c_size_t),
        ("is_quantized", c_bool),
        ("to_float", ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_int64)),
    )


def use_directory(path: Path) -> None:
    """Raises ValueError unless `path`, the value of `--ggml`, has the libraries."""
    global _directory
    for name in (BASE, VULKAN):
        if not (path / name).is_file():
            raise ValueError(f"--ggml: {path} has no {name}; {SOURCE}")
    _directory = path.resolve()


def directory() -> Path:
    if _directory is None:
        raise Skipped(f"needs --ggml DIR; {SOURCE}")
    return _directory


@functools.cache
def library() -> ctypes.CDLL:
    ctypes.CDLL(str(directory() / BASE))
    # Its handle also finds the symbols of the base library, on which it depends.
    return ctypes.CDLL(str(directory() / VULKAN))


def call(name: str, *args: object, result: Any = c_void_p) -> Any:  # noqa: ANN401
    """Calls `ggml_NAME`. Integers and pointers both travel as 64 bits."""
    function = getattr(library(), f"ggml_{name}")
    function.restype = result
    return function(*(c_int64(arg) if isinstance(arg, int) else arg for arg in args))


@functools.cache
def backend() -> int:
    # Without a driver, only this entry point catches ggml's exception.
    if not call("backend_vk_reg") or not call("backend_vk_get_device_count", result=c_int):
        raise RuntimeError("ggml finds no Vulkan device")
    return int(call("backend_vk_init", 0))


def facts() -> dict[str, str]:
    device = call("backend_get_device", backend())
    return {
        "ggml": call("version", result=c_char_p).decode(),
        "vulkan device": call("backend_dev_description", device, result=c_char_p).decode(),
    }


def quantize(rows: torch.Tensor, kind: str) -> tuple[torch.Tensor, torch.Tensor]:
    """The bytes of f32 `rows` [N, K] in the format `kind`, and the values they stand for."""
    code, (count, width) = FORMATS[kind], rows.shape
    traits = call("get_type_traits", code, result=ctypes.POINTER(TypeTraits)).contents
    if width % traits.blck_size:
        raise Skipped(f"{kind} needs rows of a multiple of {traits.blck_size}, not {width}")
    rows = rows.float().cpu().contiguous()
    data = torch.empty(count, width // traits.blck_size * traits.type_size, dtype=torch.uint8)
    call("quantize_chunk", code, rows.data_ptr(), data.data_ptr(), 0, count, width, None)
    decoded = torch.empty_like(rows)
    traits.to_float(data.data_ptr(), decoded.data_ptr(), decoded.numel())
    return data, decoded


def upload(tensor: int, values: torch.Tensor) -> None:
    values = values.cpu().contiguous()
    call("backend_tensor_set", tensor, values.data_ptr(), 0, values.nbytes, result=None)


def download(tensor: int, dtype: torch.dtype, *shape: int) -> torch.Tensor:
    """For a view, `shape` is that of the tensor it looks into."""
    values = torch.zeros(shape, dtype=dtype)
    size = min(values.nbytes, call("nbytes", tensor, result=c_size_t))
    call("backend_tensor_get", tensor, values.data_ptr(), 0, size, result=None)
    return values


class Context:
    """Up to `capacity` tensors, their memory on the device, and a graph over them."""

    def __init__(self, capacity: int) -> None:
        size = capacity * call("tensor_overhead", result=c_size_t)
        size += call("graph_overhead_custom", capacity, False, result=c_size_t)
        self.handle = call("init", InitParams(size, None, True))
        weakref.finalize(self, call, "free", self.handle)
        self.graph = call("new_graph_custom", self.handle, capacity, False)

    def op(self, name: str, *args: object) -> int:
        return int(call(name, self.handle, *args))

    def tensor(self, code: int, *shape: int) -> int:
        """`shape` is row-major; ggml's own operators list the innermost dimension first."""
        return self.op(f"new_tensor_{len(shape)}d", code, *reversed(shape))

    def expand(self, tensor: int) -> None:
        """Appends to the graph whatever `tensor` still needs."""
        call("build_forward_expand", self.graph, tensor, result=None)

    def require_support(self) -> None:
        """Computing an unsupported node would abort the process."""
        for index in range(call("graph_n_nodes", self.graph, result=c_int)):
            node = call("graph_node", self.graph, index)
            if not call("backend_supports_op", backend(), node, result=c_bool):
                name = call("op_desc", node, result=c_char_p).decode()
                raise Skipped(f"ggml's Vulkan back end has no {name} of this size")

    def allocate(self) -> None:
        self.require_support()
        self.buffer = call("backend_alloc_ctx_tensors", self.handle, backend())
        if not self.buffer:
            raise Skipped("ggml is out of device memory")
        weakref.finalize(self, call, "backend_buffer_free", self.buffer)

    def alias(self, tensor: int, own: int) -> int:
        """Gives `tensor`, of another context, the memory of one of this context's."""
        call("backend_tensor_alloc", self.buffer, tensor, call("get_data", own), result=c_int)
        return tensor

    def compute(self) -> None:
        """Submits the graph and waits for it."""
        if status := call("backend_graph_compute", backend(), self.graph, result=c_int):
            raise RuntimeError(f"ggml's graph failed with status {status}")
