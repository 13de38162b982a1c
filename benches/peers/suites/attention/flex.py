"""FlexAttention under `torch.compile`, with the kernels to tune it over."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.nn.attention.flex_attention import BlockMask, flex_attention

import timing
from model import Workload
from suites.attention import settings
from suites.attention.block_masks import block_mask, shortcuts
from suites.attention.problem import Problem
from tensors import as_variant
from tuning import OWN

# With fewer query rows, Inductor takes its decoding kernel.
DECODES_BELOW = 128


def cut_to(block: int, configs_of: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    def cut(config: Any) -> Any:  # noqa: ANN401
        sides = {name: side for name, side in vars(config).items() if name.startswith("block_")}
        return dataclasses.replace(config, **{n: min(side, block) for n, side in sides.items()})

    return lambda *arguments: [cut(config) for config in configs_of(*arguments)]


@contextlib.contextmanager
def compiling_for(block: int) -> Iterator[None]:
    """Cuts Inductor's default tiles down to the mask's block, and lets a backward pass repeat.

    Where its default tile does not divide the block, Inductor makes no backward kernel at all,
    whatever the options say.
    """
    from torch._functorch import config
    from torch._inductor.choices import InductorChoices

    names = ("get_flex_attention_fwd_configs", "get_flex_attention_bwd_configs")
    methods: dict[str, Any] = {n: cut_to(block, getattr(InductorChoices, n)) for n in names}
    with (
        mock.patch.multiple(InductorChoices, **methods),
        config.patch(donated_buffer=False),
        # Autograd's own thread need not see this thread's configuration.
        torch.autograd.set_multithreading_enabled(False),
    ):
        yield


def failing_once(call: Callable[[], list[torch.Tensor]]) -> Callable[[], list[torch.Tensor]]:
    """A kernel is part of several settings, and each would try anew to compile it."""
    failures: list[Exception] = []

    def guarded() -> list[torch.Tensor]:
        if not failures:
            try:
                return call()
            except Exception as error:
                failures.append(error)
        raise failures[0]

    return guarded


class Kernels:
    """The two kernels of one compilation.

    The backward kernel works from an earlier forward call's results, so that it can follow the
    forward kernel of any other compilation.
    """

    def __init__(
        self,
        operands: list[torch.Tensor],
        d_o: torch.Tensor,
        mask: BlockMask,
        options: settings.Options,
    ) -> None:
        attend = as_variant(flex_attention, "compiled")
        is_grouped = operands[0].shape[1] != operands[1].shape[1]

        def forward() -> list[torch.Tensor]:
            with compiling_for(mask.BLOCK_SIZE[0]):
                o = attend(
                    *operands, block_mask=mask, enable_gqa=is_grouped, kernel_options=options
                )
            return [o]

        self.forward = failing_once(forward)
        earlier_forward = functools.cache(self.forward)

        def backward() -> list[torch.Tensor]:
            o = earlier_forward()
            with compiling_for(mask.BLOCK_SIZE[0]):
                return list(torch.autograd.grad(o, operands, d_o, retain_graph=True))

        self.backward = failing_once(backward)


def both_passes(first: Kernels, second: Kernels) -> list[torch.Tensor]:
    return first.forward() + second.backward()


def workload(problem: Problem) -> Workload:
    mask = block_mask(problem.mask)
    # The decoding kernel packs the heads that share keys, and needs a power of two of them.
    decodes = problem.mask.queries < DECODES_BELOW and problem.sharing.bit_count() == 1
    # A differentiable forward pass writes `lse` as ours does, and both passes share its kernels.
    operands = problem.operands(problem.backward or not decodes)

    own = Kernels(operands, problem.d_o, mask, {})
    forwards, backwards = {OWN: own}, {OWN: own}
    for forward, backward in settings.pairs(mask.BLOCK_SIZE[0], problem.q.shape[-1], decodes):
        options = shortcuts(problem.mask, decodes) | forward.options() | backward.options()
        kernels = Kernels(operands, problem.d_o, mask, options)
        forwards[str(forward)], backwards[str(backward)] = kernels, kernels

    calls: dict[str, timing.Call] = {name: kernels.forward for name, kernels in forwards.items()}
    if problem.backward:
        calls = {
            f"forward: {f} / backward: {b}": functools.partial(
                both_passes, forwards[f], backwards[b]
            )
            for f, b in itertools.product(forwards, backwards)
        }
    # The first is PyTorch's own throughout.
    call = calls.pop(next(iter(calls)))
    return Workload(call, problem.check, timing.hot, settings=calls)
