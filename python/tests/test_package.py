"""What the wheel installs."""

import json
import runpy
import subprocess
import sysconfig
from importlib import metadata, resources
from pathlib import Path

import wgsparse
from support import CHECKOUT, run_python

COMMAND = Path(sysconfig.get_path("scripts")) / "wgsparse"


def test_numpy_is_all_that_it_needs():
    required = [line for line in metadata.requires("wgsparse") if "extra" not in line]
    assert [line.partition(">")[0] for line in required] == ["numpy"]
    program = """
        import sys, numpy as np, wgsparse
        from wgsparse import *
        print(linear(np.ones((1, 2), np.float32), np.ones((1, 2), np.float32)))
        print({"torch", "scipy", "ml_dtypes"} & set(sys.modules))
    """
    assert run_python(program) == "[[2.]]\nset()\n"


def test_the_stub_is_current():
    files = resources.files(wgsparse)
    assert files.joinpath("py.typed").is_file()
    written = runpy.run_path(str(CHECKOUT / "python" / "write_stub.py"))["stub"]()
    assert files.joinpath("_functions.pyi").read_text("utf-8") == written + "\n"


def test_the_command_is_installed(tmp_path):
    def run(*arguments):
        return subprocess.run([COMMAND, *arguments], capture_output=True, text=True, cwd=tmp_path)

    assert run("--version").stdout == f"wgsparse {wgsparse.__version__}\n"
    assert run("--no-such-flag").returncode == 64
    arguments = ["check", "sigma", "--steps", "50", "--json", "results.json"]
    assert run(*arguments).returncode == 0
    assert json.loads((tmp_path / "results.json").read_text())["command"] == [
        "wgsparse",
        *arguments,
    ]
