"""The linear layer y = x·wᵀ, by cuBLAS with plain weights and by ggml with quantized ones."""

import functools

import torch
from torch.nn import functional

import ggml_timing
import libggml
import timing
from accuracy import SINGLE_BOUNDS, Check, compare, compare_product_sample, spread
from libggml import F32, FORMATS, POOL_ROWS, Context
from model import Case, Suite, Variant, Workload, choice, dtypes, integers, number
from rotation import TURNS_FACT, copies_for_a_round
from tensors import DEVICE, Inputs

# Smaller weights would need hundreds of copies, and are timed in the cache.
LEAST_COPIED_BYTES = 1e6
MAX_DEPTH = 2048


def layers_in_turn(weight_bytes: int) -> int:
    return copies_for_a_round(weight_bytes) if weight_bytes >= LEAST_COPIED_BYTES else 1


def by_cublas(case: Case, seed: int) -> Workload:
    tokens, n, k = integers(case, "tokens", "n", "k")
    inputs = Inputs(case["dtype"], seed)
    x, w = inputs.normal(tokens, k), inputs.weight(n, k)
    turns = layers_in_turn(w.nbytes)
    copies = [w, *(w.clone() for _ in range(turns - 1))]

    def run_on(library: str) -> torch.Tensor:
        usual = torch.backends.cuda.preferred_blas_library()
        torch.backends.cuda.preferred_blas_library(library)
        outputs = [functional.linear(x, copy) for copy in copies]
        torch.backends.cuda.preferred_blas_library(usual)
        return outputs[-1]

    return Workload(
        call=functools.partial(run_on, "cublas"),
        check=lambda y: compare_product_sample(y, x, w.T),
        sample=functools.partial(timing.hot, turns=turns),
        flops=2 * tokens * n * k,
        bytes=w.nbytes + tokens * (k + n) * x.element_size(),
        facts={TURNS_FACT: str(turns)},
        settings={"cuBLASLt": functools.partial(run_on, "cublaslt")},
    )


class Layers:
    """x, y and copies of the weights on ggml's device."""

    def __init__(self, kind: str, x: torch.Tensor, data: torch.Tensor) -> None:
        self.shape, n = x.shape, len(data)
        turns = layers_in_turn(data.nbytes)
        self.context = Context(2 + turns)
        self.x, self.y = self.context.tensor(F32, *x.shape), self.context.tensor(F32, len(x), n)
        self.copies = [self.context.tensor(FORMATS[kind], n, x.shape[1]) for _ in range(turns)]
        self.context.allocate()
        libggml.upload(self.x, x.float())
        for copy in self.copies:
            libggml.upload(copy, data)

    def graph(self, rounds: int) -> Context:
        """The layers write one y, so each waits for the one before, as in a model.

        Each has a tensor of its own for x, or ggml would convert x for the first alone.
        """
        graph = Context(4 * rounds * len(self.copies))
        for copy in rounds * self.copies:
            x = self.context.alias(graph.tensor(F32, *self.shape), self.x)
            graph.expand(self.context.alias(graph.op("mul_mat", copy, x), self.y))
        graph.require_support()
        return graph


def by_ggml(case: Case, seed: int) -> Workload:
    tokens, n, k = integers(case, "tokens", "n", "k")
    inputs = Inputs(case["dtype"], seed)
    x = inputs.normal(tokens, k)
    pool, decoded = libggml.quantize(inputs.weight(POOL_ROWS, k), case["weights"])
    picks = torch.randint(POOL_ROWS, (n,), generator=inputs.generator, device=DEVICE).cpu()
    layers = Layers(case["weights"], x, pool[picks])
    turns = len(layers.copies)
    rounds = min(ggml_timing.rounds_for_a_graph(layers.graph(1)), MAX_DEPTH // turns)

    def check(_: None) -> Check:
        columns = spread(n, 256).cpu()
        y = libggml.download(layers.y, torch.float32, tokens, n)[:, columns]
        expected = x.cpu().double() @ decoded[picks[columns]].double().T
        return compare(y, expected, SINGLE_BOUNDS[x.dtype])

    return Workload(
        call=layers.graph(rounds).compute,
        check=check,
        sample=functools.partial(ggml_timing.sample, depth=rounds * turns),
        flops=2 * tokens * n * k,
        bytes=n * pool[0].nbytes + 4 * tokens * (k + n),
        facts=ggml_timing.facts(turns),
    )


def build(case: Case, variant: str, seed: int) -> Workload:
    return {"cublas": by_cublas, "ggml": by_ggml}[variant](case, seed)


SUITE = Suite(
    "linear",
    (
        number("n", 4096),
        number("k", 2048),
        choice("weights", "plain", "q4_k", "q6_k", also=tuple(FORMATS)),
        number("tokens", 1, 8, 32, 512),
        dtypes("bf16"),
    ),
    (
        Variant("cublas", peer_of=("linear",), covers=lambda case: case["weights"] == "plain"),
        Variant("ggml", peer_of=("linear",), covers=lambda case: case["weights"] in FORMATS),
    ),
    build,
    grids=({}, {"n": ["2048"], "k": ["4096"]}, {"n": ["151936"], "k": ["2048"]}),
)
