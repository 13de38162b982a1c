"""The group-sparse FFN as a module."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed

from .._functions import sparse_ffn


class SparseFfn(torch.nn.Module):
    """A SwiGLU block in which each token uses only a few groups of neurons: [..., D] to [..., D].

    Its weights are `gate_proj.weight`, `up_proj.weight` and `down_proj.weight`, as in a Llama
    block. The buffer `bias` [F/G] steers the selection, and `balance` updates it.

    Args:
        hidden_size: D.
        intermediate_size: The neurons F.
        group_size: The neurons G in a group, which must divide F.
        active_groups: The groups that each token uses.
        samples_per_group: The gate rows that score a group.
        balance_rate: How far `balance` moves the bias.
    """

    bias: torch.Tensor

    def __init__(
        self,
        hidden_size: int,
        intermediate_size: int,
        group_size: int = 32,
        active_groups: int = 8,
        samples_per_group: int = 8,
        balance_rate: float = 1e-3,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.group_size, self.active_groups = group_size, active_groups
        self.samples_per_group, self.balance_rate = samples_per_group, balance_rate
        # A call without values lets the library refuse the sizes now, and in its own words.
        up = torch.empty(intermediate_size, hidden_size, dtype=torch.float32, device="meta")
        self._call(up.new_empty(1, hidden_size), up, up, up.T, None)

        options: dict[str, Any] = {"bias": False, "device": device, "dtype": dtype}
        self.gate_proj = torch.nn.Linear(hidden_size, intermediate_size, **options)
        self.up_proj = torch.nn.Linear(hidden_size, intermediate_size, **options)
        self.down_proj = torch.nn.Linear(intermediate_size, hidden_size, **options)
        groups = intermediate_size // group_size
        self.register_buffer("bias", torch.zeros(groups, dtype=torch.float32, device=device))
        # It is no buffer, since DistributedDataParallel overwrites those with the first process's.
        self.load = torch.zeros(groups, dtype=torch.int64, device="cpu")
        """The tokens that each group has received in training, since the last `balance`."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        floats = [x, self.gate_proj.weight, self.up_proj.weight, self.down_proj.weight]
        if not x.is_meta and torch.is_autocast_enabled(x.device.type):
            floats = [tensor.to(torch.get_autocast_dtype(x.device.type)) for tensor in floats]
        outputs = self._call(*floats, self.bias)
        if self.training and not x.is_meta:
            self.load = self.load + outputs["load"].cpu()
        return outputs["y"]

    @torch.no_grad()
    def balance(self, group: Any = None) -> None:
        """Moves the bias towards the groups that got fewer tokens than the mean.

        Call it after each step of the optimizer. With torch.distributed, every process of `group`
        must call it: their loads are summed, so that all keep the same bias.
        """
        load = self.load.to(self.bias.device, copy=True)
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            torch.distributed.all_reduce(load, group=group)
        self.bias += self.balance_rate * torch.sign(load.sum() - load * len(load))
        self.load = torch.zeros_like(self.load)

    def reset_parameters(self) -> None:
        """Resets the bias. The three projections have this method themselves."""
        self.bias.zero_()

    def extra_repr(self) -> str:
        return f"group_size={self.group_size}, active_groups={self.active_groups}"

    def _call(self, *tensors: torch.Tensor | None) -> dict[str, torch.Tensor]:
        x, gate, up, down, bias = tensors
        outputs: dict[str, Any] = sparse_ffn(
            x,
            gate,
            up,
            down,
            bias=bias,
            group_size=self.group_size,
            active_groups=self.active_groups,
            samples_per_group=self.samples_per_group,
            all_outputs=True,
        )
        return outputs

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        # In a 16-bit type, the bias would lose its small steps.
        bias = self.bias
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        if self.bias.dtype != torch.float32:
            self.bias = bias.to(self.bias.device)
        return self
