"""The tiny models' configurations, and the changes to them that must show in the logits."""

from typing import Any

Config = dict[str, Any]

BASE: Config = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 0.125,
    "tie_word_embeddings": False,
    "rope_parameters": {"rope_type": "default", "rope_theta": 500.0},
    "pad_token_id": None,
    "bos_token_id": 0,
    "eos_token_id": 1,
}
# The dense width differs from the experts', so that reading the wrong key shows.
DENSE = {"intermediate_size": 64}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2}
LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
QWEN = DENSE | EXPERTS | {"moe_intermediate_size": 32}
# The ramps of these three cover some of a head's frequencies, but not all.
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 300.0,
    "factor": 4.0,
    "original_max_position_embeddings": 512,
}
UNTRUNCATED_YARN = YARN | {"beta_fast": 32.0, "beta_slow": 1.0, "truncate": False}

FAMILIES: dict[str, Config] = {
    "llama": DENSE | {"tie_word_embeddings": True, "rope_parameters": LLAMA3},
    "qwen3": DENSE
    | {
        "head_dim": 32,
        "rope_parameters": YARN,
        "use_sliding_window": True,
        "sliding_window": 8,
        "layer_types": ["full_attention", "sliding_attention"],
    },
    "qwen3_moe": QWEN | {"head_dim": 16, "mlp_only_layers": [0], "norm_topk_prob": True},
    "qwen2_moe": QWEN
    | {"mlp_only_layers": [1], "shared_expert_intermediate_size": 64, "norm_topk_prob": False},
    "olmoe": EXPERTS | {"clip_qkv": 2.0, "norm_topk_prob": False},
    "mixtral": LOCAL_EXPERTS | {"sliding_window": 8},
    "granitemoe": LOCAL_EXPERTS
    | {
        "tie_word_embeddings": True,
        "embedding_multiplier": 6.0,
        "attention_multiplier": 0.1875,
        "residual_multiplier": 0.625,
        "logits_scaling": 3.0,
    },
    "gpt_oss": LOCAL_EXPERTS
    | {"head_dim": 16, "sliding_window": 8, "rope_parameters": UNTRUNCATED_YARN},
}
BIASED_LLAMA = {
    "tie_word_embeddings": False,
    "attention_bias": True,
    "mlp_bias": True,
    "rope_parameters": {"rope_type": "linear", "rope_theta": 500.0, "factor": 4.0},
}

# What a decoder that missed a key would take in its place.
DEFAULTS: Config = {
    "rms_norm_eps": 1e-5,
    "clip_qkv": None,
    "embedding_multiplier": 1.0,
    "attention_multiplier": 0.25,
    "residual_multiplier": 1.0,
    "logits_scaling": 1.0,
}
NO_WINDOW = {"sliding_window": BASE["max_position_embeddings"]}


def settings(family: str, changes: Config) -> Config:
    return {"model_type": family} | BASE | FAMILIES[family] | changes


def mistakes(config: Config) -> dict[str, Config]:
    """Changes to `config`, by name, each of which a wrong decoder might make."""
    found = {key: {key: value} for key, value in DEFAULTS.items() if config.get(key) is not None}
    if "norm_topk_prob" in config:
        found["norm_topk_prob"] = {"norm_topk_prob": not config["norm_topk_prob"]}
    if window := config.get("sliding_window"):
        found |= {"no window": NO_WINDOW, "wider window": {"sliding_window": window + 1}}
    if config["model_type"] == "gpt_oss":
        found["swiglu_limit"] = {"swiglu_limit": 1e9}
    rope = config["rope_parameters"]
    wrong: Config = {"rope_theta": 1e4}
    if rope["rope_type"] == "yarn":
        wrong |= {"truncate": not rope.get("truncate", True), "attention_factor": 1.0}
    if rope["rope_type"] == "llama3":
        wrong |= {"low_freq_factor": 2.0, "high_freq_factor": 2.0}
    found |= {key: {"rope_parameters": rope | {key: value}} for key, value in wrong.items()}
    if rope["rope_type"] != "default":
        plain = {"rope_type": "default", "rope_theta": rope["rope_theta"]}
        found["no scaling"] = {"rope_parameters": plain}
    return found
