"""The fake implementations: outputs without values, whose sizes may be symbolic."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from .._arrays import TYPE_NAMES, type_name
from .._operators import Flags, Operator
from ._tensors import device_of

# Stands for a size that depends on values, and so has no example.
_ANY_SIZE = 1024


def empty_outputs(
    operator: Operator, tensors: dict[str, torch.Tensor], flags: Flags
) -> list[torch.Tensor]:
    device = device_of(tensors)
    if operator.name in _BY_LAYOUT:
        return [tensors["a"].new_empty(_BY_LAYOUT[operator.name](tensors, flags))]
    return [
        torch.empty(shape, dtype=getattr(torch, TYPE_NAMES[dtype]), device=device)
        for dtype, shape in _describe_symbolically(operator, tensors, flags)
    ]


def _describe_symbolically(
    operator: Operator, tensors: dict[str, torch.Tensor], flags: Flags
) -> list[tuple[str, list[Any]]]:
    """The library describes calls of known sizes only, so each symbolic size is tried at twice its
    example's. It stays symbolic if the outputs only repeat it, and is fixed otherwise."""
    symbols: dict[int | str, list[torch.SymInt]] = {}
    for size in (size for tensor in tensors.values() for size in tensor.shape):
        if isinstance(size, torch.SymInt):
            symbols.setdefault(_key(size), []).append(size)

    def describe(doubled: int | str | None) -> list[tuple[str, list[Any]]]:
        def example(size: Any) -> int:
            if isinstance(size, int):
                return size
            key = _key(size)
            return (key if isinstance(key, int) else _ANY_SIZE) * (2 if key == doubled else 1)

        shapes = {
            name: [example(size) for size in tensor.shape] for name, tensor in tensors.items()
        }
        inputs = [(n, _stand_in(n, type_name(t.dtype), shapes)) for n, t in tensors.items()]
        described = operator.with_flags(flags).describe(inputs)
        found = {name: (dtype, shape) for name, dtype, shape in described}
        return [found[name] for name in operator.outputs if name in found]

    usual, outputs = describe(None), describe(None)
    for key, (symbol, *equals) in symbols.items():
        size = key if isinstance(key, int) else _ANY_SIZE
        try:
            changes = [
                (output, axis, (before, after))
                for (_, output), (_, old), (_, new) in zip(
                    outputs, usual, describe(key), strict=True
                )
                for axis, (before, after) in enumerate(zip(old, new, strict=True))
                if before != after
            ]
            is_free = all(change == (size, 2 * size) for *_, change in changes)
        except ValueError:
            is_free = False
        # Each of these leaves a guard on the compiled graph.
        for other in equals:
            torch._check(other == symbol)
        if not is_free:
            int(symbol)
            continue
        for output, axis, _ in changes:
            output[axis] = symbol
    return outputs


def _key(size: torch.SymInt) -> int | str:
    """Sizes with equal examples are tried together, since the operator may need them equal."""
    example = size.node.hint
    return str(size) if example is None else int(example)


def _stand_in(name: str, dtype: str, shapes: dict[str, list[int]]) -> Any:
    """A tensor without values, unless the library plans from them. Then any valid ones serve."""
    shape = shapes[name]
    if name != "layout" and not (name in ("indptr", "indices") and "indptr" in shapes):
        return dtype, shape, None
    entries = np.zeros(shape, np.int32).reshape(-1)
    if name == "indptr":
        entries[-1:] = np.prod(shapes.get("indices", 0))
    return "int32", shape, entries.view(np.uint8)


def _of_matmul(tensors: dict[str, torch.Tensor], flags: Flags) -> tuple[Any, ...]:
    a, b, block = tensors["a"], tensors["b"], flags["block"]
    rows, columns = (blocks * block for blocks in tensors["layout"].shape[-2:])
    trans_a, trans_b = flags.get("trans_a"), flags.get("trans_b")
    if flags["mode"] == "dsd":
        return *b.shape[:2], columns if trans_a else rows, b.shape[2 if trans_b else 3]
    if flags["mode"] == "dds":
        return *a.shape[:2], a.shape[3 if trans_a else 2], rows if trans_b else columns
    # The context's new_dynamic_size would break the graph, unless the user asks for `fullgraph`.
    symbols = getattr(getattr(a, "fake_mode", None), "shape_env", None)
    if symbols is None:
        raise ValueError("in the mode sdd, the result's shape depends on the values of `layout`")
    stored = symbols.create_unbacked_symint()
    torch._check(stored >= 0)
    return a.shape[0], stored, block, block


# Which shapes these take depends on the values of `layout`, so no stand-in would do.
_BY_LAYOUT: dict[str, Callable[[dict[str, torch.Tensor], Flags], Sequence[Any]]] = {
    "blocksparse_matmul": _of_matmul,
    "blocksparse_softmax": lambda tensors, _: tensors["a"].shape,
}
