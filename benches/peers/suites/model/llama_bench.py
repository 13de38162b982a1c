"""Runs llama-bench once for all the runs of a model, and reads its results and its log."""

import json
import re
import statistics
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import libggml
from model import Skipped
from suites.model.run import Run
from timing import Timing

REPETITIONS = 3
DEFAULT_BATCH = 512
# The batches tried, as divisors of the longest prompt. The largest may exhaust memory, so is last.
BATCH_DIVISORS = (4, 2, 1)
# llama.cpp always looks embeddings up on the CPU, which makes two parts of a graph.
PARTS_ON_GPU = 2
# For a batch, the log counts a graph with logits for every token, which no run asks for. Its head
# may be too large for the GPU.
PARTS_FOR_HEAD = 2


@dataclass
class Trial:
    """A run with one batch size."""

    batch: int
    samples_ms: list[float]
    facts: dict[str, str]

    @property
    def median_ms(self) -> float:
        return statistics.median(self.samples_ms)


@dataclass
class Report:
    trials: dict[Run, list[Trial]] = field(default_factory=dict)
    # Of each layer; 0 in a dense model.
    experts: int = 0
    # Why trials are missing, if any are.
    failure: str | None = None

    def fastest(self, run: Run) -> Timing:
        if run not in self.trials:
            raise RuntimeError(self.failure or "llama-bench left this case out")
        trials = self.trials[run]
        best = min(trials, key=lambda trial: trial.median_ms)
        facts = best.facts | {"tokens a second": f"{run.tokens / best.median_ms * 1e3:.1f}"}
        if run.is_prefill:
            facts["batch"] = str(min(best.batch, run.tokens))
        facts["trials"] = ", ".join(f"{t.median_ms:.1f} ms with -ub {t.batch}" for t in trials)
        if self.failure:
            facts["trials missing"] = self.failure
        return Timing("wall", best.samples_ms, facts)


def program() -> Path:
    """conda-forge has it in `bin` beside `lib`, and llama.cpp's own builds among the libraries."""
    libraries = libggml.directory()
    for directory in (libraries.parent / "bin", libraries):
        if (path := directory / "llama-bench").is_file():
            return path
    raise Skipped(f"no llama-bench is in {libraries} or in {libraries.parent / 'bin'}")


def arguments(model: str, runs: list[Run]) -> list[str]:
    """llama-bench takes every combination, so it repeats the shorter runs for each batch size."""

    def listed(values: Iterable[int]) -> str:
        return ",".join(map(str, sorted(set(values)))) or "0"

    prompts = [run.tokens for run in runs if run.is_prefill]
    batches = [-(-max(prompts) // part) for part in BATCH_DIVISORS] if prompts else [DEFAULT_BATCH]
    options = {
        "--model": model,
        "--n-prompt": listed(prompts),
        "--n-gen": listed(run.tokens for run in runs if not run.is_prefill),
        "--n-depth": listed(run.depth for run in runs),
        "--batch-size": max(batches),
        "--ubatch-size": listed(batches),
        "--flash-attn": 1,
        "--device": "Vulkan0",
        "--n-gpu-layers": 9999,
        "--repetitions": REPETITIONS,
        "--output": "jsonl",
    }
    # Only the log tells what ran where.
    return ["--verbose", *(str(word) for option in options.items() for word in option)]


def work_on_cpu(log: str) -> str | None:
    """What the log, up to a result, says that the CPU did for it."""
    layers = re.findall(r"offloaded (\d+)/(\d+) layers to GPU", log)
    splits = re.findall(r"graph splits = (\d+)(?: \(with bs=\d+\), (\d+))?", log)
    if not layers or not splits:
        return "llama-bench's log does not show that the GPU did the work"
    (offloaded, total), (for_batch, for_token) = layers[-1], splits[-1]
    if offloaded != total:
        return f"only {offloaded} of {total} layers were on the GPU"
    if int(for_token or for_batch) > PARTS_ON_GPU or int(for_batch) > PARTS_ON_GPU + PARTS_FOR_HEAD:
        return f"some operators fell to the CPU: the graph has {for_batch} parts"
    return None


def read(output: str) -> Report:
    report = Report()
    if experts := re.search(r"n_expert += (\d+)", output):
        report.experts = int(experts[1])
    for line in re.finditer(r'^\{"build_commit".*\}$', output, re.MULTILINE):
        if refusal := work_on_cpu(output[: line.start()]):
            report.failure = refusal
            continue
        test = json.loads(line[0])
        run = Run(test["n_prompt"] > 0, test["n_prompt"] + test["n_gen"], test["n_depth"])
        facts = {
            "llama.cpp": test["build_commit"],
            "vulkan device": test["gpu_info"],
            "flash attention": "yes" if test["flash_attn"] else "no",
            "cache": test["type_k"],
        }
        trial = Trial(test["n_ubatch"], [ns / 1e6 for ns in test["samples_ns"]], facts)
        report.trials.setdefault(run, []).append(trial)
    return report


def measure(model: str, runs: list[Run]) -> Report:
    """Keeps the trials that ended before any failure."""
    done = subprocess.run(
        [program(), *arguments(model, runs)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    report = read(done.stdout)
    if done.returncode:
        lines = done.stdout.strip().splitlines()
        errors = [line for line in lines if re.search("error|failed", line, re.IGNORECASE)]
        report.failure = (
            f"llama-bench ended with {done.returncode}: {' '.join((errors or lines)[-2:])}"
        )
    return report
