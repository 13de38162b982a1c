#!/usr/bin/env bash
# scripts/test-python.sh [PYTEST_ARGUMENT…]
#
# Builds the wheel as pip does and installs it in a fresh environment. It then checks the package's types, and runs
# its tests and examples on lavapipe, outside the checkout.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source scripts/setup.sh

require_rust
# torch.compile writes C++.
require g++ g++
apt_install libvulkan1 || true
install_conda_lavapipe || fail "lavapipe 26 could not be set up"
install_pytorch || fail "PyTorch could not be installed"
VK_DRIVER_FILES=$(conda_lavapipe)
export VK_DRIVER_FILES VK_ICD_FILENAMES=$VK_DRIVER_FILES __EGL_VENDOR_LIBRARY_FILENAMES=/nonexistent.json

checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python=$scratch/environment/bin/python

note "[${SECONDS} s] building the wheel"
# An optimised build takes longer than these tests do without one.
MATURIN_PEP517_ARGS='--profile dev' "$pytorch_prefix/bin/python" -m pip wheel --quiet --no-deps --wheel-dir "$scratch" .
"$pytorch_prefix/bin/python" -m venv --system-site-packages --without-pip "$scratch/environment"
"$python" -m pip install --quiet --no-index "$scratch"/wgsparse-*-abi3-*.whl

note "[${SECONDS} s] checking its types"
"$python" -m mypy --python-version 3.12 --cache-dir .mypy_cache/package \
    python/wgsparse python/examples python/write_stub.py benches/python_calls.py

note "[${SECONDS} s] testing it"
cd "$scratch"
"$python" -m pytest --quiet -p no:cacheprovider "$checkout/python/tests" "$@"
"$python" "$checkout/python/examples/train_ffn.py"
"$python" "$checkout/python/examples/time_matrix.py" "$checkout/tests/data/matrices/real.mtx.gz"
"$python" "$checkout/benches/python_calls.py" --megabytes 1 --tokens 16 --rounds 1 --calls 2
note "[${SECONDS} s] the Python package has passed"
