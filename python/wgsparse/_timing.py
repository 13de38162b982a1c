"""A call's time on the GPU."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from . import _functions
from ._arrays import Array
from ._call import native_inputs
from ._csr import split
from ._device import current_device
from ._errors import Error
from ._flags import checked, count
from ._operators import OPERATORS


@dataclass(frozen=True)
class Timing:
    """The time of one call, whose result agreed with the CPU reference before and after."""

    median_ms: float
    q20_ms: float
    q80_ms: float
    mode: str
    """How it was timed. It is `wall` on a device without timestamp queries."""
    settled: bool
    """False if the samples were still noisy or drifting when the time for them ran out."""
    relative_error: float
    """‖result − reference‖ / ‖reference‖, over a sample of a large result."""
    adapter: str
    tier: str
    """The tier that the kernels used."""
    notes: list[str]
    """Why the shape, the type or the device misses a faster path."""
    kernels_ms: dict[str, float]
    """Each kernel's time, if the call has several."""
    samples_ms: list[float] = field(repr=False)


def time(
    function: Callable[..., Any],
    /,
    *arguments: Array,
    timing: Literal["hot", "cold", "wall"] = "hot",
    samples: int | None = None,
    **keywords: Any,
) -> Timing:
    """Times `function(*arguments, **keywords)` on the current device, as `wgsparse bench` would.

    The tensors are on the GPU before the clock starts. With a gradient input such as `do`, the
    time is that of the forward and the backward pass.

    Args:
        function: An operator, such as `wgsparse.attention`.
        timing: `hot` puts timestamps around calls that run back to back, and `cold` around one
            call after a flush of the cache. `wall` is the host's clock.
        samples: How many samples to take. By default they are taken until the median settles.

    Raises:
        AccuracyError: The result is wrong.
    """
    operator = next((o for n, o in OPERATORS.items() if getattr(_functions, n) is function), None)
    if operator is None:
        raise ValueError("expected an operator and its arguments, as in time(attention, q, k, v)")
    tensors, flags = operator.bind(arguments, keywords)
    if "matrix" in tensors:
        tensors, _ = split(operator, tensors)
    options = checked("timing", "str", timing), count("samples", samples, least=1)
    operation, inputs, device = operator.with_flags(flags), native_inputs(tensors), current_device()
    found = json.loads(operation.time(device._native, inputs, *options))
    times = found["timing"]
    if not times["samples_ms"]:
        raise Error("the GPU gave no valid timestamps; time it with timing='wall'")
    plain = ("median_ms", "q20_ms", "q80_ms", "mode", "settled", "samples_ms")
    return Timing(
        **{name: times[name] for name in plain},
        relative_error=found["accuracy"]["relative_error"],
        adapter=device.adapter.name,
        tier=found["tier"],
        notes=found["notes"],
        kernels_ms={stage["name"]: stage["ms"] for stage in times["stages"]},
    )
