"""What the variants share: the layer's sizes, its routing, and the check."""

from typing import NamedTuple

import torch
from torch.nn import functional

from accuracy import Check, compare, spread
from model import Case, integers
from rotation import copies_for_a_round

TOP_K_TOLERANCE = 1e-3
MAX_TURNS = 16


class Sizes(NamedTuple):
    tokens: int
    experts: int
    top_k: int
    d: int
    width: int

    @classmethod
    def of(cls, case: Case) -> "Sizes":
        sizes = cls(*integers(case, "tokens", "experts", "top-k", "d", "intermediate"))
        if sizes.top_k > sizes.experts:
            raise ValueError(f"top-k {sizes.top_k} is more than the {sizes.experts} experts")
        return sizes

    @property
    def flops(self) -> int:
        return 2 * self.tokens * self.d * (self.experts + 3 * self.top_k * self.width)

    def bytes(self, element_size: int, expert_bytes: int) -> int:
        """x, y and the router in elements of that size, and the experts that are used."""
        return (2 * self.tokens + self.experts) * self.d * element_size + expert_bytes


class Layer(NamedTuple):
    router: torch.Tensor
    # [E, 2I, D]: each expert's gate rows, then its up rows, so that one product gives both.
    gate_up: torch.Tensor
    down: torch.Tensor


def layers_in_turn(bytes_a_call: int) -> int:
    """Copies of a layer to rotate through, so that, as in a model, no call finds it cached."""
    return min(MAX_TURNS, copies_for_a_round(bytes_a_call))


def route(x: torch.Tensor, layer: Layer, top_k: int) -> tuple[torch.Tensor, torch.Tensor]:
    scores = torch.softmax(functional.linear(x, layer.router), dim=-1, dtype=torch.float32)
    weights, indices = scores.topk(top_k, dim=-1)
    return weights, indices


def check(
    y: torch.Tensor, indices: torch.Tensor, x: torch.Tensor, layer: Layer, bound: float
) -> Check:
    """Checks the choice of experts, and y given that choice."""
    tokens = spread(len(x), 16)
    x, chosen = x[tokens].double(), indices[tokens]
    scores = torch.softmax(x @ layer.router.double().T, dim=-1)
    weights = scores.gather(1, chosen)
    expected = []
    for row, experts, weight in zip(x, chosen, weights, strict=True):
        gate, up = (layer.gate_up[experts].double() @ row).chunk(2, dim=-1)
        outputs = layer.down[experts].double() @ (functional.silu(gate) * up)[..., None]
        expected.append(weight @ outputs[..., 0])
    result = compare(y[tokens], torch.stack(expected), bound)

    best = scores.topk(chosen.shape[1]).values
    short = weights.sort(descending=True).values < best * (1 - TOP_K_TOLERANCE)
    if count := int(short.any(dim=1).sum()):
        result.misses.append(f"{count} of {len(tokens)} tokens did not get their best experts")
    return result
