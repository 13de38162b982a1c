"""Warm-up, and the timing modes `hot` and `wall`."""

import itertools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from tensors import DEVICE

Call = Callable[[], object]

# An idle GPU lowers its clock after a second or two, and needs up to 0.4 s of work to raise it.
PAUSE_S = 0.5
WARM_AFTER_PAUSE_S = 0.6
WARM_S = 0.015

SAMPLING_MS = 50.0
MIN_SAMPLES = 10
# A graph holds enough launches to hide its own launch and the timestamps.
GRAPH_MS = 2.0
MAX_LAUNCHES = 200
SPIN_CYCLES_PER_MS = 2_000_000


@dataclass
class Timing:
    mode: str
    samples_ms: list[float]
    facts: dict[str, str] = field(default_factory=dict)
    # Launches that the clock or the profiler gave no time for.
    dropped: int = 0


class Warmth:
    """Knows when the GPU last worked, so that only a pause costs the long warm-up."""

    def __init__(self) -> None:
        self.last_busy = -float("inf")

    def mark_busy(self) -> None:
        torch.cuda.synchronize()
        self.last_busy = time.perf_counter()

    def warm_up(self, work: Call) -> None:
        start = time.perf_counter()
        seconds = WARM_AFTER_PAUSE_S if start - self.last_busy > PAUSE_S else WARM_S
        while True:
            work()
            self.mark_busy()
            if self.last_busy - start >= seconds:
                return


WARMTH = Warmth()


def spin(ms: float) -> None:
    """Occupies the GPU without touching memory, which also lets the host get ahead of it."""
    torch.cuda._sleep(int(ms * SPIN_CYCLES_PER_MS))


def timestamp() -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def device_ms(call: Call, turns: int = 1) -> float:
    """A first estimate, which leaves out the host's time."""
    spin(1.0 * turns)
    start = timestamp()
    call()
    end = timestamp()
    torch.cuda.synchronize()
    return max(float(start.elapsed_time(end)), 1e-3)


def host_ms(call: Call) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e3


def sample_count(each_ms: float, most: int) -> int:
    return max(MIN_SAMPLES, min(most, int(SAMPLING_MS / each_ms)))


def finish(mode: str, samples: list[float], facts: dict[str, str], missing: int = 0) -> Timing:
    valid = [sample for sample in samples if sample > 0]
    if len(valid) < 2:
        raise RuntimeError(f"only {len(valid)} of {len(samples) + missing} launches have a time")
    return Timing(mode, valid, facts, len(samples) - len(valid) + missing)


def waits_for_device(call: Call) -> bool:
    """Such a call cannot be captured, and a failed capture leaves PyTorch unusable."""
    torch.cuda.set_sync_debug_mode("error")
    try:
        call()
    except RuntimeError as error:
        if "synchroniz" not in str(error):
            raise
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False


def hot(call: Call, turns: int = 1) -> Timing:
    """Timestamps around back-to-back launches, replayed as a CUDA graph where that is possible.

    A call that makes `turns` launches has its time divided among them.
    """
    can_capture = not waits_for_device(call)
    each_ms = device_ms(call, turns)
    launches = max(1, min(MAX_LAUNCHES, int(GRAPH_MS / each_ms)))

    def launch_all() -> None:
        for _ in range(launches):
            call()

    batch: Call = launch_all
    if can_capture:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            launch_all()
        batch = graph.replay

    WARMTH.warm_up(batch)
    batch()
    stamps = [timestamp()]
    for _ in range(sample_count(each_ms * launches, most=50)):
        batch()
        stamps.append(timestamp())
    WARMTH.mark_busy()
    count = launches * turns
    samples = [start.elapsed_time(end) / count for start, end in itertools.pairwise(stamps)]
    facts = {
        "cuda graph": "yes" if can_capture else "no: the call waits for the device",
        "launches a sample": str(count),
    }
    return finish("hot", samples, facts)


def blocking_ms(call: Call) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e3


def hot_blocking(call: Call, launches: int) -> Timing:
    """`hot` for a call outside CUDA, which makes back-to-back launches and waits for them."""
    WARMTH.warm_up(call)
    samples = [
        blocking_ms(call) / launches for _ in range(sample_count(blocking_ms(call), most=50))
    ]
    WARMTH.mark_busy()
    return finish("hot", samples, {"launches a sample": str(launches)})


def warm_up_beside(call: Call) -> None:
    """Warms up for a call that may be too small or too slow on the host to load the GPU."""

    def work() -> None:
        spin(2.0)
        call()

    WARMTH.warm_up(work)


def wall(call: Call) -> Timing:
    """The host's clock, from the call to the finished result."""
    warm_up_beside(call)
    samples = []
    for _ in range(sample_count(host_ms(call), most=200)):
        spin(0.2)
        samples.append(host_ms(call))
    WARMTH.mark_busy()
    return finish("wall", samples, {})


def copy_gb_per_s() -> float:
    """Copy bandwidth, counting bytes read and written."""
    source = torch.empty(2**28, dtype=torch.float32, device=DEVICE).normal_()
    target = torch.empty_like(source)
    # In a graph, `copy_` measures far less than the bandwidth that a kernel reaches.
    ms = statistics.median(hot(lambda: torch.neg(source, out=target)).samples_ms)
    return 2 * int(source.nbytes) / ms / 1e6
