"""Times the peers on wgsparse's workloads: `python3 benches/peers [SUITE…] --json FILE`."""

import importlib.util
import os
import sys

if importlib.util.find_spec("torch") is None:
    sys.exit("error: the peers need PyTorch 2.11 or later, built for CUDA")

# The workers in compiling.py are parallel already; Inductor's own pool would only add start-up.
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
# Attaching the profiler anew for each case is slow, and can crash once CUDA graphs have run.
os.environ.setdefault("TEARDOWN_CUPTI", "0")

from cli import main

sys.exit(main())
