"""The dense product c = a·bᵀ by cuBLAS, without TF32."""

import torch

import timing
from accuracy import compare_product_sample
from model import Case, Suite, Variant, Workload, dtypes, number
from tensors import Inputs


def build(case: Case, _variant: str, seed: int) -> Workload:
    m, n, k = (int(case.get(name, case["size"])) for name in ("m", "n", "k"))
    inputs = Inputs(case["dtype"], seed)
    a, b = inputs.normal(m, k), inputs.normal(n, k).T
    return Workload(
        call=lambda: torch.matmul(a, b),
        check=lambda c: compare_product_sample(c, a, b),
        sample=timing.hot,
        flops=2 * m * n * k,
        bytes=(m * k + n * k + m * n) * a.element_size(),
    )


SUITE = Suite(
    "dense",
    (
        number("size", 128, 512, 1024, 2048, 4096, 8192),
        dtypes("f32", "f16", "bf16"),
        number("m"),
        number("n"),
        number("k"),
    ),
    (Variant("cublas", peer_of=("dense",)),),
    build,
)
