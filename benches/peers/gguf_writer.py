"""Writes GGUF files of version 3, whose tensors are made and written in parallel."""

import os
import struct
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ALIGNMENT = 32
THREADS = 8
STRING, ARRAY = 8, 9
# GGUF's code and struct's format. llama.cpp wants single integers unsigned and listed ones signed.
SCALARS: dict[type, tuple[int, str]] = {int: (4, "<I"), float: (6, "<f"), bool: (7, "<?")}
SIGNED = 5

Value = int | float | str | list[int] | list[str]


@dataclass(frozen=True)
class Tensor:
    name: str
    # A value of `enum ggml_type`.
    code: int
    # Row-major.
    shape: tuple[int, ...]
    size: int
    make: Callable[[], memoryview]


def string(text: str) -> bytes:
    encoded = text.encode()
    return struct.pack("<Q", len(encoded)) + encoded


def typed(value: Value) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", STRING) + string(value)
    if isinstance(value, list):
        code = STRING if isinstance(value[0], str) else SIGNED
        items = (string(v) if isinstance(v, str) else struct.pack("<i", v) for v in value)
        return struct.pack("<IIQ", ARRAY, code, len(value)) + b"".join(items)
    code, layout = SCALARS[type(value)]
    return struct.pack("<I", code) + struct.pack(layout, value)


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


def write(path: Path, metadata: dict[str, Value], tensors: list[Tensor]) -> None:
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata))
    header += b"".join(string(key) + typed(value) for key, value in metadata.items())
    offsets, entries = [0], []
    for tensor in tensors:
        rank = len(tensor.shape)
        entry = struct.pack(f"<I{rank}QIQ", rank, *tensor.shape[::-1], tensor.code, offsets[-1])
        entries.append(string(tensor.name) + entry)
        offsets.append(offsets[-1] + aligned(tensor.size))
    header += b"".join(entries)
    start = aligned(len(header))
    # A file with holes would load, so it gets its name only when it is whole.
    partial = path.with_name(f".{path.name}.{os.getpid()}.part")

    def write_tensor(tensor: Tensor, offset: int) -> None:
        with partial.open("r+b") as file:
            file.seek(start + offset)
            file.write(tensor.make())

    try:
        partial.write_bytes(header)
        os.truncate(partial, start + offsets[-1])
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(write_tensor, tensors, offsets))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
