from collections.abc import Sequence
from os import PathLike
from typing import TypeAlias, final

import numpy as np
from numpy.typing import NDArray

_Path: TypeAlias = str | PathLike[str]
_Bytes: TypeAlias = NDArray[np.uint8]
_Array: TypeAlias = tuple[str, Sequence[int], _Bytes | None]
_Inputs: TypeAlias = Sequence[tuple[str, Tensor | _Array]]
_Result: TypeAlias = tuple[str, list[int], _Bytes]
_Adapter: TypeAlias = tuple[str, str, str, str]
_Tensors: TypeAlias = list[tuple[str, str]]
_Flag: TypeAlias = tuple[str, str, str | None, bool, str]

VERSION: str

def adapters() -> list[_Adapter]: ...
def command(arguments: list[str]) -> int: ...
def note_fork() -> bool: ...
def operators() -> list[tuple[str, str, _Tensors, _Tensors, list[_Flag]]]: ...

@final
class Device:
    adapter: _Adapter
    tier: str
    notes: list[str]
    def __new__(
        cls, adapter: str | None, tier: str | None, tuning: _Path | None, is_tuned: bool
    ) -> Device: ...
    def synchronize(self) -> None: ...
    def empty_cache(self) -> None: ...
    def close(self) -> None: ...
    def usage(self) -> tuple[int, int]: ...

@final
class Tensor:
    dtype: str
    format: str
    shape: list[int]
    @staticmethod
    def upload(device: Device, array: _Array) -> Tensor: ...
    @staticmethod
    def load(device: Device, path: _Path, name: str, dtype: str | None) -> Tensor: ...
    def read(self, bytes: _Bytes) -> None: ...

@final
class Operation:
    def __new__(cls, name: str, flags: list[str]) -> Operation: ...
    def call(
        self, device: Device, inputs: _Inputs, is_backward: bool
    ) -> list[tuple[str, Tensor]]: ...
    def reference(self, inputs: _Inputs, is_backward: bool) -> list[tuple[str, _Result]]: ...
    def describe(self, inputs: _Inputs) -> list[tuple[str, str, list[int]]]: ...
    def time(self, device: Device, inputs: _Inputs, mode: str, samples: int | None) -> str: ...

@final
class Model:
    dtype: str
    context: int
    vocabulary: int
    def __new__(
        cls, device: Device, path: _Path, dtype: str | None, context: int | None
    ) -> Model: ...
    def logits(self, ids: list[int]) -> _Result: ...
    def encode(self, prompt: str | list[tuple[str, str]]) -> list[int]: ...
    def start(
        self, ids: list[int], temperature: float, top_k: int | None, top_p: float | None, seed: int
    ) -> Generation: ...

@final
class Generation:
    def advance(self, count: int, is_last: bool) -> tuple[list[str], bool]: ...
