"""A case's operands and mask, and the check of its results."""

import functools

import torch

from accuracy import CHAIN_BOUNDS, Check, compare, require_written, worst
from model import Case, integers
from suites.attention.masks import Mask
from tensors import Inputs


class Problem:
    def __init__(self, case: Case, seed: int) -> None:
        batch, heads, key_heads, d = integers(case, "batch", "heads", "key-heads", "d")
        if heads % key_heads:
            raise ValueError(f"{key_heads} key heads do not divide {heads} heads")
        self.sharing = heads // key_heads
        self.mask = Mask(case, seed)
        self.backward = case["pass"] == "forward-backward"
        inputs = Inputs(case["dtype"], seed)
        self.q, self.d_o = (inputs.normal(batch, heads, self.mask.queries, d) for _ in range(2))
        self.k, self.v = (inputs.normal(batch, key_heads, self.mask.keys, d) for _ in range(2))

    def operands(self, differentiable: bool) -> list[torch.Tensor]:
        return [x.detach().requires_grad_(differentiable) for x in (self.q, self.k, self.v)]

    def of_last_key_head(self, tensor: torch.Tensor) -> torch.Tensor:
        """The part of the last sequence that goes with its last key head."""
        return tensor[-1, -(tensor.shape[1] // self.k.shape[1]) :]

    @functools.cached_property
    def expected(self) -> list[torch.Tensor]:
        """o, and after a backward pass dq, dk and dv, of that part."""
        q, k, v, d_o = (
            self.of_last_key_head(x).double() for x in (self.q, self.k, self.v, self.d_o)
        )
        operands = [x.requires_grad_(self.backward) for x in (q, k, v)]
        o = torch.empty_like(d_o)
        for rows, seen in self.mask.strips():
            scores = q[:, rows] @ k.mT * q.shape[-1] ** -0.5
            # With a finite fill, a row that sees nothing comes out as zeros.
            weights = scores.masked_fill(~seen, torch.finfo(scores.dtype).min).softmax(-1) * seen
            strip = weights @ v
            if self.backward:
                # Autograd's own thread has no CUDA context yet, and would warn.
                with torch.autograd.set_multithreading_enabled(False):
                    strip.backward(d_o[:, rows])
            o[:, rows] = strip.detach()
        return [o, *(x.grad for x in operands if self.backward)]

    def check(self, outputs: list[torch.Tensor]) -> Check:
        bound = CHAIN_BOUNDS[self.q.dtype]
        return worst(
            [
                require_written(output.detach(), compare(self.of_last_key_head(output), e, bound))
                for output, e in zip(outputs, self.expected, strict=True)
            ]
        )

    def flops(self) -> int:
        """Two products over the pairs that are seen, and five more for the gradients."""
        batch, heads, _, d = self.q.shape
        pairs = sum(int(seen.sum()) for _, seen in self.mask.strips())
        return int(2 * batch * heads * pairs * d * (7 if self.backward else 2))

    def least_bytes(self) -> int:
        return int(2 * (self.q.nbytes + self.k.nbytes) * (2 if self.backward else 1))
