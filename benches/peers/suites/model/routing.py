"""How widely llama.cpp routes a model's tokens, as facts of the rows."""

import json
import statistics
import subprocess
import sys
from pathlib import Path

import libggml
from messages import note
from suites.model.run import Run

FACT = "distinct experts a layer"
COUNTER = Path(__file__).with_name("count_experts.py")


def facts(model: str, runs: list[Run], experts: int, seed: int) -> dict[Run, dict[str, str]]:
    """Counts in another process: llama.cpp aborts on failure, and the timings must survive."""
    request = {"libraries": str(libggml.directory()), "model": model, "runs": runs, "seed": seed}
    done = subprocess.run(
        [sys.executable, COUNTER, json.dumps(request)],
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        note(f"counting experts ended with {done.returncode}: {done.stderr[-400:].strip()}")
    found = {run: {FACT: "not counted"} for run in runs}
    for line in done.stdout.splitlines():
        run, counts = json.loads(line)
        if counts:
            found[Run(*run)] = {FACT: f"{statistics.fmean(counts):.1f} of {experts}"}
    return found
