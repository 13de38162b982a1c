"""Arguments and exit codes, which are those of `wgsparse bench`."""

import argparse
import functools
import os
import sys
from pathlib import Path
from typing import NoReturn

import torch

import compiling
import libggml
import runner
from model import Job
from suites import SUITES

USAGE_EXIT = 64
MAX_WORKERS = 16
# Rows pair by their values as text.
DTYPE_SPELLINGS = {
    "fp32": "f32",
    "float32": "f32",
    "fp16": "f16",
    "float16": "f16",
    "bfloat16": "bf16",
}
DIMENSIONS = sorted({dimension.name for suite in SUITES.values() for dimension in suite.dimensions})


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(USAGE_EXIT, f"error: {message}\n")


def comma_separated(text: str) -> list[str]:
    values = (DTYPE_SPELLINGS.get(value.lower(), value) for value in text.split(","))
    return list(dict.fromkeys(values))


def make_parser() -> Parser:
    parser = Parser(
        prog="python3 benches/peers",
        description="Times PyTorch, ggml and llama.cpp on the workloads of `wgsparse bench`.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)} (default: all)")
    add("--json", type=Path, metavar="FILE", help="result file, rewritten after each case")
    add("--variant", type=comma_separated, metavar="A,B", help="only these of the peers' variants")
    add("--ggml", type=Path, metavar="DIR", help=f"for ggml and llama-bench; {libggml.SOURCE}")
    add("--seed", type=int, default=0)
    add("--settings", type=int, metavar="N", help="tune over N launch settings, not all of them")
    add("--compile-only", action="store_true", help="fill the compile caches and time nothing")
    add(
        "--workers",
        type=int,
        default=min(MAX_WORKERS, len(os.sched_getaffinity(0))),
        metavar="N",
        help="processes that fill the compile caches first; use 0 after --compile-only",
    )
    add(runner.RESUME_FLAG, type=Path, help=argparse.SUPPRESS)
    group = parser.add_argument_group("dimensions, each with one or more values")
    for name in DIMENSIONS:
        users = [suite.name for suite in SUITES.values() if suite.has_dimension(name)]
        add = functools.partial(group.add_argument, f"--{name}", dest=name, help=", ".join(users))
        if name == "matrix":
            add(nargs="+", action="extend", metavar="FILE")
        elif name == "model":
            add(action="append", metavar="FILE")
        else:
            add(type=comma_separated, metavar="A,B")
    return parser


def select_jobs(args: argparse.Namespace) -> list[Job]:
    """Raises ValueError for a name or value that the chosen suites do not know."""
    for name in args.suites:
        if name not in SUITES:
            raise ValueError(f"unknown suite {name!r}; the suites are {', '.join(SUITES)}")
    suites = [suite for name, suite in SUITES.items() if name in (args.suites or SUITES)]

    chosen = {name: values for name in DIMENSIONS if (values := getattr(args, name))}
    for suite in suites:
        for name, advice in suite.requires.items():
            if name not in chosen and args.suites:
                raise ValueError(f"the suite {suite.name} needs --{name}: {advice}")
    suites = [suite for suite in suites if suite.requires.keys() <= chosen.keys()]
    for name, values in chosen.items():
        takers = [(suite, d) for suite in suites for d in suite.dimensions if d.name == name]
        if not takers:
            raise ValueError(f"none of the chosen suites has --{name}")
        for value in values:
            if not any(dimension.accepts(value) for _, dimension in takers):
                allowed = (f"{suite.name} takes {d.allowed}" for suite, d in takers)
                raise ValueError(f"--{name} {value!r}: {'; '.join(allowed)}")

    known = list(dict.fromkeys(variant.name for suite in suites for variant in suite.variants))
    for name in args.variant or []:
        if name not in known:
            raise ValueError(f"unknown variant {name!r}; the variants are {', '.join(known)}")

    jobs = [
        Job(suite, case, variant, args.seed, args.settings)
        for suite in suites
        for case in suite.cases(chosen)
        for variant in suite.variants
        if variant.name in (args.variant or known) and variant.covers(case)
    ]
    if not jobs:
        raise ValueError("the chosen variants have none of the chosen cases")
    return sorted(jobs, key=lambda job: job.variant.profiles)


def main() -> int:
    parser = make_parser()
    args = parser.parse_intermixed_args()
    if not 0 <= args.seed < 2**32:
        parser.error("--seed must be from 0 to 4294967295")
    if args.workers < int(args.compile_only):
        parser.error("--workers must be at least 0, and at least 1 with --compile-only")
    if args.settings is not None and args.settings < 0:
        parser.error("--settings must be at least 0")
    if args.json and (args.json.is_dir() or not os.access(args.json.parent, os.W_OK)):
        parser.error(f"--json: cannot write {args.json}")
    try:
        if args.ggml:
            libggml.use_directory(args.ggml)
        jobs = select_jobs(args)
    except ValueError as error:
        parser.error(str(error))
    if not torch.cuda.is_available():
        sys.exit(f"error: PyTorch {torch.__version__} finds no CUDA device")

    if args.compile_only:
        return 0 if compiling.fill_caches(jobs, args.workers) else 1
    if args.workers and not args.resume:
        compiling.fill_caches(jobs, args.workers)
    return runner.run(jobs, args.json, args.resume)
