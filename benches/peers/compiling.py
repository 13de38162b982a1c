"""Fills Inductor's and Triton's caches on disk from parallel processes, before any timing."""

import contextlib
import multiprocessing
import random
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import torch

import tensors
from messages import describe, note
from model import Case, Job, Workload
from suites import SUITES


def distinct_compilations(jobs: list[Job]) -> list[Job]:
    return list({job.work: job for job in jobs if job.variant.compiles}.values())


def make_first_calls(workload: Workload) -> None:
    # Neighbouring cases share kernels. In orders of their own, workers seldom compile one twice.
    for call in random.sample(list(workload.settings.values()), len(workload.settings)):
        # Tuning drops a setting that fails, with a note.
        with contextlib.suppress(Exception):
            call()
    workload.call()


def compile_in_worker(
    suite_name: str, case: Case, variant_name: str, seed: int, most_settings: int | None
) -> str | None:
    """Takes names and returns the failure in words, since little else survives pickling."""
    suite = SUITES[suite_name]
    variant = next(variant for variant in suite.variants if variant.name == variant_name)
    try:
        make_first_calls(Job(suite, case, variant, seed, most_settings).build())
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
            pool.submit(
                compile_in_worker,
                job.suite.name,
                job.case,
                job.variant.name,
                job.seed,
                job.most_settings,
            )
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
