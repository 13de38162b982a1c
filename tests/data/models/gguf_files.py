"""GGUF files from llama.cpp's converter, with llama.cpp's logits."""

from pathlib import Path

import gguf
import torch
from cases import FAMILIES, LLAMA3, NO_WINDOW, UNTRUNCATED_YARN, Config, settings
from directories import edited_config, save
from llama_cpp import LlamaCpp
from truth import Tensors, build, choose_ids, distance, logits, random_model, write_expected

TOLERANCE = 1e-5
ORIGINAL_CONTEXT = "original_max_position_embeddings"
# llama.cpp cannot load these families as the directories have them.
LOADABLE: dict[str, Config] = {
    "qwen3_moe": {"mlp_only_layers": []},
    "qwen2_moe": {"mlp_only_layers": []},
    "olmoe": {"num_key_value_heads": 4},
}
# What transformers must be told to compute what llama.cpp does.
DEPARTURES: dict[str, Config] = {
    "qwen3": NO_WINDOW,
    "mixtral": NO_WINDOW,
    "olmoe": {"clip_qkv": None, "rms_norm_eps": 1e-5},
    "gpt_oss": {"rope_parameters": UNTRUNCATED_YARN | {"truncate": True}},
}
# K types need rows of 256.
K_SIZES = {"hidden_size": 256, "moe_intermediate_size": 256, "num_experts": 3}


def convert(llama: LlamaCpp, model: torch.nn.Module, path: Path) -> None:
    directory = llama.scratch / "model"
    save(directory, model)
    if model.config.rope_parameters["rope_type"] == "llama3":
        # The converter looks for this key only at the top level, and otherwise takes 8192.
        with edited_config(directory) as stored:
            stored[ORIGINAL_CONTEXT] = LLAMA3[ORIGINAL_CONTEXT]
    llama.convert(directory, path)


def check_agreement(model: torch.nn.Module, ids: torch.Tensor, actual: torch.Tensor) -> None:
    error = distance(actual, logits(model, ids))
    print(f"  llama.cpp is {error:.1e} from transformers, given its departures")
    assert error < TOLERANCE


def write_family(path: Path, family: str, llama: LlamaCpp) -> None:
    print(path.name)
    config = settings(family, LOADABLE.get(family, {}))
    model = random_model(family, config)
    convert(llama, model, path)
    alike = build(config | DEPARTURES.get(family, {}), model.state_dict())
    ids = choose_ids(alike)
    actual = llama.logits(llama.widen(path), ids)
    print(f"  llama.cpp is {distance(actual, logits(model, ids)):.1e} from transformers")
    check_agreement(alike, ids, actual)
    write_expected(path, ids=ids, logits=actual)


def read_qwen3moe(path: Path, like: torch.nn.Module) -> Tensors:
    """The tensors of an f32 file, by transformers' names."""
    stored = {tensor.name: torch.tensor(tensor.data) for tensor in gguf.GGUFReader(path).tensors}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3MOE, like.config.num_hidden_layers)

    def read(key: str) -> torch.Tensor:
        if key.endswith("gate_up_proj"):
            return torch.cat([read(key.replace("gate_up", part)) for part in ("gate", "up")], 1)
        return stored[names.get_name(key.removesuffix(".weight")) + ".weight"]

    return {key: read(key) for key in like.state_dict()}


def write_q4_k_m(path: Path, llama: LlamaCpp) -> None:
    print(path.name)
    config = settings("qwen3_moe", LOADABLE["qwen3_moe"] | K_SIZES)
    model = random_model(path.stem, config)
    convert(llama, model, llama.scratch / path.name)
    llama.quantize(llama.scratch / path.name, path, "Q4_K_M")
    types = {tensor.name: tensor.tensor_type for tensor in gguf.GGUFReader(path).tensors}
    assert types["blk.1.attn_v.weight"] != types["blk.1.attn_q.weight"]
    wide = llama.widen(path)
    decoded = build(config, read_qwen3moe(wide, model))
    ids = choose_ids(decoded)
    exact, quantized = llama.logits(wide, ids), llama.logits(path, ids)
    check_agreement(decoded, ids, exact)
    print(f"  its quantized products move the logits by {distance(quantized, exact):.1e}")
    write_expected(path, ids=ids, logits=exact, logits_quantized=quantized)


def write_gguf_files(root: Path, llama: LlamaCpp) -> None:
    for family in FAMILIES:
        write_family(root / f"gguf_{family}.gguf", family, llama)
    write_q4_k_m(root / "gguf_q4_k_m.gguf", llama)
