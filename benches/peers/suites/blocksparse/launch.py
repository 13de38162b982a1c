"""Takes a Triton launch out of its wrapper in PyTorch, whose other kernels are not to be timed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any
from unittest import mock

from timing import Call


@dataclass(frozen=True)
class Launch:
    kernel: Any
    grid: tuple[int, ...]
    # The kernel's arguments by name, and Triton's options.
    arguments: dict[str, Any]

    def changed(self, **arguments: object) -> "Launch":
        return replace(self, arguments=self.arguments | arguments)

    def __call__(self) -> None:
        self.kernel[self.grid](**self.arguments)


class Recorder:
    """Stands in for a kernel."""

    def __init__(self, kernel: Any) -> None:  # noqa: ANN401
        self.kernel = kernel
        self.launches: list[Launch] = []

    def __getitem__(self, grid: list[int]) -> Callable[..., None]:
        def record(*positional: object, **named: object) -> None:
            arguments = dict(zip(self.kernel.arg_names, positional, strict=False)) | named
            self.launches.append(Launch(self.kernel, tuple(grid), arguments))

        return record


def capture(module: ModuleType, kernel: str, wrapper: Call) -> Launch:
    """The one launch of `module.kernel` that `wrapper` would make, for a batch of one."""
    recorder = Recorder(getattr(module, kernel))
    with mock.patch.object(module, kernel, recorder):
        wrapper()
    if len(recorder.launches) != 1:
        raise RuntimeError(f"PyTorch launched {kernel} {len(recorder.launches)} times, not once")
    launch = recorder.launches[0]
    # Triton compiles anew for each value of these, or each alignment, and none has any effect.
    unused = (name for name in launch.arguments if name.endswith(("_batch_stride", "SPLIT_N")))
    return launch.changed(**dict.fromkeys(unused, 0))
