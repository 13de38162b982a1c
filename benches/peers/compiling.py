"""Fills Inductor's and Triton's caches on disk from parallel processes, before any timing."""

import multiprocessing
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import torch

import tensors
from model import Case, Job
from suites import SUITES


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def describe(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:400]


def distinct_compilations(jobs: list[Job]) -> list[Job]:
    return list({job.work: job for job in jobs if job.variant.compiles}.values())


def compile_in_worker(suite: str, case: Case, variant: str, seed: int) -> str | None:
    """Returns the failure in words, since not every exception survives pickling."""
    try:
        SUITES[suite].build(case, variant, seed).call()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
    except Exception as error:
        return describe(error)
    return None


def fill_caches(jobs: list[Job], workers: int) -> bool:
    """Returns whether everything compiled. What did not is tried again when it is timed."""
    jobs = distinct_compilations(jobs)
    if not jobs:
        return True
    # The suites with few cases have the long compilations, which should start first.
    sizes = Counter(job.suite.name for job in jobs)
    jobs.sort(key=lambda job: sizes[job.suite.name])
    workers = min(workers, len(jobs))
    note(f"compiling {len(jobs)} cases in {workers} processes")

    start = time.perf_counter()
    failures: Counter[str] = Counter()
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, context, initializer=tensors.configure) as pool:
        futures = [
            pool.submit(compile_in_worker, job.suite.name, job.case, job.variant.name, job.seed)
            for job in jobs
        ]
        for job, future in zip(jobs, futures, strict=True):
            crash = future.exception()
            if failure := describe(crash) if crash else future.result():
                failures[f"{job.suite.name} {job.variant.name}: {failure}"] += 1
    for failure, count in failures.items():
        note(f"{count} × not compiled: {failure}")
    note(f"compiling took {time.perf_counter() - start:.0f} s")
    return not failures
