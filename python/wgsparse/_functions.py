"""A function for each operator. `python/write_stub.py` writes their stub."""

from ._function import make_function
from ._operators import OPERATORS

__all__ = list(OPERATORS)
globals().update({name: make_function(operator) for name, operator in OPERATORS.items()})
