import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import ml_dtypes
import numpy as np

CHECKOUT = Path(__file__).parents[2]
DATA = CHECKOUT / "tests" / "data"
_random = np.random.default_rng(0)


def normal(*shape):
    return _random.standard_normal(shape, np.float32)


def in_f64(array):
    return array.detach().double().numpy() if hasattr(array, "detach") else np.asarray(array, float)


def assert_close(result, truth, bound=5e-5):
    result, truth = in_f64(result), in_f64(truth)
    assert result.shape == truth.shape
    assert np.linalg.norm(result - truth) <= bound * np.linalg.norm(truth)


def read_safetensors(path):
    contents = path.read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    types = {"F32": "f4", "F64": "f8", "BF16": ml_dtypes.bfloat16, "I32": "i4", "I64": "i8"}
    return {
        name: np.frombuffer(contents[start:][slice(*e["data_offsets"])], types[e["dtype"]]).reshape(
            e["shape"]
        )
        for name, e in json.loads(contents[8:start]).items()
        if name != "__metadata__"
    }


def run_python(program, *arguments, **environment):
    """Runs a program in a process of its own, and gives what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(program), *map(str, arguments)]
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    assert "panicked" not in done.stderr
    return done.stdout
