"""Hugging Face directories, saved by transformers."""

import copy
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from cases import BIASED_LLAMA, FAMILIES, Config, settings
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM
from transformers.integrations.mxfp4 import convert_moe_packed_tensors
from truth import (
    EAGER,
    Tensors,
    check_sensitivity,
    choose_ids,
    logits,
    random_model,
    write_expected,
)

FP8_MAX = 448


def save(path: Path, model: torch.nn.Module) -> None:
    shutil.rmtree(path, ignore_errors=True)
    copy.deepcopy(model).bfloat16().save_pretrained(path)
    (path / "generation_config.json").unlink()


@contextmanager
def edited_config(path: Path) -> Iterator[Config]:
    config = json.loads((path / "config.json").read_text())
    yield config
    (path / "config.json").write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")


def store(path: Path, tensors: Tensors) -> None:
    save_file(tensors, path / "model.safetensors", metadata={"format": "pt"})


def expect_from_files(path: Path, config: Config) -> None:
    """Takes the truth from what transformers reads back, not from what it was given."""
    print(path.name)
    model, info = AutoModelForCausalLM.from_pretrained(path, output_loading_info=True, **EAGER)
    if any(info.values()):
        raise RuntimeError(f"{path.name} does not load cleanly: {info}")
    ids = choose_ids(model)
    check_sensitivity(config, model.state_dict(), ids)
    write_expected(path, ids=ids, logits=logits(model, ids))


def write_plain(path: Path, config: Config, has_old_rope: bool = False) -> None:
    save(path, random_model(path.name, config))
    if has_old_rope:
        with edited_config(path) as stored:
            stored["rope_scaling"] = stored.pop("rope_parameters")
            stored["rope_theta"] = stored["rope_scaling"].pop("rope_theta")
    expect_from_files(path, config)


def pack_mxfp4(key: str, weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
    """Random tensors to store in the place of `weight`, and what they decode to."""
    experts, inner, rows = weight.shape
    blocks = torch.randint(256, (experts, rows, inner // 32, 16), dtype=torch.uint8)
    least = 123 if key.endswith("gate_up_proj") else 119
    scales = torch.randint(least, least + 3, blocks.shape[:-1], dtype=torch.uint8)
    decoded = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    return {f"{key}_blocks": blocks, f"{key}_scales": scales}, decoded


def pack_fp8(key: str, weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
    """Every matrix is smaller than a block, so it has one scale."""
    scale = (weight.float().abs().max() / FP8_MAX * (1 + torch.rand(()))).reshape(1, 1)
    codes = (weight.float() / scale).to(torch.float8_e4m3fn)
    return {key: codes, f"{key}_scale_inv": scale}, codes.float() * scale


def write_quantized(path: Path, config: Config, quantization: Config) -> None:
    pack, endings = {
        "mxfp4": (pack_mxfp4, ("gate_up_proj", "down_proj")),
        "fp8": (pack_fp8, ("_proj.weight",)),
    }[quantization["quant_method"]]
    save(path, random_model(path.name, config))
    decoded = load_file(path / "model.safetensors")
    packed = dict(decoded)
    for key in sorted(key for key in decoded if key.endswith(endings)):
        parts, decoded[key] = pack(key, packed.pop(key))
        packed |= parts
    store(path, decoded)
    expect_from_files(path, config)
    store(path, packed)
    with edited_config(path) as stored:
        stored["quantization_config"] = quantization


def write_directories(root: Path) -> None:
    for family in FAMILIES:
        write_plain(root / family, settings(family, {}), has_old_rope=family == "llama")
    write_plain(root / "llama_biased", settings("llama", BIASED_LLAMA))
    plain = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens"]
    mxfp4 = {"quant_method": "mxfp4", "modules_to_not_convert": [*plain, "lm_head"]}
    write_quantized(root / "gpt_oss_mxfp4", settings("gpt_oss", {}), mxfp4)
    fp8 = {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "fmt": "e4m3",
        "weight_block_size": [128, 128],
    }
    write_quantized(root / "qwen3_moe_fp8", settings("qwen3_moe", {}), fp8)
