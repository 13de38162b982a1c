"""A whole model's prefill and decoding, on llama.cpp's Vulkan back end."""

import functools
import os
from collections.abc import Callable

from model import Case, Dimension, Program, Suite, Variant, choice, number
from suites.model import llama_bench, routing
from suites.model.run import Run
from timing import Timing

ADVICE = (
    "a GGUF file; `python3 benches/peers/write_model.py --ggml DIR FILE` writes "
    "Qwen3-30B-A3B's shapes with generated weights"
)


def plan(cases: list[Case], seed: int) -> Callable[[Case], Timing]:
    # Loading a model takes longer than any one case, so all its cases share each load.
    @functools.cache
    def measure(model: str) -> tuple[llama_bench.Report, dict[Run, dict[str, str]]]:
        runs = [Run.of(case) for case in cases if case["model"] == model]
        report = llama_bench.measure(model, runs)
        is_routed = report.experts and report.trials
        return report, routing.facts(model, runs, report.experts, seed) if is_routed else {}

    def time_case(case: Case) -> Timing:
        report, routing_facts = measure(case["model"])
        timing = report.fastest(Run.of(case))
        timing.facts |= routing_facts.get(Run.of(case), {})
        return timing

    return time_case


SUITE = Suite(
    "model",
    (
        choice("phase", "prefill", "decode"),
        Dimension("model", (), "the path of a GGUF file", os.path.isfile),
        number("tokens"),
        number("depth", 0, 8192, low=0),
    ),
    (Variant("llama-bench", peer_of=("model",)),),
    Program(plan),
    grids=(
        {"phase": ["prefill"], "tokens": ["512", "4096"]},
        {"phase": ["decode"], "tokens": ["128"]},
    ),
    requires={"model": ADVICE},
)
