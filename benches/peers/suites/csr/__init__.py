"""The CSR products and softmax, on generated patterns or on the user's matrices."""

import functools
import math
import os
from dataclasses import replace

import products
from model import Case, Dimension, Skipped, Suite, Variant, Workload, choice, dtypes, number
from sparsity import Sparsity
from suites.csr import checks, files, patterns, softmax
from tensors import DTYPES, Inputs

MOST_DENSE_ELEMENTS = 2**26
OURS = ("csr",)


def sddmm(sparsity: Sparsity, k: int, inputs: Inputs, variant: str) -> Workload:
    a, b = (inputs.normal(length, k) for length in sparsity.shape)
    check = functools.partial(checks.sddmm, sparsity, a, b)
    if variant == "dense":
        return products.dense(a, b.T, lambda c: check(sparsity.stored(c)))
    return products.sddmm(sparsity, a, b, check)


def spmm(sparsity: Sparsity, k: int, inputs: Inputs, variant: str) -> Workload:
    values, b = inputs.normal(sparsity.entries), inputs.normal(sparsity.shape[1], k)
    check = functools.partial(checks.spmm, sparsity, values, b)
    if variant == "dense":
        return products.dense(sparsity.as_dense(values), b, check)
    return products.spmm(sparsity, values, b, check)


def generated_size(case: Case) -> int:
    return int(case.get("size", patterns.FULL_SIZES[case["pattern"]]))


def build(case: Case, variant: str, seed: int) -> Workload:
    if "matrix" in case:
        sparsity = files.read(case["matrix"])
    else:
        sparsity = patterns.generate(case["pattern"], generated_size(case), seed)
    (m, n), entries = sparsity.shape, sparsity.entries
    if not entries:
        raise Skipped("the matrix has no entries")
    if variant == "dense" and math.prod(sparsity.shape) > MOST_DENSE_ELEMENTS:
        raise Skipped(f"the dense matrix would have more than {MOST_DENSE_ELEMENTS} elements")

    inputs = Inputs(case["dtype"], seed)
    if case["op"] == "softmax":
        values = inputs.normal(entries)
        check = functools.partial(checks.softmax, sparsity, values)
        workload = softmax.VARIANTS[variant](sparsity, values, check)
        elements, indices = 2 * entries, 0
    else:
        k = int(case["k"])
        workload = (sddmm if case["op"] == "sddmm" else spmm)(sparsity, k, inputs, variant)
        workload.flops = 2 * entries * k
        elements, indices = (m + n) * k + entries, entries
    workload.bytes = elements * DTYPES[case["dtype"]].itemsize + 4 * (indices + m + 1)
    workload.facts["entries"] = str(entries)
    return workload


def is_softmax(case: Case) -> bool:
    return case["op"] == "softmax"


def may_be_dense(case: Case) -> bool:
    return "matrix" in case or generated_size(case) ** 2 <= MOST_DENSE_ELEMENTS


SUITE = Suite(
    "csr",
    (
        # What decides the pattern comes first, so that the cases which share one follow each other.
        Dimension("matrix", (), "files that exist", os.path.isfile),
        replace(choice("pattern", *patterns.FULL_SIZES), absent=lambda case: "matrix" in case),
        replace(number("size"), absent=lambda case: "matrix" in case),
        choice("op", "sddmm", "spmm", "softmax"),
        dtypes("f16", "f32"),
        replace(number("k", 64, 256), absent=is_softmax),
    ),
    (
        Variant("cusparse", OURS, covers=lambda case: not is_softmax(case)),
        Variant("segment", OURS, covers=is_softmax),
        Variant("compiled", OURS, covers=is_softmax, compiles=True),
        Variant("dense", OURS, covers=may_be_dense),
        Variant("sparse", OURS, covers=is_softmax, profiles=True),
    ),
    build,
)
