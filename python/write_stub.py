"""Prints the stub of the installed package's operators, which is `wgsparse/_functions.pyi`."""

import inspect
import textwrap

import wgsparse
from wgsparse._operators import OPERATORS, Operator

HEAD = """\
# Written by python/write_stub.py.
# fmt: off

from os import PathLike
from typing import Any, Literal, TypeVar, overload

from ._arrays import Array

_Like = TypeVar("_Like")
"""


def overloads(operator: Operator) -> str:
    function = getattr(wgsparse, operator.name)
    # The results are of the first input's kind, unless that is a sparse matrix.
    first = next(iter(operator.inputs), None)
    result = "_Like" if first in operator.required else "Any"
    words = []
    for name, parameter in inspect.signature(function).parameters.items():
        if name in operator.inputs:
            kind = result if name == first else "Array"
        elif name in operator.flags:
            kind = operator.flags[name].kind.replace("path", "str | PathLike[str]")
            kind += " | None" if parameter.default is None else ""
        else:
            continue
        default = "" if parameter.default is parameter.empty else " = ..."
        words.append(f"{name}: {kind}{default},")
    words.insert(len(operator.inputs), "*,")

    def overload(all_outputs: str, result: str) -> str:
        # textwrap does not break at a no-break space.
        last = [f"all_outputs: {all_outputs},", "reference: bool = ...,"]
        joined = " ".join(word.replace(" ", "\u00a0") for word in words + last)
        lines = textwrap.fill(joined, 100, initial_indent="    ", subsequent_indent="    ")
        text = f"@overload\ndef {operator.name}(\n{lines}\n) -> {result}:"
        return text.replace("\u00a0", " ")

    docstring = textwrap.indent(f'"""{function.__doc__}\n"""', "    ")
    return "\n".join(
        [
            overload("Literal[False] = ...", result),
            docstring,
            overload("Literal[True]", f"dict[str, {result}]") + " ...",
        ]
    )


def stub() -> str:
    names = "".join(f'    "{name}",\n' for name in sorted(OPERATORS))
    return "\n\n".join([HEAD + f"\n__all__ = [\n{names}]", *map(overloads, OPERATORS.values())])


if __name__ == "__main__":
    print(stub())
