"""ggml has no timestamps, so the host's clock times one long graph of dependent layers."""

import math
import statistics

import libggml
import timing
from libggml import F32, Context
from rotation import TURNS_FACT

# A graph is long enough that submitting it and waiting for it hardly count.
GRAPH_MS = 10.0


def typical_ms(context: Context) -> float:
    """The first run, which compiles pipelines, does not count."""
    context.compute()
    timing.WARMTH.warm_up(context.compute)
    return statistics.median(timing.blocking_ms(context.compute) for _ in range(3))


def submit_and_wait_ms() -> float:
    """The time of a graph with next to no work."""
    context = Context(2)
    value = context.tensor(F32, 1)
    context.expand(context.op("add", value, value))
    context.allocate()
    return typical_ms(context)


def rounds_for_a_graph(one_round: Context) -> int:
    return math.ceil(GRAPH_MS / typical_ms(one_round))


def sample(call: timing.Call, depth: int) -> timing.Timing:
    result = timing.hot_blocking(call, depth)
    graph_ms = statistics.median(result.samples_ms) * depth
    result.facts["submit and wait"] = f"{submit_and_wait_ms() / graph_ms:.1%} of a sample"
    return result


def facts(turns: int) -> dict[str, str]:
    return libggml.facts() | {
        "method": "the host's clock around one graph of dependent layers, over their number",
        "activations": "f32",
        TURNS_FACT: str(turns),
    }
