"""Hugging Face directories, saved by transformers."""

import json
import shutil
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors
from truth import FAMILIES, random_model, write_expected

Tensors = dict[str, torch.Tensor]
BLOCK = 128
FP8_MAX = 448


def save(path: Path, model: torch.nn.Module, **options: object) -> None:
    shutil.rmtree(path, ignore_errors=True)
    # Only parameters: e_score_correction_bias is a buffer, and is published in f32.
    for parameter in model.parameters():
        parameter.data = parameter.data.bfloat16()
    model.save_pretrained(path, **options)
    (path / "generation_config.json").unlink()


def expect_from_files(path: Path) -> None:
    """Takes the truth from what transformers reads back, not from what it was given."""
    model, info = AutoModelForCausalLM.from_pretrained(
        path, dtype=torch.float32, output_loading_info=True
    )
    if any(info.values()):
        raise RuntimeError(f"{path.name} does not load cleanly: {info}")
    write_expected(path.parent, path.name, model)


def store(path: Path, tensors: Tensors) -> None:
    save_file(tensors, path / "model.safetensors", metadata={"format": "pt"})


def store_quantized(path: Path, tensors: Tensors, quantization: dict[str, object]) -> None:
    store(path, tensors)
    config = json.loads((path / "config.json").read_text())
    config["quantization_config"] = quantization
    (path / "config.json").write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")


def write_mxfp4(path: Path) -> None:
    save(
        path,
        random_model(
            path.name, "gpt_oss", hidden_size=64, intermediate_size=96, num_local_experts=6
        ),
    )
    decoded = load_file(path / "model.safetensors")
    packed = dict(decoded)
    for key in [key for key in decoded if key.endswith(("gate_up_proj", "down_proj"))]:
        experts, inner, rows = packed.pop(key).shape
        blocks = torch.randint(256, (experts, rows, inner // 32, 16), dtype=torch.uint8)
        least = 123 if key.endswith("gate_up_proj") else 121
        scales = torch.randint(least, least + 3, blocks.shape[:-1], dtype=torch.uint8)
        packed |= {f"{key}_blocks": blocks, f"{key}_scales": scales}
        decoded[key] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    store(path, decoded)
    expect_from_files(path)
    plain = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens"]
    quantization = {"modules_to_not_convert": [*plain, "lm_head"], "quant_method": "mxfp4"}
    store_quantized(path, packed, dict(quantization))


def write_fp8(path: Path) -> None:
    sizes = {"hidden_size": 160, "moe_intermediate_size": 136, "n_shared_experts": 1}
    routing = {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "num_experts_per_tok": 2}
    save(path, random_model(path.name, "deepseek_v3", **sizes, **routing))
    decoded = load_file(path / "model.safetensors")
    packed = dict(decoded)
    for key in [key for key in decoded if "_proj" in key]:
        rows, cols = decoded[key].shape
        grid = (-(-rows // BLOCK), -(-cols // BLOCK))
        codes = torch.randn(grid[0] * BLOCK, grid[1] * BLOCK) * 128
        codes = codes.clamp(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn)
        scales = 2 ** (2 * torch.rand(grid) - 1) / (128 * cols**0.5)
        packed |= {key: codes[:rows, :cols].contiguous(), f"{key}_scale_inv": scales}
        # transformers infers the block size from the shapes, so it is given whole blocks.
        whole = Fp8Dequantize(None)._dequantize_one(codes, scales, torch.float32)
        decoded[key] = whole[:rows, :cols].contiguous()
    store(path, decoded)
    expect_from_files(path)
    quantization = {
        "activation_scheme": "dynamic",
        "fmt": "e4m3",
        "quant_method": "fp8",
        "weight_block_size": [BLOCK, BLOCK],
    }
    store_quantized(path, packed, dict(quantization))


def write_with_vision(path: Path) -> None:
    """Qwen3.5 as it is published: a language model beside a vision model."""
    text = random_model(path.name, "qwen3_5_moe_text")
    sizes = {"hidden_size": 4, "intermediate_size": 4, "out_hidden_size": text.config.hidden_size}
    vision = sizes | {"depth": 1, "num_heads": 1, "patch_size": 1, "num_position_embeddings": 4}
    config = AutoConfig.for_model(
        "qwen3_5_moe", text_config=text.config.to_dict(), vision_config=vision
    )
    whole = AutoModelForImageTextToText.from_config(config, dtype=torch.float32)
    whole.model.language_model.load_state_dict(text.model.state_dict())
    save(path, whole)
    write_expected(path.parent, path.name, text)


def write_directories(root: Path) -> None:
    def plain(name: str, family: str, changes: dict[str, int], **options: object) -> None:
        save(root / name, random_model(name, family, **changes), **options)
        expect_from_files(root / name)

    for family in sorted(FAMILIES.keys() - {"qwen3_moe", "gpt_oss"}):
        plain(family, family, {})
    plain("qwen3_moe", "qwen3_moe", {}, max_shard_size="30KB")
    plain("qwen3_moe_fused", "qwen3_moe", {"decoder_sparse_step": 2}, save_original_format=False)
    # With D = I, as published, the shapes do not show that the weights are transposed.
    plain("gpt_oss", "gpt_oss", {"hidden_size": 32, "intermediate_size": 32})
    plain("gpt_oss_oblong", "gpt_oss", {})
    write_with_vision(root / "qwen3_5_moe")
    write_mxfp4(root / "gpt_oss_mxfp4")
    write_fp8(root / "deepseek_v3_fp8")
