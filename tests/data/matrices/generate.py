"""Writes this directory's matrices with SciPy, and what SciPy itself reads from each."""

import gzip
import io
import tarfile
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file
from scipy import sparse
from scipy.io import mmread, mmwrite

HERE = Path(__file__).parent
# Oblong, with an empty row and an empty last column.
DENSE = np.array(
    [[0, 1.5, 0, -2, 0, 0], [0, 0, 0, 0, 0, 0], [3, 0, 0.25, 0, 4, 0], [0, -5, 0, 6, 0.5, 0]]
)
LOWER = np.array([[0, 0, 0], [2, 0, 0], [-3, 4, 0]])


def archives() -> dict[str, Any]:
    csr = sparse.csr_array(DENSE)
    wide = csr.astype("float32")
    wide.indptr, wide.indices = wide.indptr.astype("int64"), wide.indices.astype("int64")
    # Unsorted, with two entries at one place and a stored zero.
    data, indices, indptr = [1.0, 2, 3, 0, 5], [3, 0, 3, 2, 1], [0, 3, 3, 4, 5]
    return {
        "csr": csr,
        "csc": csr.tocsc(),
        "coo": csr.tocsc().tocoo(),
        "bsr": csr.tobsr((2, 3)),
        "csr_matrix": sparse.csr_matrix(DENSE),
        "csr_wide": wide,
        "csc_integer": sparse.csc_array((4 * DENSE).astype("int8")),
        "coo_bool": sparse.coo_array(DENSE != 0),
        "csr_repeats": sparse.csr_array((data, indices, indptr), shape=(4, 6)),
        "csc_repeats": sparse.csc_array((data, indices, indptr), shape=(6, 4)),
        "coo_repeats": sparse.coo_array((data, ([3, 0, 3, 2, 0], indices)), shape=(4, 6)),
        "csc_square": sparse.csc_array(np.array([[1, 2], [0, 3]], "float32")),
        "csr_empty": sparse.csr_array((4, 6)),
    }


def write_texts() -> None:
    symmetric = LOWER + LOWER.T + np.diag([7, 0, 8])
    for name, dense, field, symmetry in [
        ("real", DENSE, "real", "general"),
        ("integer", (4 * DENSE).astype(int), "integer", "general"),
        ("pattern", DENSE, "pattern", "general"),
        ("real_symmetric", symmetric / 4, "real", "symmetric"),
        ("integer_symmetric", symmetric, "integer", "symmetric"),
        ("pattern_symmetric", symmetric, "pattern", "symmetric"),
        ("real_skew", (LOWER - LOWER.T) / 4, "real", "skew-symmetric"),
        ("integer_skew", LOWER - LOWER.T, "integer", "skew-symmetric"),
    ]:
        mmwrite(HERE / f"{name}.mtx", sparse.coo_array(dense), field=field, symmetry=symmetry)
    (HERE / "real.mtx.gz").write_bytes(gzip.compress((HERE / "real.mtx").read_bytes(), mtime=0))

    # SciPy has no writer for these; the DLMC's files end each list with a space.
    csr = sparse.csr_array(DENSE)
    lists = ["".join(f"{n} " for n in numbers) + "\n" for numbers in (csr.indptr, csr.indices)]
    (HERE / "pattern.smtx").write_text(f"4, 6, {csr.nnz}\n" + "".join(lists))


def write_refused() -> None:
    refused = HERE / "refused"
    refused.mkdir(exist_ok=True)
    sparse.save_npz(refused / "dia.npz", sparse.dia_array(DENSE))
    sparse.save_npz(refused / "complex.npz", sparse.csr_array(DENSE * 1j))
    sparse.save_npz(refused / "vector.npz", sparse.coo_array(DENSE[0]))
    sparse.save_npz(refused / "tall.npz", sparse.coo_array((2_000_000_000, 2)))
    mmwrite(refused / "array.mtx", DENSE)
    mmwrite(refused / "complex.mtx", sparse.coo_array(DENSE * 1j))

    def change(name: str, source: str, **arrays: Any) -> None:  # noqa: ANN401
        np.savez_compressed(refused / name, **{**np.load(HERE / source), **arrays})

    change("csr_narrow.npz", "csr.npz", shape=[4, 4])
    change("csc_wide.npz", "csc.npz", shape=[4, 2_000_000_000])
    change("coo_low.npz", "coo.npz", shape=[3, 6])
    change("coo_short.npz", "coo.npz", data=[1.0])
    change("bsr_ragged.npz", "bsr.npz", shape=[4, 7])

    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(tarfile.TarInfo("real/real.mtx"))
    (refused / "collection.tar.gz").write_bytes(gzip.compress(archive.getvalue(), mtime=0))


def write_renamed() -> None:
    """SciPy's arrays, saved again without their `data`."""
    arrays = dict(np.load(HERE / "csc.npz"))
    values = arrays.pop("data")
    np.savez_compressed(HERE / "renamed_values.npz", **arrays, values=values)
    np.savez_compressed(HERE / "renamed_none.npz", **arrays)


def main() -> None:
    for name, matrix in archives().items():
        sparse.save_npz(HERE / f"{name}.npz", matrix, compressed=name != "csr_wide")
    write_texts()
    write_refused()
    write_renamed()
    np.save(HERE / "features.npy", np.arange(18, dtype="float32").reshape(6, 3) / 8)

    read = {f"{name}.npz": sparse.load_npz(HERE / f"{name}.npz") for name in archives()}
    read |= {path.name: mmread(path) for path in HERE.glob("*.mtx*")}
    read["pattern.smtx"] = read["pattern.mtx"]
    dense = {name: np.ascontiguousarray(m.toarray(), "float32") for name, m in read.items()}
    save_file(dense, HERE / "dense.safetensors")


if __name__ == "__main__":
    main()
