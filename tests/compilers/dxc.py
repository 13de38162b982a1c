"""Compiles a directory of HLSL files with the library at WGSPARSE_TEST_DXC; prints their number.

The Rust bindings expect a newer DXC than scripts/setup.sh can install.
"""

import ctypes
import os
import sys
from ctypes import byref, c_char_p, c_int32, c_size_t, c_uint32, c_void_p, c_wchar_p
from pathlib import Path
from uuid import UUID

# Those of wgpu's Direct3D 12 back end.
ARGUMENTS = ["-E", "main", "-T", "cs_6_0", "-HV", "2018", "-no-warnings", "-Ges"]
COMPILER_CLASS = UUID("73e22d93-e6ce-47f3-b5bf-f0664f39c1b0").bytes_le
COMPILER3 = UUID("228b4687-5a6a-4730-900c-9702b2203f54").bytes_le
OPERATION_RESULT = UUID("cedb484a-d4e9-445a-b991-ca21ca157dc2").bytes_le
UTF8 = 65001
# IUnknown's three methods and, in this version on Linux, two destructors come first.
FIRST_METHOD = 5
COMPILE, GET_STATUS, GET_ERRORS, GET_POINTER = 0, 0, 2, 0


class Source(ctypes.Structure):
    _fields_ = (("text", c_char_p), ("size", c_size_t), ("encoding", c_uint32))


def call(instance: c_void_p, method: int, *arguments: object) -> int:
    table = ctypes.cast(instance, ctypes.POINTER(ctypes.POINTER(c_void_p))).contents
    return int(ctypes.CFUNCTYPE(c_size_t)(table[FIRST_METHOD + method])(instance, *arguments))


def refusal(compiler: c_void_p, text: bytes) -> str | None:
    result, status, errors = c_void_p(), c_int32(-1), c_void_p()
    arguments = (c_wchar_p * len(ARGUMENTS))(*ARGUMENTS)
    source = Source(text, len(text), UTF8)
    call(
        compiler,
        COMPILE,
        byref(source),
        arguments,
        len(ARGUMENTS),
        None,
        OPERATION_RESULT,
        byref(result),
    )
    call(result, GET_STATUS, byref(status))
    if status.value == 0:
        return None
    call(result, GET_ERRORS, byref(errors))
    return ctypes.string_at(call(errors, GET_POINTER)).decode(errors="replace")


def main() -> None:
    compiler = c_void_p()
    ctypes.CDLL(os.environ["WGSPARSE_TEST_DXC"]).DxcCreateInstance(
        COMPILER_CLASS, COMPILER3, byref(compiler)
    )
    files = sorted(Path(sys.argv[1]).iterdir())
    refusals = [
        f"{file.name}: {why}"
        for file in files
        if (why := refusal(compiler, file.read_bytes())) is not None
    ]
    if refusals:
        sys.exit("\n".join(refusals))
    print(len(files))


if __name__ == "__main__":
    main()
