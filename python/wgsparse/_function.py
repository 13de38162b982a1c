"""Makes an operator's function, with its signature and its docstring."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any

from ._arrays import Array
from ._call import compute
from ._csr import join, split
from ._operators import Flag, Operator

_OPTIONS = {
    "all_outputs": "Return a dict of all the outputs, and not only the first.",
    "reference": "Compute on the CPU in float64, and round the results.",
}


def make_function(operator: Operator) -> Callable[..., Any]:
    gives_matrix = "nnz" in operator.outputs[operator.main]

    def function(
        *arguments: Array, all_outputs: bool = False, reference: bool = False, **keywords: Any
    ) -> Any:
        tensors, flags = operator.bind(arguments, keywords)
        if "matrix" not in tensors:
            outputs = compute(operator, tensors, flags, all_outputs, reference)
            return outputs if all_outputs else outputs[operator.main]
        parts, pattern = split(operator, tensors)
        outputs = compute(operator, parts, flags, all_outputs, reference)
        if all_outputs:
            return {**outputs, "indptr": pattern.indptr, "indices": pattern.indices}
        main = outputs[operator.main]
        return join(tensors["matrix"], pattern, main) if gives_matrix else main

    # torch.compile keeps a few graphs for each code object, which the operators must not share.
    function.__code__ = function.__code__.replace(co_name=operator.name)
    function.__name__ = function.__qualname__ = operator.name
    function.__module__ = "wgsparse"
    function.__doc__ = _docstring(operator)
    function.__signature__ = _signature(operator)  # type: ignore[attr-defined]
    return function


def _default(flag: Flag) -> Any:
    if flag.is_required:
        return inspect.Parameter.empty
    if flag.kind == "bool":
        return False
    convert: Any = {"int": int, "float": float}.get(flag.kind, str)
    return None if flag.default is None else convert(flag.default)


def _signature(operator: Operator) -> inspect.Signature:
    parameter = inspect.Parameter
    tensors, default = [], parameter.empty
    for name in operator.inputs:
        # No parameter without a default may follow one with.
        default = default if name in operator.required else None  # type: ignore[assignment]
        tensors.append(parameter(name, parameter.POSITIONAL_OR_KEYWORD, default=default))
    defaults = {flag.name: _default(flag) for flag in operator.flags.values()}
    defaults |= dict.fromkeys(_OPTIONS, False)
    flags = [parameter(n, parameter.KEYWORD_ONLY, default=value) for n, value in defaults.items()]
    return inspect.Signature(tensors + flags)


def _docstring(operator: Operator) -> str:
    def section(title: str, entries: dict[str, str]) -> str:
        lines = (
            textwrap.fill(f"{name}: {text}", 88, initial_indent=" " * 4, subsequent_indent=" " * 8)
            for name, text in entries.items()
        )
        return "\n".join([f"{title}:", *lines])

    flags = {flag.name: flag.help for flag in operator.flags.values()}
    # The command's summary goes on to list the tensors.
    summary = operator.summary.split(": ")[0] + "."
    arguments = section("Args", operator.inputs | flags | _OPTIONS)
    return "\n\n".join([summary, arguments, section("Outputs", operator.outputs)])
