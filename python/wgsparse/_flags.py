"""Keyword arguments, checked for their types before anything else sees them."""

import os
from typing import Any

import numpy as np

_TYPES: dict[str, tuple[type, ...]] = {
    "bool": (bool, np.bool_),
    "int": (int, np.integer),
    "float": (float, int, np.floating, np.integer),
    "str": (str,),
    "path": (str, os.PathLike),
}
_CONVERSIONS: dict[str, Any] = {
    "bool": bool,
    "int": int,
    "float": float,
    "str": str,
    "path": os.fspath,
}


def checked(name: str, kind: str, value: Any) -> Any:
    """`value` in Python's own type for its kind, which is one of the keys above."""
    if not isinstance(value, _TYPES[kind]) or (kind != "bool" and isinstance(value, bool)):
        raise ValueError(f"`{name}`: expected {kind}, got {value!r}")
    return _CONVERSIONS[kind](value)


def count(name: str, value: Any, least: int = 0) -> int | None:
    """An optional number of things, which the native module holds in 32 bits."""
    if value is None:
        return None
    number: int = checked(name, "int", value)
    if not least <= number < 2**32:
        raise ValueError(f"`{name}` must be from {least} to {2**32 - 1}, not {number}")
    return number
