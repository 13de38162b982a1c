"""llama.cpp's converter, quantizer and CPU back end."""

import importlib
import subprocess
import sys
from pathlib import Path

import gguf
import torch


def run(*command: object) -> bytes:
    done = subprocess.run([str(word) for word in command], capture_output=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stderr.decode()[-2000:]}")
    return done.stdout


class LlamaCpp:
    def __init__(self, prefix: Path, source: Path, scratch: Path) -> None:
        self.prefix, self.scratch = prefix, scratch
        sys.path.append(str(source))
        self.converter = importlib.import_module("convert_hf_to_gguf")
        program, lib = Path(__file__).with_name("logits.c"), prefix / "lib"
        linking = (lib / "libllama.so.0", f"-Wl,-rpath,{lib}")
        run("cc", f"-I{prefix}/include", program, *linking, "-o", scratch / "logits")

    def convert(self, directory: Path, path: Path) -> None:
        """Writes `directory` in bf16, without a vocabulary."""
        base = self.converter.ModelBase
        architecture = base.load_hparams(directory, False)["architectures"][0]
        model = base.from_model_architecture(architecture)(
            directory, gguf.LlamaFileType.MOSTLY_BF16, path, eager=True, model_name=path.stem
        )

        def set_no_vocabulary() -> None:
            model.gguf_writer.add_tokenizer_model("none")
            model.gguf_writer.add_vocab_size(model.hparams["vocab_size"])

        model.set_vocab = set_no_vocabulary
        model.write()

    def quantize(self, source: Path, path: Path, kind: str) -> None:
        run(self.prefix / "bin/llama-quantize", "--allow-requantize", source, path, kind, 1)

    def widen(self, path: Path) -> Path:
        """The same values in f32. With other weights, ggml rounds the activations too."""
        wide = self.scratch / "wide.gguf"
        self.quantize(path, wide, "F32")
        for narrow in gguf.GGUFReader(path).tensors:
            (twin,) = (t for t in gguf.GGUFReader(wide).tensors if t.name == narrow.name)
            assert twin.tensor_type == gguf.GGMLQuantizationType.F32
            assert (twin.data == gguf.dequantize(narrow.data, narrow.tensor_type)).all()
        return wide

    def logits(self, path: Path, ids: torch.Tensor) -> torch.Tensor:
        raw = run(self.scratch / "logits", path, *ids.tolist())
        return torch.frombuffer(bytearray(raw), dtype=torch.float32).reshape(len(ids), -1)
