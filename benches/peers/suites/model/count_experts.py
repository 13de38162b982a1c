"""A program for routing.py: feeds libllama random tokens as llama-bench does, and sees its choices.

For each run it prints a line of JSON: the run, and the number of distinct experts in each layer.
The structures are those of llama.cpp 9222.
"""

import ctypes
import json
import random
import sys
from collections import defaultdict
from ctypes import POINTER, c_bool, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

BATCH = 512
FLASH_ATTENTION = 1
# Room for the fields that keep their defaults.
Rest = c_int64 * 32


class Tensor(ctypes.Structure):
    _fields_ = (("type", c_int32), ("buffer", c_void_p), ("ne", c_int64 * 4), ("nb", c_size_t * 4))


Observer = ctypes.CFUNCTYPE(c_bool, POINTER(Tensor), c_bool, c_void_p)


class ModelParams(ctypes.Structure):
    _fields_ = (("rest", Rest),)


class ContextParams(ctypes.Structure):
    _fields_ = (
        ("n_ctx", c_int32),
        ("n_batch", c_int32),
        ("n_ubatch", c_int32),
        ("n_seq_max_to_attention_type", c_int32 * 8),
        ("flash_attn_type", c_int32),
        ("rope_freq_base_to_defrag_thold", c_int32 * 8),
        ("cb_eval", Observer),
        ("rest", Rest),
    )


class Batch(ctypes.Structure):
    _fields_ = (("n_tokens", c_int32), ("token", POINTER(c_int32)), ("optional", c_void_p * 5))


class Llama:
    def __init__(self, libraries: Path, path: str, capacity: int) -> None:
        self.library = ctypes.CDLL(str(libraries / "libllama.so.0"))
        # By layer, the experts of each token. None while the cache is being filled.
        self.choices: dict[bytes, list[list[int]]] | None = None
        self.call("ggml_backend_load_all_from_path", bytes(libraries))
        self.call("llama_backend_init")
        loading = self.call("llama_model_default_params", result=ModelParams)
        model = self.handle("llama_model_load_from_file", bytes(Path(path)), loading)
        vocabulary = self.handle("llama_model_get_vocab", model)
        self.vocabulary_size = self.call("llama_vocab_n_tokens", vocabulary, result=c_int32)
        self.params = self.call("llama_context_default_params", result=ContextParams)
        self.params.n_ctx, self.params.n_batch, self.params.n_ubatch = capacity, BATCH, BATCH
        self.params.flash_attn_type, self.params.cb_eval = FLASH_ATTENTION, Observer(self.observe)
        self.context = self.handle("llama_init_from_model", model, self.params)

    def call(self, name: str, *args: object, result: Any = None) -> Any:  # noqa: ANN401
        function = getattr(self.library, name)
        function.restype = result
        return function(*args)

    def handle(self, name: str, *args: object) -> c_void_p:
        if not (address := self.call(name, *args, result=c_void_p)):
            sys.exit(f"{name} failed")
        return c_void_p(address)

    def observe(self, tensor: "ctypes._Pointer[Tensor]", is_asking: bool, _: int) -> bool:
        """ggml asks of each node whether it is wanted, and calls again once it is computed."""
        if self.choices is None:
            return False
        name: bytes = self.call("ggml_get_name", tensor, result=c_char_p)
        if is_asking:
            return name.startswith(b"ffn_moe_topk-") and b" " not in name
        # It is a view of the first columns of a ranking of all experts.
        (chosen, tokens), stride = tensor[0].ne[:2], tensor[0].nb[1] // 4
        size = self.call("ggml_nbytes", tensor, result=c_size_t)
        data = (c_int32 * (size // 4))()
        self.call("ggml_backend_tensor_get", tensor, data, c_size_t(0), c_size_t(size))
        self.choices[name] += [data[row * stride : row * stride + chosen] for row in range(tokens)]
        return True

    def feed(self, tokens: int, step: int) -> None:
        for start in range(0, tokens, step):
            count = min(step, tokens - start)
            ids = (c_int32 * count)(*random.choices(range(self.vocabulary_size), k=count))
            if status := self.call("llama_decode", self.context, Batch(count, ids), result=c_int32):
                sys.exit(f"llama_decode failed with status {status}")

    def set_depth(self, depth: int) -> None:
        memory = self.handle("llama_get_memory", self.context)
        self.call("llama_memory_seq_rm", memory, 0, depth, -1)
        cached = self.call("llama_memory_seq_pos_max", memory, 0, result=c_int32) + 1
        self.choices = None
        self.feed(depth - cached, BATCH)

    def count(self, tokens: int, step: int) -> list[int]:
        self.choices = defaultdict(list)
        self.feed(tokens, step)
        # Of a batch, the last layer routes only the last token, and so is left out.
        return [len(set().union(*rows)) for rows in self.choices.values() if len(rows) == tokens]


def main() -> None:
    request = json.loads(sys.argv[1])
    random.seed(request["seed"])
    capacity = max(tokens + depth for _, tokens, depth in request["runs"])
    llama = Llama(Path(request["libraries"]), request["model"], capacity)
    # By rising depth, so that the cache is filled only once.
    for run in sorted(request["runs"], key=lambda run: run[2]):
        is_prefill, tokens, depth = run
        llama.set_depth(depth)
        print(json.dumps([run, llama.count(tokens, BATCH if is_prefill else 1)]), flush=True)


if __name__ == "__main__":
    main()
