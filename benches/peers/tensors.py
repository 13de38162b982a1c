"""PyTorch's settings, random inputs and compiled functions."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch

DEVICE = "cuda"
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


def configure() -> None:
    """The same in every process, because the settings are part of the compile caches' keys."""
    import torch._dynamo.config as dynamo
    import torch._inductor.config as inductor

    torch.set_float32_matmul_precision("highest")
    # Each static shape counts as a recompilation.
    dynamo.recompile_limit = dynamo.accumulated_recompile_limit = 4096
    # Workers share the GPU, so their choice among a kernel's configurations would be noise.
    inductor.autotune_local_cache = False
    # The default stream cannot be captured in a graph.
    torch.cuda.set_stream(torch.cuda.Stream())
    for expected in (
        "Sparse (BSR|CSR) tensor support is in beta",
        "Sparse invariant checks are implicitly disabled",
        "TensorFloat32 tensor cores",
        "Synchronization debug mode is a prototype",
        ".*Profiler clears events",
    ):
        warnings.filterwarnings("ignore", message=expected)


@functools.cache
def compiled(function: Callable[..., Any], **more_options: bool) -> Callable[..., Any]:
    """Its compilation for static shapes."""
    # The compiling workers share the GPU, so the winners of their autotuning are not kept.
    options: dict[str, Any] = {"autotune_local_cache": False, **more_options}
    # With `fullgraph`, whatever would fall back to eager is an error.
    result: Callable[..., Any] = torch.compile(
        function, dynamic=False, fullgraph=True, options=options
    )
    return result


def as_variant(function: Callable[..., Any], variant: str) -> Callable[..., Any]:
    return compiled(function) if variant == "compiled" else function


class Inputs:
    """Draws seeded normal tensors of one type on the device."""

    def __init__(self, dtype: str, seed: int) -> None:
        self.dtype = DTYPES[dtype]
        self.generator = torch.Generator(DEVICE).manual_seed(seed)

    def normal(self, *shape: int, deviation: float = 1.0) -> torch.Tensor:
        tensor = torch.empty(shape, dtype=self.dtype, device=DEVICE)
        return tensor.normal_(0.0, deviation, generator=self.generator)

    def weight(self, *shape: int) -> torch.Tensor:
        """Scaled by its input width, which is its last dimension."""
        return self.normal(*shape, deviation=shape[-1] ** -0.5)
