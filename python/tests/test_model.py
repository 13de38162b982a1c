"""Whole models."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import wgsparse
from support import DATA, assert_close, read_safetensors, run_python

PROMPT = "Once upon a time"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A small Llama without an end token, whose embedding is as large as a small tokenizer's."""
    path, llama = tmp_path_factory.mktemp("tiny"), DATA / "models" / "llama"
    tensors = read_safetensors(llama / "model.safetensors")
    tensors["model.embed_tokens.weight"] = np.random.default_rng(0).standard_normal((400, 64)) / 8
    header, contents = {}, b""
    for name, array in tensors.items():
        offsets = [len(contents), len(contents := contents + array.astype("f4").tobytes())]
        header[name] = {"dtype": "F32", "shape": array.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    (path / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + contents)
    config = json.loads((llama / "config.json").read_text())
    changes = {"vocab_size": 400, "eos_token_id": 397, "max_position_embeddings": 2**20}
    (path / "config.json").write_text(json.dumps(config | changes))
    for name in "tokenizer.json", "tokenizer_config.json":
        shutil.copy(DATA / "text" / "smollm" / name, path)
    return path


@pytest.fixture(scope="module")
def model(tiny):
    return wgsparse.Model(tiny, dtype="f32", context=128)


def test_logits_are_those_of_transformers():
    truth = read_safetensors(DATA / "models" / "llama.expected.safetensors")
    model = wgsparse.Model(DATA / "models" / "llama", dtype=np.float32, context=128)
    for ids in truth["ids"], truth["ids"].tolist(), torch.tensor(truth["ids"]):
        logits = model.logits(ids)
        assert isinstance(logits, torch.Tensor) == isinstance(ids, torch.Tensor)
        assert_close(logits, truth["logits"], 1e-5)
    with pytest.raises(ValueError, match=r"tokenizer\.json"):
        model.generate(PROMPT)


@pytest.mark.parametrize("options", [{}, {"seed": 3, "temperature": 2}])
def test_the_text_is_the_commands(tiny, model, options):
    options = options | {"max_tokens": 24, "prompt": PROMPT}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    command = ["wgsparse", "generate", "--model", tiny, "--dtype=f32", "--context=128", *flags]
    printed = subprocess.run(
        [sys.executable, "-m", *command], capture_output=True, check=True
    ).stdout
    pieces = list(model.generate(**options))
    assert len(pieces) > 8
    assert "".join(pieces).strip() == printed.decode().strip()


def test_the_text_does_not_depend_on_earlier_calls(tiny):
    model = wgsparse.Model(tiny, dtype="bf16", context=512)
    # In this case, the rounding of a prompt that is taken from the cache would change a token.
    options = {"top_p": 0.9, "seed": 1, "max_tokens": 200}
    texts = {"".join(model.generate(PROMPT * 3, **options)) for _ in range(2)}
    assert len(texts) == 1


def test_a_chat_is_a_text_or_messages(model):
    def text(prompt, **options):
        return "".join(model.generate(prompt, max_tokens=8, seed=1, **options))

    assert text(PROMPT, chat=True) == text([{"role": "user", "content": PROMPT}]) != text(PROMPT)


def test_generations_may_take_turns(model):
    def start(seed):
        return model.generate(f"{PROMPT} {seed}", seed=seed, max_tokens=12)

    alone = ["".join(start(seed)) for seed in range(3)]
    paused = start(0)
    first = next(paused)
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda seed: "".join(start(seed)), range(3))) == alone
    assert first + "".join(paused) == alone[0]


def test_a_full_context_ends_the_text_with_a_warning(model):
    with pytest.warns(UserWarning, match="context is full"):
        assert "".join(model.generate(PROMPT))


def test_ctrl_c_stops_a_long_generation(tiny):
    program = """
        import os, signal, sys, threading, wgsparse
        # A job in the background inherits an ignored SIGINT.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        model = wgsparse.Model(sys.argv[1], dtype="f32", context=200_000)
        pieces = model.generate("Once upon a time")
        next(pieces)
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            "".join(pieces)
        except KeyboardInterrupt:
            print("stopped", model.logits([1, 2]).shape)
    """
    assert run_python(program, tiny) == "stopped (2, 400)\n"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.logits([1, 400]), "entry 1 is 400"),
        (lambda model: model.logits([-1]), r"`ids\[0\]` must be from 0"),
        (lambda model: model.logits([[1]]), r"the shape \[T\]"),
        (lambda model: model.logits([1] * 129), "the context holds 128"),
        (lambda model: model.generate(PROMPT * 100), "the context holds 128"),
        (lambda model: model.generate(PROMPT, top_p=2), "top-p must be"),
        (lambda model: model.generate(PROMPT, max_tokens=-1), "`max_tokens` must be"),
        (lambda model: model.generate([1, 2]), "expected a text, or messages"),
        (lambda _: wgsparse.Model("./absent"), "absent"),
    ],
)
def test_bad_input_is_named(model, call, message):
    with pytest.raises(ValueError, match=message):
        call(model)
