"""One module or package a suite, each with the cases of the `wgsparse bench` suite of its name."""

from suites import (
    attention,
    blocksparse,
    csr,
    dense,
    ffn,
    gelu_sparse,
    grouped_gemm,
    linear,
    model,
    moe,
    sigma,
)

# In running order. CSR is last because the profiler, which it uses, slows every later launch.
SUITES = {
    module.SUITE.name: module.SUITE
    for module in (
        grouped_gemm,
        dense,
        gelu_sparse,
        sigma,
        ffn,
        linear,
        moe,
        attention,
        blocksparse,
        model,
        csr,
    )
}
