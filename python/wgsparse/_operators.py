"""The operators of `wgsparse run`, as the native module describes them."""

import functools
from typing import Any, NamedTuple, TypeAlias

from . import _native
from ._arrays import Array
from ._errors import ArgumentError
from ._flags import checked

Tensors: TypeAlias = dict[str, Array]
Flags: TypeAlias = dict[str, Any]


class Flag(NamedTuple):
    name: str
    kind: str
    default: str | None
    is_required: bool
    help: str


class Operator:
    """One operator's names: of its inputs in their order, of its outputs and of its flags."""

    def __init__(
        self,
        command: str,
        summary: str,
        inputs: list[tuple[str, str]],
        outputs: list[tuple[str, str]],
        flags: list[tuple[str, str, str | None, bool, str]],
    ) -> None:
        self.command = command
        self.name = command.replace("-", "_")
        self.summary = summary
        self.inputs = {name.rstrip("?"): shape for name, shape in inputs}
        self.outputs = {name.rstrip("?"): shape for name, shape in outputs}
        self.flags = {flag[0]: Flag(*flag) for flag in flags}
        self.required = [name for name, _ in inputs if not name.endswith("?")]
        self.required += [flag.name for flag in self.flags.values() if flag.is_required]
        self.main = next(iter(self.outputs))
        self.gradient = f"d{self.main}" if f"d{self.main}" in self.inputs else None
        """The input that asks for the backward pass."""
        self.differentiable = [name for name in self.inputs if f"d{name}" in self.outputs]
        gradients = [f"d{name}" for name in self.differentiable]
        self.forward_outputs = [name for name in self.outputs if name not in gradients]
        self.forward_inputs = [n for n in self.inputs if n not in (self.gradient, "matrix")]

    def bind(self, arguments: tuple[Array, ...], keywords: dict[str, Any]) -> tuple[Tensors, Flags]:
        """Sorts a function's arguments. What is `None` counts as not given."""
        if len(arguments) > len(self.inputs):
            raise ArgumentError(f"{self.name}() takes at most {len(self.inputs)} tensors")
        tensors, flags = dict(zip(self.inputs, arguments, strict=False)), {}
        for name, value in keywords.items():
            if name in self.flags:
                if value is not None:
                    flags[name] = checked(name, self.flags[name].kind, value)
            elif name in tensors:
                raise ArgumentError(f"{self.name}() got `{name}` twice")
            elif name in self.inputs:
                tensors[name] = value
            else:
                known = ", ".join([*self.inputs, *self.flags])
                raise ArgumentError(f"{self.name}() has no argument `{name}`; it takes {known}")
        tensors = {name: tensors[name] for name in self.inputs if tensors.get(name) is not None}
        for name in self.required:
            if name not in tensors and name not in flags:
                raise ArgumentError(f"{self.name}() needs `{name}`")
        return tensors, flags

    def with_flags(self, flags: Flags) -> _native.Operation:
        return _operation(self.command, tuple(flags.items()))


@functools.lru_cache(maxsize=256)
def _operation(command: str, flags: tuple[tuple[str, Any], ...]) -> _native.Operation:
    words = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in flags
        if value is not None and value is not False
    ]
    return _native.Operation(command, words)


OPERATORS = {operator.name: operator for operator in (Operator(*o) for o in _native.operators())}
