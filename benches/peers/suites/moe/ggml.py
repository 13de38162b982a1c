"""The layer on ggml's Vulkan back end, with quantized experts."""

import functools

import torch

import ggml_timing
import libggml
import timing
from accuracy import CHAIN_BOUNDS, Check
from libggml import F32, FORMATS, POOL_ROWS, Context
from model import Case, Workload
from suites.moe.layer import Layer, Sizes, check, layers_in_turn, route
from tensors import DEVICE, Inputs

MAX_DEPTH = 512


class Experts:
    """Distinct quantized experts, their decoded values, and copies of them on ggml's device."""

    def __init__(self, kind: str, count: int, d: int, width: int, seed: int) -> None:
        # The next seed, so that the weights do not repeat x's numbers.
        inputs = Inputs("f32", seed + 1)

        def draw(rows: int, columns: int) -> tuple[torch.Tensor, torch.Tensor]:
            data, decoded = libggml.quantize(inputs.weight(POOL_ROWS, columns), kind)
            picks = torch.randint(
                POOL_ROWS, (count, rows), generator=inputs.generator, device=DEVICE
            )
            return data[picks.cpu()], decoded.to(DEVICE)[picks]

        gate_up, self.gate_up = draw(2 * width, d)
        down, self.down = draw(d, width)
        self.data = [*(half.contiguous() for half in gate_up.chunk(2, dim=1)), down]
        self.shapes = [(count, width, d), (count, width, d), (count, d, width)]
        self.code = FORMATS[kind]
        self.bytes_each = sum(data[0].nbytes for data in self.data)
        self.copies: list[tuple[Context, list[int]]] = []

    def copy(self, index: int) -> list[int]:
        """The gate, up and down tensors of one copy."""
        while len(self.copies) <= index:
            context = Context(len(self.shapes))
            tensors = [context.tensor(self.code, *shape) for shape in self.shapes]
            context.allocate()
            for tensor, data in zip(tensors, self.data, strict=True):
                libggml.upload(tensor, data)
            self.copies.append((context, tensors))
        return self.copies[index][1]


shared_experts = functools.lru_cache(maxsize=1)(Experts)


class Chain:
    """One graph of `depth` layers, which take turns among `turns` copies of the weights.

    Each layer's input is x plus the output of the one before. That makes it wait, as in a model,
    and keeps its routing as spread as that of x. ggml fuses this sum with the one over experts.
    """

    def __init__(
        self,
        sizes: Sizes,
        x: torch.Tensor,
        router: torch.Tensor,
        experts: Experts,
        turns: int,
        depth: int,
    ) -> None:
        self.sizes, self.depth = sizes, depth
        # The graph points into the experts' memory.
        self.experts = experts
        self.context = Context(1 + turns + depth * (16 + 2 * sizes.top_k))
        self.x = self.output = self.context.tensor(F32, *x.shape)
        routers = [self.context.tensor(F32, *router.shape) for _ in range(turns)]
        for step in range(depth):
            self.input = self.output
            self.chosen, self.output = self.append(
                routers[step % turns], *experts.copy(step % turns)
            )
        self.context.allocate()
        libggml.upload(self.x, x.float())
        for tensor in routers:
            libggml.upload(tensor, router.float())

    def append(self, router: int, gate: int, up: int, down: int) -> tuple[int, int]:
        """Adds a layer in llama.cpp's order of nodes, on which the back end's fusions depend."""
        op, expand = self.context.op, self.context.expand
        tokens, experts, top_k, d, _ = self.sizes
        scores = op("soft_max", op("mul_mat", router, self.input))
        chosen = op("argsort_top_k", scores, top_k)
        weights = op("get_rows", op("reshape_3d", scores, 1, experts, tokens), chosen)
        expand(weights)

        rows = op("reshape_3d", self.input, d, 1, tokens)
        hidden = op("swiglu_split", *(op("mul_mat_id", w, rows, chosen) for w in (gate, up)))
        outputs = op("mul", op("mul_mat_id", down, hidden, chosen), weights)
        terms = [op("view_2d", outputs, d, tokens, 4 * d * top_k, 4 * d * k) for k in range(top_k)]
        for term in terms:
            expand(term)
        total = functools.reduce(functools.partial(op, "add"), [*terms, self.x])
        expand(total)
        return chosen, total

    def last_layer(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Its y, its choice of experts and its input."""
        tokens, experts, top_k, d, _ = self.sizes
        x, source, total = (
            libggml.download(tensor, torch.float32, tokens, d).to(DEVICE).double()
            for tensor in (self.x, self.input, self.output)
        )
        chosen = libggml.download(self.chosen, torch.int32, tokens, experts)[:, :top_k]
        return total - x, chosen.to(DEVICE).long(), source


def build(case: Case, seed: int) -> Workload:
    sizes = Sizes.of(case)
    experts = shared_experts(case["weights"], sizes.experts, sizes.d, sizes.width, seed)
    inputs = Inputs(case["dtype"], seed)
    x, router = inputs.normal(sizes.tokens, sizes.d), inputs.weight(sizes.experts, sizes.d)
    layer = Layer(router, experts.gate_up, experts.down)
    used = len(route(x, layer, sizes.top_k)[1].unique())
    traffic = sizes.bytes(4, used * experts.bytes_each)
    turns = layers_in_turn(traffic)

    chain_of = functools.partial(Chain, sizes, x, router, experts, turns)
    trial = chain_of(turns)
    rounds = min(ggml_timing.rounds_for_a_graph(trial.context), MAX_DEPTH // turns)
    del trial
    chain = chain_of(rounds * turns)

    def sample(call: timing.Call) -> timing.Timing:
        result = ggml_timing.sample(call, chain.depth)
        result.facts["experts used"] = str(len(chain.last_layer()[1].unique()))
        return result

    def check_last_layer(_: None) -> Check:
        return check(*chain.last_layer(), layer, CHAIN_BOUNDS[x.dtype])

    return Workload(
        call=chain.context.compute,
        check=check_last_layer,
        sample=sample,
        flops=sizes.flops,
        bytes=traffic,
        facts=ggml_timing.facts(turns),
    )
