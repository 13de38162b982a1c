"""Checks, times and records each job."""

import contextlib
import functools
import itertools
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import torch

import cold
import table
import tensors
import timing
import tuning
from compiling import distinct_compilations, make_first_calls
from messages import describe, note
from model import Case, Job, Program, Skipped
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
    for key, probe in (
        ("copy_gb_per_s", timing.copy_gb_per_s),
        ("empty_kernel_ms", cold.empty_kernel_ms),
    ):
        try:
            device[key] = probe()
        except RuntimeError as error:
            note(f"{key} not measured: {describe(error)}")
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
    if workload.settings:
        tuning.tune(workload, job.work)
    start = time.perf_counter()
    check = workload.checked(workload.call)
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


def measure_unchecked(time_case: Callable[[Case], timing.Timing], job: Job) -> Json:
    samples = time_case(job.case)
    facts = samples.facts | {table.UNCHECKED_FACT: "the result is not held against a reference"}
    return {"status": "ok", "accuracy": None, "timing": summarize(samples), "facts": facts}


def measurer(jobs: list[Job]) -> Callable[[Job], Json]:
    """What measures each of one suite's jobs."""
    peer = jobs[0].suite.build
    if not isinstance(peer, Program):
        return measure
    if not context_is_lost():
        # The program needs the memory that PyTorch has kept from earlier suites.
        torch.cuda.empty_cache()
    return functools.partial(measure_unchecked, peer.plan([job.case for job in jobs], jobs[0].seed))


def outcome(job: Job, measure_job: Callable[[Job], Json]) -> Json:
    try:
        return measure_job(job)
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
            calls = functools.partial(make_first_calls, job.build())
            first_call_ms[job.work] = timing.host_ms(calls)
    return first_call_ms


def context_is_lost() -> bool:
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False


def run_suite(jobs: list[Job], results: Results, first_call_ms: dict[str, float]) -> None:
    outcomes: dict[str, Json] = {}
    measure_job = measurer(jobs)
    for job in jobs:
        if context_is_lost():
            continue_in_new_process(results)
        if job.work not in outcomes:
            outcomes[job.work] = outcome(job, measure_job)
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
    note("CUDA was lost; going on with the next job in a new process")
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
        print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}")
        if floor_ms := results.header["devices"][0].get("empty_kernel_ms"):
            print(f"An empty kernel reads {floor_ms * 1e3:.1f} µs in mode cold")
        print(flush=True)

    for name, group in itertools.groupby(jobs[len(results.rows) :], lambda job: job.suite.name):
        start, suite_jobs = time.perf_counter(), list(group)
        # Loading the kernels ahead may be what lost CUDA, and would do so again.
        run_suite(suite_jobs, results, {} if resume else load_kernels(suite_jobs))
        note(f"{name} took {time.perf_counter() - start:.0f} s")
        rows = [row for row in results.rows if row["suite"] == name]
        print(table.render(rows), flush=True)
    results.finish()
    return max(EXIT_CODES[row["status"]] for row in results.rows)
