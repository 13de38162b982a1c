"""Tiny random models, and what transformers' own MoE block makes of an input."""

import zlib
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM

LAYER = 1
TOKENS = 12
BASE = {
    "vocab_size": 8,
    "hidden_size": 48,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "num_experts_per_tok": 3,
    "pad_token_id": None,
    "bos_token_id": 0,
    "eos_token_id": 1,
}
# The dense width differs from the experts', so that reading the wrong key shows.
NARROW = {"head_dim": 8, "intermediate_size": 32, "moe_intermediate_size": 16}
QWEN = NARROW | {"num_experts": 8}
GROUPED = {
    "intermediate_size": 32,
    "moe_intermediate_size": 16,
    "first_k_dense_replace": 1,
    "n_routed_experts": 16,
    "n_group": 4,
    "topk_group": 2,
    "num_experts_per_tok": 4,
    "n_shared_experts": 2,
    "routed_scaling_factor": 2.5,
    "norm_topk_prob": True,
}
LINEAR_ATTENTION = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 4,
    "linear_value_head_dim": 4,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 1,
}
LATENT_ATTENTION = {
    "q_lora_rank": 4,
    "kv_lora_rank": 4,
    "qk_rope_head_dim": 4,
    "qk_nope_head_dim": 4,
    "v_head_dim": 4,
}
# As in GLM-4.5, one group holds every expert.
ONE_GROUP = {"hidden_size": 32, "n_routed_experts": 12, "n_group": 1, "topk_group": 1}
FAMILIES: dict[str, dict[str, Any]] = {
    "qwen3_moe": QWEN | {"norm_topk_prob": True},
    "olmoe": {"hidden_size": 32, "num_experts": 8, "norm_topk_prob": False},
    "mixtral": {"head_dim": 8, "num_local_experts": 8, "num_experts_per_tok": 2},
    "granitemoe": {"hidden_size": 32, "num_local_experts": 8},
    "qwen2_moe": QWEN
    | {"decoder_sparse_step": 2, "shared_expert_intermediate_size": 40, "norm_topk_prob": False},
    "qwen3_next": QWEN
    | LINEAR_ATTENTION
    | {"mlp_only_layers": [0], "shared_expert_intermediate_size": 16, "norm_topk_prob": True},
    # It renormalises whatever `norm_topk_prob` says.
    "qwen3_5_moe_text": QWEN
    | LINEAR_ATTENTION
    | {"hidden_size": 32, "shared_expert_intermediate_size": 24, "norm_topk_prob": False},
    "gpt_oss": {"head_dim": 8, "num_local_experts": 8, "swiglu_limit": 7.0},
    "deepseek_v3": GROUPED | LATENT_ATTENTION,
    "deepseek_v32": GROUPED
    | LATENT_ATTENTION
    | {"hidden_size": 32, "index_head_dim": 8, "index_n_heads": 1},
    "glm4_moe": GROUPED
    | NARROW
    | ONE_GROUP
    | {"n_shared_experts": 1, "routed_scaling_factor": 1.5},
    "glm4_moe_lite": GROUPED | LATENT_ATTENTION | ONE_GROUP | {"routed_scaling_factor": 1.8},
}


def normal(*shape: int, scale: float = 1.0) -> torch.Tensor:
    """Normal values in f32 that bf16 holds exactly."""
    return (torch.randn(shape) * scale).bfloat16().float()


def random_model(name: str, family: str, **changes: object) -> torch.nn.Module:
    """An f32 model of `family` with no zero bias, seeded by `name`."""
    torch.manual_seed(zlib.crc32(name.encode()))
    config = AutoConfig.for_model(family, **(BASE | FAMILIES[family] | changes))
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    for key, tensor in model.state_dict().items():
        if key.endswith("e_score_correction_bias"):
            tensor.copy_(torch.randn(tensor.shape) * 0.1)
        elif key.endswith("bias") or tensor.ndim == 1:
            tensor.copy_(normal(*tensor.shape, scale=0.5))
        elif family == "gpt_oss" and key.endswith("gate_up_proj"):
            # Wide enough that many values pass the limit of 7.
            tensor.copy_(normal(*tensor.shape, scale=5 / config.hidden_size**0.5))
        else:
            tensor.copy_(normal(*tensor.shape, scale=1.2 / tensor.shape[-1] ** 0.5))
    return model


def moe_block(model: torch.nn.Module) -> torch.nn.Module:
    layer = model.model.layers[LAYER]
    return layer.mlp if hasattr(layer, "mlp") else layer.block_sparse_moe


def write_expected(root: Path, name: str, model: torch.nn.Module) -> None:
    """Runs the block on tokens whose routing survives rounding."""
    block = moe_block(model)
    router = block.router if hasattr(block, "router") else block.gate

    def chosen(x: torch.Tensor) -> torch.Tensor:
        return router(x)[2].sort(dim=-1).values

    tokens: list[torch.Tensor] = []
    while len(tokens) < TOKENS:
        token = normal(1, model.config.hidden_size)
        # Noise well above bf16's finds near-ties of experts and of groups alike.
        nearby = token + 0.03 * torch.randn(256, token.shape[1])
        if (chosen(nearby) == chosen(token)).all():
            tokens.append(token)
    x = torch.cat(tokens)
    y = block(x[None])
    y = y[0] if isinstance(y, tuple) else y
    tensors = {"x": x, "y": y.reshape(x.shape).contiguous(), "indices": chosen(x).int()}
    save_file(tensors, root / f"{name}.expected.safetensors")
