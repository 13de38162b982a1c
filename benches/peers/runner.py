"""Checks, times and records each job."""

import contextlib
import itertools
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import NoReturn

import torch

import table
import tensors
import timing
from compiling import describe, distinct_compilations, note
from model import Job, Skipped
from results import Json, Results, summarize

RESUME_FLAG = "--resume"
EXIT_CODES = {"ok": 0, "skipped": 0, "error": 1, "wrong": 2}


def header(seed: int) -> Json:
    device: Json = {
        "name": torch.cuda.get_device_name(),
        "kind": "discrete",
        "driver": f"CUDA {torch.version.cuda}",
        "backend": "cuda",
        "tier": "cuda",
    }
    try:
        device["copy_gb_per_s"] = timing.copy_gb_per_s()
    except RuntimeError as error:
        note(f"copy bandwidth not measured: {describe(error)}")
    return {
        "producer": "pytorch",
        "producer_version": str(torch.__version__),
        "command": ["python3", "benches/peers", *sys.argv[1:]],
        "seed": seed,
        "preset": "full",
        "devices": [device],
    }


def measure(job: Job) -> Json:
    workload = job.build()
    start = time.perf_counter()
    check = workload.check(workload.call())
    if check.is_wrong:
        return {"status": "wrong", "reason": f"the relative error is {check.relative_error:.3g}"}
    gate_ms = (time.perf_counter() - start) * 1e3
    samples = workload.sample(workload.call)
    misses = {table.MISS_FACT: "; ".join(check.misses)} if check.misses else {}
    return {
        "status": "ok",
        "flops": workload.flops,
        "bytes": workload.bytes,
        "accuracy": {
            "relative_error": check.relative_error,
            "bound": check.bound,
            "elements": check.elements,
        },
        "timing": summarize(samples),
        "gate_ms": gate_ms,
        "facts": workload.facts | samples.facts | misses,
    }


def outcome(job: Job) -> Json:
    try:
        return measure(job)
    except Skipped as reason:
        return {"status": "skipped", "reason": str(reason)}
    except torch.OutOfMemoryError as error:
        return {"status": "skipped", "reason": describe(error)}
    except Exception as error:
        return {"status": "error", "reason": describe(error)}


def load_kernels(jobs: list[Job]) -> dict[str, float]:
    """Makes every first call in one go, so that its pause costs one warm-up and not one a case."""
    first_call_ms = {}
    for job in distinct_compilations(jobs):
        # The failure comes again in `measure`, which makes it a row.
        with contextlib.suppress(Exception):
            first_call_ms[job.work] = timing.host_ms(job.build().call)
    return first_call_ms


def context_is_lost() -> bool:
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False


def run_suite(jobs: list[Job], results: Results) -> None:
    first_call_ms = load_kernels(jobs)
    outcomes: dict[str, Json] = {}
    lost: Json | None = None
    for job in jobs:
        if job.work not in outcomes:
            outcomes[job.work] = lost or outcome(job)
            if not lost and outcomes[job.work]["status"] == "error" and context_is_lost():
                lost = {"status": "error", "reason": f"CUDA was lost by the time of {job.work}"}
        row = {
            "device": 0,
            "suite": job.suite.name,
            "case": job.case,
            "variant": job.variant.name,
            "peer_of": job.variant.peer_of,
            "reason": None,
            "timing": None,
            "compile_ms": first_call_ms.get(job.work),
            "facts": {},
        }
        results.add(row | outcomes[job.work])


def continue_in_new_process(results: Results) -> NoReturn:
    """After a fault in a kernel, CUDA works again only in a new process."""
    note("CUDA was lost; going on with the next suite in a new process")
    handle, path = tempfile.mkstemp(prefix="wgsparse-peers-", suffix=".json")
    os.close(handle)
    results.save(Path(path))
    os.execv(sys.executable, [sys.executable, *sys.argv, RESUME_FLAG, path])


def run(jobs: list[Job], path: Path | None, resume: Path | None) -> int:
    """Runs the jobs that `resume` has no rows for, and returns the exit code."""
    tensors.configure()
    if resume:
        results = Results.load(resume, path)
        resume.unlink()
    else:
        results = Results(header(jobs[0].seed), path)
        print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}\n")

    for name, group in itertools.groupby(jobs[len(results.rows) :], lambda job: job.suite.name):
        start, first_row = time.perf_counter(), len(results.rows)
        suite_jobs = list(group)
        run_suite(suite_jobs, results)
        note(f"{name} took {time.perf_counter() - start:.0f} s")
        implied = {d.name: d.implied for d in suite_jobs[0].suite.dimensions if d.implied}
        print(table.render(results.rows[first_row:], implied), flush=True)
        if len(results.rows) < len(jobs) and context_is_lost():
            continue_in_new_process(results)
    results.finish()
    return max(EXIT_CODES[row["status"]] for row in results.rows)
