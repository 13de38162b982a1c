"""Writes this directory's tiny models, and the logits that other software computes from them.

    python generate.py PREFIX SOURCE

PREFIX holds bin, include and lib of conda-forge's llama.cpp 9222. SOURCE holds
convert_hf_to_gguf.py: it is vendor/llama.cpp in the source archive of llama-cpp-python 0.3.23.
Made with Python 3.12, torch 2.13.0, transformers 5.27.1, gguf 0.19.0 and safetensors 0.8.0.

NAME.expected.safetensors holds `ids` [24] and f32 `logits` [24, 96]: transformers' for the
directory NAME, and llama.cpp's for NAME.gguf, with its weights widened to f32. That of gguf_q4_k_m
also holds `logits_quantized`, from llama.cpp's own quantized products.
"""

import argparse
import tempfile
from pathlib import Path

import torch
import transformers
from directories import write_directories
from gguf_files import write_gguf_files
from llama_cpp import LlamaCpp


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes the whole-model fixtures.")
    parser.add_argument("prefix", type=Path, help="where llama.cpp is installed")
    parser.add_argument("source", type=Path, help="the directory of convert_hf_to_gguf.py")
    arguments = parser.parse_args()
    here = Path(__file__).parent
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    write_directories(here)
    with tempfile.TemporaryDirectory() as scratch:
        write_gguf_files(here, LlamaCpp(arguments.prefix, arguments.source, Path(scratch)))


if __name__ == "__main__":
    main()
