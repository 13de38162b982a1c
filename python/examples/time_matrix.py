"""Times the CSR operators on your own matrix.

python time_matrix.py MATRIX.mtx|MATRIX.mtx.gz|MATRIX.npz
"""

import sys

import numpy as np
import scipy.io
import scipy.sparse
import wgsparse

WIDTH = 64

if len(sys.argv) != 2:
    sys.exit(__doc__)
path = sys.argv[1]
stored = (
    scipy.sparse.load_npz(path) if path.endswith(".npz") else scipy.io.mmread(path, spmatrix=False)
)
matrix = scipy.sparse.csr_array(stored, dtype=np.float32)
random = np.random.default_rng(0)
a, b = (random.standard_normal((side, WIDTH), np.float32) for side in matrix.shape)

print(f"{matrix.shape[0]} × {matrix.shape[1]} with {matrix.nnz} entries")
for name, dense in {"csr_spmm": [b], "csr_sddmm": [a, b], "csr_softmax": []}.items():
    timing = wgsparse.time(getattr(wgsparse, name), matrix, *dense, timing="cold")
    print(f"{name}: {timing.median_ms:.4f} ms on {timing.adapter}")
