"""Writes Qwen3-30B-A3B's shapes in Q4_K_M with generated weights: 18.6 GB, for the suite model."""

import argparse
import functools
import math
import sys
import zlib
from pathlib import Path

import numpy as np
import torch

import gguf_writer
import libggml
import vocabulary
from gguf_writer import Tensor, Value

LAYERS, HIDDEN, WIDTH, EXPERTS, VOCABULARY = 48, 2048, 768, 128, 151936
HEADS, KEY_HEADS, HEAD = 32, 4, 128
ARCHITECTURE = "qwen3moe"
SETTINGS: dict[str, Value] = {
    "context_length": 40960,
    "embedding_length": HIDDEN,
    "feed_forward_length": 6144,
    "attention.head_count": HEADS,
    "attention.head_count_kv": KEY_HEADS,
    "attention.key_length": HEAD,
    "attention.value_length": HEAD,
    "attention.layer_norm_rms_epsilon": 1e-6,
    "rope.freq_base": 1e6,
    "expert_count": EXPERTS,
    "expert_used_count": 8,
    "expert_feed_forward_length": WIDTH,
}
# A value of `enum llama_ftype`.
Q4_K_M = 15
BLOCK = 256
# Quantizing every weight would take minutes, so a tensor draws its blocks from a pool.
POOL_BLOCKS = 16384
# Attention adds much the same to every token. At full strength, that narrows their routing.
ATTENTION_GAIN = 0.25


def generator(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode()))


@functools.cache
def pool(kind: str, deviation: float) -> torch.Tensor:
    values = generator(f"{kind} {deviation}").normal(0, deviation, (POOL_BLOCKS, BLOCK))
    return libggml.quantize(torch.from_numpy(values), kind)[0]


def quantized(name: str, kind: str, *shape: int, gain: float = 1.0) -> Tensor:
    blocks, count = pool(kind, gain / math.sqrt(shape[-1])).numpy(), math.prod(shape) // BLOCK

    def make() -> memoryview:
        return memoryview(blocks.take(generator(name).integers(POOL_BLOCKS, size=count), axis=0))

    return Tensor(f"{name}.weight", libggml.FORMATS[kind], shape, count * blocks.shape[1], make)


def plain(name: str, values: np.ndarray) -> Tensor:
    data = values.astype("<f4").data
    return Tensor(f"{name}.weight", libggml.F32, values.shape, data.nbytes, lambda: data)


def layer(index: int, layers: int) -> list[Tensor]:
    # llama-quantize's rule for Q4_K_M.
    is_finer = not layers // 8 <= index < 7 * layers // 8 or (index - layers // 8) % 3 == 2
    mixed, prefix = "q6_k" if is_finer else "q4_k", f"blk.{index}"
    router = generator(prefix).normal(0, HIDDEN**-0.5, (EXPERTS, HIDDEN))
    return [
        plain(f"{prefix}.attn_norm", np.ones(HIDDEN)),
        quantized(f"{prefix}.attn_q", "q4_k", HEADS * HEAD, HIDDEN),
        quantized(f"{prefix}.attn_k", "q4_k", KEY_HEADS * HEAD, HIDDEN),
        quantized(f"{prefix}.attn_v", mixed, KEY_HEADS * HEAD, HIDDEN),
        plain(f"{prefix}.attn_q_norm", np.ones(HEAD)),
        plain(f"{prefix}.attn_k_norm", np.ones(HEAD)),
        quantized(f"{prefix}.attn_output", "q4_k", HIDDEN, HEADS * HEAD, gain=ATTENTION_GAIN),
        plain(f"{prefix}.ffn_norm", np.ones(HIDDEN)),
        plain(f"{prefix}.ffn_gate_inp", router),
        quantized(f"{prefix}.ffn_gate_exps", "q4_k", EXPERTS, WIDTH, HIDDEN),
        quantized(f"{prefix}.ffn_up_exps", "q4_k", EXPERTS, WIDTH, HIDDEN),
        quantized(f"{prefix}.ffn_down_exps", mixed, EXPERTS, HIDDEN, WIDTH),
    ]


def write(path: Path, layers: int) -> None:
    metadata: dict[str, Value] = {
        "general.architecture": ARCHITECTURE,
        "general.name": "Qwen3-30B-A3B's shapes with generated weights",
        "general.file_type": Q4_K_M,
        "general.quantization_version": 2,
        f"{ARCHITECTURE}.block_count": layers,
    }
    metadata |= {f"{ARCHITECTURE}.{key}": value for key, value in SETTINGS.items()}
    tensors = [
        quantized("token_embd", "q4_k", VOCABULARY, HIDDEN, gain=math.sqrt(HIDDEN)),
        *(tensor for index in range(layers) for tensor in layer(index, layers)),
        plain("output_norm", np.ones(HIDDEN)),
        quantized("output", "q6_k", VOCABULARY, HIDDEN),
    ]
    gguf_writer.write(path, metadata | vocabulary.metadata(VOCABULARY), tensors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("file", type=Path, metavar="FILE", help="the GGUF file to write")
    parser.add_argument("--ggml", type=Path, required=True, metavar="DIR", help=libggml.SOURCE)
    parser.add_argument("--layers", type=int, default=LAYERS, metavar="N", help="default: 48")
    args = parser.parse_args()
    if args.layers < 1:
        parser.error("--layers must be at least 1")
    if args.file.exists() and not args.file.is_file():
        parser.error(f"{args.file} is not a regular file")
    try:
        libggml.use_directory(args.ggml)
        write(args.file, args.layers)
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
