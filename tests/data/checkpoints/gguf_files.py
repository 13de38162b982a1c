"""GGUF files with llama.cpp's names and keys, quantized by libggml and written by `gguf`."""

import ctypes
from pathlib import Path

import gguf
import numpy as np
import torch
from safetensors.torch import save_file
from truth import LAYER, moe_block, normal, random_model, write_expected

Type = gguf.GGMLQuantizationType
BLOCK_TYPES: tuple[str, ...] = (
    "q4_0",
    "q4_1",
    "q5_0",
    "q5_1",
    "q8_0",
    "q4_k",
    "q5_k",
    "q6_k",
    "mxfp4",
)
BLOCK_TYPES += ("q2_k", "q3_k", "iq4_nl", "iq4_xs")
PARTS = ("gate", "up", "down")


class Quantizer:
    """libggml's encoder; `gguf` has none for the K types."""

    def __init__(self, libdir: Path) -> None:
        self.chunk = ctypes.CDLL(str(libdir / "libggml-base.so.0")).ggml_quantize_chunk
        pointer, count = ctypes.c_void_p, ctypes.c_int64
        self.chunk.argtypes = [ctypes.c_int, pointer, pointer, count, count, count, pointer]
        self.chunk.restype = ctypes.c_size_t

    def add(self, writer: gguf.GGUFWriter, name: str, values: torch.Tensor, kind: str) -> None:
        """Stores `values` as `kind`, and replaces them by what `gguf` decodes."""
        code = Type[kind.upper()]
        source = values.contiguous().numpy()
        data = np.empty(gguf.quant_shape_to_byte_shape(source.shape, code), np.uint8)
        cols = source.shape[-1]
        self.chunk(code, source.ctypes.data, data.ctypes.data, 0, source.size // cols, cols, None)
        writer.add_tensor(name, data, raw_dtype=code)
        values.copy_(torch.tensor(gguf.dequantize(data, code)))


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LayerFile:
    """One MoE layer on its way into a file. The model ends up with the decoded weights."""

    def __init__(
        self, path: Path, arch: str, model: torch.nn.Module, quantizer: Quantizer, split: int = 0
    ) -> None:
        self.path, self.model, self.quantizer = path, model, quantizer
        self.block = moe_block(model)
        self.writer = gguf.GGUFWriter(path, arch, split_max_tensors=split)
        experts, hidden, self.width = self.block.experts.down_proj.shape
        if arch == "gpt-oss":
            hidden, self.width = self.width, hidden
        self.writer.add_block_count(model.config.num_hidden_layers)
        self.writer.add_embedding_length(hidden)
        self.writer.add_feed_forward_length(model.config.intermediate_size)
        self.writer.add_expert_feed_forward_length(self.width)
        self.writer.add_expert_count(experts)
        self.writer.add_expert_used_count(model.config.num_experts_per_tok)
        router = self.block.router if arch == "gpt-oss" else self.block.gate
        self.add("ffn_gate_inp.weight", router.weight)

    def add(self, name: str, values: torch.Tensor, kind: str = "f32", layer: int = LAYER) -> None:
        self.quantizer.add(self.writer, f"blk.{layer}.{name}", values.detach(), kind)

    def add_experts(self, *kinds: str) -> None:
        experts = self.block.experts
        weights = (*experts.gate_up_proj.detach().chunk(2, dim=1), experts.down_proj)
        for part, values, kind in zip(PARTS, weights, kinds, strict=True):
            self.add(f"ffn_{part}_exps.weight", values, kind)

    def add_shared(self, mlp: torch.nn.Module, *kinds: str) -> None:
        for part, kind in zip(PARTS, kinds, strict=True):
            self.add(f"ffn_{part}_shexp.weight", getattr(mlp, f"{part}_proj").weight, kind)

    def close(self) -> None:
        finish(self.writer)
        write_expected(self.path.parent, self.path.stem, self.model)


def write_qwen3moe(path: Path, quantizer: Quantizer) -> None:
    sizes = {"hidden_size": 256, "moe_intermediate_size": 256}
    model = random_model(path.stem, "qwen3_moe", **sizes, num_experts=3, num_experts_per_tok=2)
    file = LayerFile(path, "qwen3moe", model, quantizer)
    file.add_experts("q4_k", "q4_k", "q6_k")
    file.close()


def write_deepseek2(path: Path, quantizer: Quantizer) -> None:
    model = random_model(path.stem, "deepseek_v3", hidden_size=64, moe_intermediate_size=32)
    # The split falls between the experts' tensors.
    file = LayerFile(path, "deepseek2", model, quantizer, split=6)
    config, writer = model.config, file.writer
    writer.add_leading_dense_block_count(config.first_k_dense_replace)
    writer.add_expert_shared_count(config.n_shared_experts)
    writer.add_expert_group_count(config.n_group)
    writer.add_expert_group_used_count(config.topk_group)
    writer.add_expert_weights_scale(config.routed_scaling_factor)
    writer.add_expert_weights_norm(config.norm_topk_prob)
    writer.add_expert_gating_func(gguf.ExpertGatingFuncType.SIGMOID)
    for part in PARTS:
        dense = getattr(model.model.layers[0].mlp, f"{part}_proj")
        file.add(f"ffn_{part}.weight", dense.weight, "q8_0", layer=0)
    file.add("exp_probs_b.bias", file.block.gate.e_score_correction_bias)
    file.add_experts("q4_0", "q4_1", "q5_0")
    file.add_shared(file.block.shared_experts, "q5_1", "q8_0", "mxfp4")
    file.close()


def write_gpt_oss(path: Path, quantizer: Quantizer) -> None:
    model = random_model(path.stem, "gpt_oss", hidden_size=64, intermediate_size=64)
    file = LayerFile(path, "gpt-oss", model, quantizer)
    file.add("ffn_gate_inp.bias", file.block.router.bias)
    experts = file.block.experts
    both, bias = experts.gate_up_proj.detach().mT, experts.gate_up_proj_bias.detach()
    weights = (both[:, 0::2], both[:, 1::2], experts.down_proj.mT)
    biases = (bias[:, 0::2], bias[:, 1::2], experts.down_proj_bias)
    for part, values, offsets in zip(PARTS, weights, biases, strict=True):
        file.add(f"ffn_{part}_exps.weight", values, "mxfp4")
        file.add(f"ffn_{part}_exps.bias", offsets)
    file.close()


def write_qwen2moe(path: Path, quantizer: Quantizer) -> None:
    model = random_model(path.stem, "qwen2_moe")
    file = LayerFile(path, "qwen2moe", model, quantizer)
    file.writer.add_expert_shared_feed_forward_length(model.config.shared_expert_intermediate_size)
    file.add_experts("f16", "f16", "bf16")
    file.add_shared(file.block.shared_expert, "bf16", "f16", "f16")
    # llama.cpp keeps this one as a vector.
    file.add("ffn_gate_inp_shexp.weight", file.block.shared_expert_gate.weight[0])
    file.close()


def write_fused(path: Path, quantizer: Quantizer) -> None:
    sizes = {"hidden_size": 96, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 32}
    file = LayerFile(path, "qwen3next", random_model(path.stem, "qwen3_next", **sizes), quantizer)
    file.writer.add_expert_shared_feed_forward_length(sizes["shared_expert_intermediate_size"])
    file.add("ffn_gate_up_exps.weight", file.block.experts.gate_up_proj, "q8_0")
    file.add("ffn_down_exps.weight", file.block.experts.down_proj, "q5_1")
    file.add_shared(file.block.shared_expert, "q8_0", "q8_0", "q8_0")
    file.add("ffn_gate_inp_shexp.weight", file.block.shared_expert_gate.weight[0])
    file.close()


def write_qwen35moe(path: Path, quantizer: Quantizer) -> None:
    sizes = {"hidden_size": 256, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 32}
    model = random_model(path.stem, "qwen3_5_moe_text", **sizes, num_experts=4)
    file = LayerFile(path, "qwen35moe", model, quantizer)
    file.writer.add_expert_shared_feed_forward_length(sizes["shared_expert_intermediate_size"])
    file.add_experts("q2_k", "q3_k", "iq4_nl")
    file.add_shared(file.block.shared_expert, "iq4_xs", "iq4_xs", "iq4_nl")
    file.add("ffn_gate_inp_shexp.weight", file.block.shared_expert_gate.weight[0])
    file.close()


def write_layers(root: Path, quantizer: Quantizer) -> None:
    write_qwen3moe(root / "qwen3moe_q4_k_m.gguf", quantizer)
    write_deepseek2(root / "deepseek2.gguf", quantizer)
    write_gpt_oss(root / "gpt_oss_gguf.gguf", quantizer)
    write_qwen35moe(root / "qwen35moe.gguf", quantizer)
    write_qwen2moe(root / "qwen2moe.gguf", quantizer)
    write_fused(root / "qwen3next_fused.gguf", quantizer)


def random_blocks(code: Type) -> np.ndarray:
    """Two rows of 512 weights, whose bytes are random but decode to finite values."""
    generator, (elements, size) = np.random.default_rng(code), gguf.GGML_QUANT_SIZES[code]
    blocks = generator.integers(256, size=(4096 // elements, size), dtype=np.uint8)
    with np.errstate(all="ignore"):
        is_finite = np.isfinite(gguf.dequantize(blocks, code)).all(axis=1)
    return blocks[is_finite][: 1024 // elements].reshape(2, -1)


def write_blocks(root: Path, quantizer: Quantizer) -> None:
    torch.manual_seed(0)
    writer = gguf.GGUFWriter(root / "blocks.gguf", "llama")
    decoded = {}
    for kind in BLOCK_TYPES:
        # Rows of 1e-3 make the K types' f16 scales subnormal; runs of 32 vary their sub-scales.
        rows = torch.logspace(-3, 2, 6).reshape(2, 3, 1, 1)
        runs = 2 ** (-3 * torch.rand(2, 3, 16, 1))
        values = (normal(2, 3, 16, 32) + normal(2, 3, 16, 1, scale=0.5)) * rows * runs
        decoded[kind] = values.reshape(2, 3, 512)
        quantizer.add(writer, kind, decoded[kind], kind)
        code = Type[kind.upper()]
        writer.add_tensor(f"{kind}.random", random_blocks(code), raw_dtype=code)
        decoded[f"{kind}.random"] = torch.tensor(gguf.dequantize(random_blocks(code), code))
    finish(writer)
    save_file(decoded, root / "blocks.expected.safetensors")
