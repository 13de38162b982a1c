"""Writes options.safetensors: attention with every option, by PyTorch's autograd in f64.

It is `run attention --order tokens --softcap 1.5 --causal`. The results start with `torch.`.
Made with Python 3.12 and torch 2.13.0.
"""

from pathlib import Path

import torch
from safetensors.torch import save_file

BATCH, HEADS, KEY_HEADS, QUERIES, KEYS, D = 2, 4, 2, 5, 11, 8
CAP = 1.5


def main() -> None:
    torch.manual_seed(0)
    shapes = {"q": (QUERIES, HEADS), "k": (KEYS, KEY_HEADS), "v": (KEYS, KEY_HEADS)}
    inputs = {name: torch.randn(BATCH, *shape, D) for name, shape in shapes.items()}
    inputs["sinks"] = torch.randn(HEADS)
    leaves = {name: tensor.double().requires_grad_() for name, tensor in inputs.items()}
    mask = torch.randn(BATCH, 1, QUERIES, KEYS)
    inputs |= {
        "mask": mask.masked_fill(mask < -0.5, -torch.inf),
        "do": torch.randn_like(inputs["q"]),
    }

    k, v = (leaves[name].repeat_interleave(HEADS // KEY_HEADS, dim=2) for name in "kv")
    scores = torch.einsum("zmhd,znhd->zhmn", leaves["q"], k) / D**0.5
    scores = CAP * torch.tanh(scores / CAP) + inputs["mask"]
    is_seen = torch.ones(QUERIES, KEYS, dtype=torch.bool).tril(KEYS - QUERIES)
    sinks = leaves["sinks"].reshape(1, HEADS, 1, 1).expand(BATCH, HEADS, QUERIES, 1)
    scores = torch.cat([scores.masked_fill(~is_seen, -torch.inf), sinks], dim=-1)
    o = torch.einsum("zhmn,znhd->zmhd", scores.softmax(-1)[..., :-1], v)
    gradients = torch.autograd.grad(o, list(leaves.values()), inputs["do"].double())

    results = {"o": o, "lse": scores.logsumexp(-1)}
    results |= {f"d{name}": gradient for name, gradient in zip(leaves, gradients, strict=True)}
    stored = {f"torch.{name}": x.detach().float().contiguous() for name, x in results.items()}
    save_file(inputs | stored, Path(__file__).with_name("options.safetensors"))


if __name__ == "__main__":
    main()
