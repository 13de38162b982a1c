"""Writes this directory's checkpoints, and what other software computes from them.

    python generate.py LIBDIR

LIBDIR holds libggml-base.so.0, from conda-forge's llama.cpp 9222. Made with Python 3.12,
torch 2.13.0, transformers 5.27.1, gguf 0.19.0, safetensors 0.8.0 and NumPy 2.5.4.

NAME.expected.safetensors belongs to layer 1 of the directory NAME or of NAME*.gguf. It holds
`x` [12, D], transformers' f32 result `y`, and the chosen `indices` [12, k] in ascending order.
blocks.expected.safetensors holds the tensors of blocks.gguf as `gguf` decodes them: for each type,
weights that libggml quantized, and random bytes.
"""

import argparse
from pathlib import Path

import torch
from directories import write_directories
from gguf_files import Quantizer, write_blocks, write_layers


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes the checkpoint fixtures.")
    parser.add_argument("libdir", type=Path, help="the directory of libggml-base.so.0")
    quantizer = Quantizer(parser.parse_args().libdir)
    here = Path(__file__).parent
    torch.set_grad_enabled(False)
    write_directories(here)
    write_layers(here, quantizer)
    write_blocks(here, quantizer)


if __name__ == "__main__":
    main()
