"""Mode `cold`: one call after a cache flush, on the same clock as wgsparse's."""

import functools
import itertools
import statistics

import torch

from tensors import DEVICE
from timing import (
    WARMTH,
    Call,
    Timing,
    device_ms,
    finish,
    host_ms,
    sample_count,
    spin,
    timestamp,
    warm_up_beside,
)

# Both as in crates/bench/src/measure/sampler.rs.
FLUSH_BYTES = 256 << 20
FENCE_BYTES = 4096
# How long the GPU idles before each sample, so that the host can queue all of it.
FIRST_LEAD_MS = 0.2
LONGEST_LEAD_MS = 20.0
MOST_SAMPLES = 40
# The kernel of `spin` has this in its name.
SPIN_KERNEL = "spin_kernel"


class HostBehind(RuntimeError):
    """Events around the call would count the host's time."""


@functools.cache
def flush_buffers() -> tuple[torch.Tensor, torch.Tensor]:
    memory = torch.empty(FLUSH_BYTES // 4, dtype=torch.float32, device=DEVICE)
    return memory, memory[: FENCE_BYTES // 4]


def flush_cache() -> None:
    """The second, tiny kernel keeps the tail of the first out of the time."""
    for buffer in flush_buffers():
        buffer.fill_(0)


def samples_ms(calls: list[Call]) -> list[float]:
    """A sample of each call. One counts only if all of it was queued before the GPU began it."""
    lead_ms = FIRST_LEAD_MS
    stamps = []
    for call in calls:
        while True:
            spin(lead_ms)
            flush_cache()
            start = timestamp()
            call()
            end = timestamp()
            if not start.query():
                break
            if lead_ms >= LONGEST_LEAD_MS:
                raise HostBehind(f"the GPU caught up with a host that led by {lead_ms:.0f} ms")
            lead_ms *= 3
        stamps.append((start, end))
    WARMTH.mark_busy()
    return [start.elapsed_time(end) for start, end in stamps]


def by_events(call: Call) -> Timing:
    """Timestamps around one call, with its launch on the GPU and without the host's time."""
    warm_up_beside(call)
    count = sample_count(device_ms(call), MOST_SAMPLES)
    return finish("cold", samples_ms([call] * count), {"clock": "events"})


@functools.cache
def empty_kernel_ms() -> float:
    """The least that `by_events` can read."""
    return statistics.median(by_events(lambda: spin(0.0)).samples_ms)


def by_kernels(call: Call) -> Timing:
    """For a call that waits for the GPU: the sum of its kernels, and one launch."""
    floor_ms = empty_kernel_ms()
    count = sample_count(host_ms(call), MOST_SAMPLES // 2)
    profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
    # Starting the profiler may be a pause, so the warm-up follows it.
    with profiler:
        WARMTH.warm_up(lambda: spin(5.0))
        for _ in range(count):
            for step in (flush_cache, call):
                step()
                spin(0.01)
        spin(1.0)
        WARMTH.mark_busy()

    events = [e for e in profiler.events() if e.device_type == torch.autograd.DeviceType.CUDA]
    events.sort(key=lambda event: event.time_range.start)
    runs = itertools.groupby(events, lambda event: SPIN_KERNEL in event.name)
    steps = [list(run) for is_spin, run in runs if not is_spin]
    # The first step is a flush. Names tell the others, even where the profiler lost an event.
    flush_names = {event.name for step in steps[:1] for event in step}
    samples = [
        floor_ms + sum(event.time_range.elapsed_us() for event in step) / 1e3
        for step in steps
        if not flush_names.issuperset(event.name for event in step)
    ]
    facts = {"clock": "sum of kernels + empty kernel"}
    return finish("cold", samples, facts, missing=max(0, count - len(samples)))


def by_events_or_kernels(call: Call) -> Timing:
    """For a library's call, which may wait for the GPU in one version and not in another."""
    try:
        return by_events(call)
    except HostBehind:
        return by_kernels(call)
