"""Writes this directory's fixtures with NumPy, ml_dtypes and safetensors."""

import io
import struct
import zipfile
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

HERE = Path(__file__).parent
RAMP = np.arange(24).reshape(2, 3, 4) - 5


def main() -> None:
    arrays: dict[str, Any] = {
        name: RAMP.astype(name)
        for name in ("float16", "float32", "float64", "int8", "int16", "int32", "int64")
    }
    for name in ("uint8", "uint16", "uint32", "uint64"):
        arrays[name] = (RAMP + 200).astype(name)
    arrays["bool"] = RAMP % 3 == 0
    arrays["complex"] = np.ones(2, "complex64")
    arrays["empty"] = np.zeros((3, 0), "float32")
    arrays["scalar"] = np.array(2.5, "float32")
    arrays["wide"] = np.array([[0, 1, 2], [2**31, 4, 5]], "int64")
    arrays["large"] = np.array([1, 7e4, -1e9, np.inf], "float32")
    save_file(arrays, HERE / "types.safetensors", metadata={"format": "np"})

    arrays["fortran"] = np.asfortranarray(RAMP.astype("float32"))
    arrays["big_endian"] = RAMP.astype(">f2")
    arrays["big_fortran_index"] = np.asfortranarray(RAMP.astype(">i8"))
    arrays["record"] = np.zeros(2, [("a", "f4"), ("b", "i4")])
    arrays["object"] = np.array([None])
    np.savez(HERE / "types.npz", **arrays)
    np.savez_compressed(HERE / "compressed.npz", **arrays)
    np.save(HERE / "ramp.npy", np.asfortranarray(RAMP.astype(">f4")))
    np.save(HERE / "bfloat16.npy", RAMP.astype(ml_dtypes.bfloat16))
    save_file({"model.w:0": arrays["float32"]}, HERE / "single.safetensors")

    # Both the npy header and the archive's directory claim gigabytes that are not there.
    member = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": (1000, 1000, 1000)}
    np.lib.format.write_array_header_1_0(member, header)
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", member.getvalue() + bytes(64))
    raw = packed.getvalue()
    true_size = struct.pack("<I", member.tell() + 64)
    claimed_size = struct.pack("<I", member.tell() + 4 * 1000**3)
    (HERE / "overclaims.npz").write_bytes(raw.replace(true_size, claimed_size))


if __name__ == "__main__":
    main()
