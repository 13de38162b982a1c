"""Tiny random models, their logits by transformers, and checks that those tell mistakes apart."""

import copy
import zlib
from pathlib import Path

import torch
from cases import Config, mistakes
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM

Tensors = dict[str, torch.Tensor]
TOKENS = 24
LEAST_CHANGE = 1e-2
LEAST_MARGIN = 1e-3
EAGER = {"dtype": torch.float32, "attn_implementation": "eager"}


def build(config: Config, weights: Tensors | None = None) -> torch.nn.Module:
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**copy.deepcopy(config)), **EAGER)
    if weights is not None:
        model.load_state_dict(weights)
    return model.eval()


def draw(key: str, shape: torch.Size, config: Config) -> torch.Tensor:
    if "norm" in key:
        # The norms of q and k set how peaked attention is.
        return torch.rand(shape) + (1.0 if "self_attn" in key else 0.5)
    if key.endswith("sinks"):
        return 4 + torch.randn(shape)
    if key.endswith("bias"):
        return torch.randn(shape) * (1.0 if "gate_up" in key else 0.5)
    if "embed_tokens" in key:
        scale = 1 / config.get("embedding_multiplier", 1)
    elif config["model_type"] == "gpt_oss" and "experts" in key:
        # These are transposed. Many values of gate and up pass the limit of 7.
        scale = (4 if "gate_up" in key else 0.125) / shape[-2] ** 0.5
    else:
        scale = (1.5 if key.endswith(("q_proj.weight", "k_proj.weight")) else 1) / shape[-1] ** 0.5
    # Few distinct values, so that git compresses the files to a third.
    return (torch.randn(shape) * 3).round() * (scale / 3)


def random_model(name: str, config: Config) -> torch.nn.Module:
    """An f32 model whose values bf16 holds exactly, seeded by `name`."""
    model = build(config)
    torch.manual_seed(zlib.crc32(name.encode()))
    for key, tensor in model.named_parameters():
        tensor.copy_(draw(key, tensor.shape, config).bfloat16())
    return model


def logits(model: torch.nn.Module, ids: torch.Tensor) -> torch.Tensor:
    return model(ids[None].long()).logits[0]


def distance(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return float((actual - expected).norm() / expected.norm())


def choose_ids(model: torch.nn.Module) -> torch.Tensor:
    """Of many random sequences, the one whose routing is furthest from a tie."""
    generator = torch.Generator().manual_seed(0)
    ids = torch.randint(model.config.vocab_size, (256, TOKENS), generator=generator)
    if (chosen := getattr(model.config, "num_experts_per_tok", None)) is None:
        return ids[0].int()
    routers = torch.stack(model(ids, output_router_logits=True).router_logits)
    ranked = routers.unflatten(1, ids.shape).softmax(-1).sort(descending=True).values
    margins = (ranked[..., chosen - 1] - ranked[..., chosen]).amin(dim=(0, 2))
    print(f"  the least gap between a router's probabilities is {margins.max():.1e}")
    assert margins.max() > LEAST_MARGIN
    return ids[margins.argmax()].int()


def check_sensitivity(config: Config, weights: Tensors, ids: torch.Tensor) -> None:
    """Asserts that every switch, bias, sink and norm moves the logits."""
    expected = logits(build(config, weights), ids)
    wrong = {name: build(config | change, weights) for name, change in mistakes(config).items()}
    for key, tensor in weights.items():
        if tensor.ndim == 1 or key.endswith("bias"):
            default = torch.full_like(tensor, float("norm" in key))
            wrong[key] = build(config, weights | {key: default})
    moved = {name: distance(logits(model, ids), expected) for name, model in wrong.items()}
    weakest = min(moved, key=moved.__getitem__)
    print(f"  the weakest of {len(moved)} mistakes, {weakest}, moves them by {moved[weakest]:.1e}")
    assert moved[weakest] > LEAST_CHANGE


def write_expected(model_path: Path, **tensors: torch.Tensor) -> None:
    save_file(tensors, model_path.with_suffix(".expected.safetensors"))
