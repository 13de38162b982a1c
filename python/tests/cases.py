"""A call of each operator, with its definition in PyTorch. That is evaluated in float64."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
import wgsparse
from support import normal


@dataclass
class Case:
    operator: str
    tensors: dict
    truth: Callable
    flags: dict = field(default_factory=dict)
    differentiable: tuple = ()

    def __call__(self, tensors, **options):
        return getattr(wgsparse, self.operator)(**tensors, **self.flags, **options)

    def in_torch(self, dtype=torch.float32):
        def convert(name, array):
            tensor = torch.tensor(array)
            if tensor.is_floating_point() and (name not in F32_INPUTS or dtype == torch.float64):
                tensor = tensor.to(dtype)
            return tensor.requires_grad_(name in self.differentiable)

        return {name: convert(name, array) for name, array in self.tensors.items()}

    def expected(self):
        return self.truth(**self.in_torch(torch.float64)).detach()


F32_INPUTS = ("sinks", "weights")
SIZES, OFFSETS, ROWS = [3, 0, 6], [1, 5, 5], 12


def grouped(layout, a, b):
    def truth(a, b, sizes, offsets):
        spans = [slice(start, start + size) for start, size in zip(OFFSETS, SIZES, strict=True)]
        if layout in ("tn", "tt"):
            return torch.stack([a[rows].T @ (b if layout == "tn" else b.T)[rows] for rows in spans])
        weights = b.mT if layout == "nt" else b
        c = a.new_zeros(ROWS, weights.shape[2])
        for rows, matrix in zip(spans, weights, strict=True):
            c[rows] = a[rows] @ matrix
        return c

    tensors = {"a": normal(*a), "b": normal(*b), "sizes": SIZES, "offsets": OFFSETS}
    return Case("grouped_gemm", tensors, truth, {"layout": layout}, ("a", "b"))


def attention(q, k, v, sinks=None, mask=None, lengths=None, layout=None):
    k, v = (tensor.repeat_interleave(q.shape[1] // k.shape[1], 1) for tensor in (k, v))
    scores = q @ k.mT / q.shape[-1] ** 0.5
    rows, keys = torch.arange(q.shape[2])[:, None], torch.arange(k.shape[2])
    length = len(keys) if lengths is None else lengths[:, None, None, None]
    visible = keys <= length - len(rows) + rows
    if mask is not None:
        visible = visible & mask & (layout[:, rows // 16, keys // 16] != 0)
    scores = scores.masked_fill(~visible, -torch.inf)
    if sinks is not None:
        scores = torch.cat([scores, sinks[:, None, None].expand(*scores.shape[:3], 1)], -1)
    return scores.softmax(-1)[..., : len(keys)] @ v


LAYOUT = np.array([[[1, 0, 1], [0, 1, 0]], [[1, 1, 0], [0, 0, 1]]], bool)


def unpack(sparse, fill=0.0):
    blocks = sparse.new_full((len(sparse), *LAYOUT.shape, 16, 16), fill)
    blocks[:, LAYOUT] = sparse
    return blocks.transpose(3, 4).flatten(4).flatten(2, 3)


def pack(dense):
    return dense.unflatten(3, (-1, 16)).unflatten(2, (-1, 16)).transpose(3, 4)[:, LAYOUT]


def blocksparse(mode, a, b, truth, **flags):
    tensors = {"a": normal(*a), "b": normal(*b), "layout": LAYOUT}
    flags |= {"mode": mode, "block": 16}
    return Case("blocksparse_matmul", tensors, lambda a, b, layout: truth(a, b), flags, ("a", "b"))


MATRIX = scipy.sparse.csr_array(normal(7, 9) * (normal(7, 9) > 0.2))
PATTERN = {"indptr": MATRIX.indptr, "indices": MATRIX.indices}
ENTRIES = (..., *(np.array(axis) for axis in MATRIX.nonzero()))


def to_dense(values, fill=0.0):
    dense = values.new_full((*values.shape[:-1], *MATRIX.shape), fill)
    dense[ENTRIES] = values
    return dense


def swiglu(x, w_gate, w_up, w_down, active=1):
    return (F.silu(x @ w_gate.mT) * (x @ w_up.mT) * active) @ w_down.mT


def sparse_ffn(x, w_gate, w_up, w_down, bias):
    scores = F.silu(x @ w_gate[::2].T).abs().unflatten(-1, (-1, 4)).mean(-1) + bias
    chosen = torch.zeros_like(scores).scatter(-1, scores.topk(2).indices, 1.0)
    return swiglu(x, w_gate, w_up, w_down, chosen.repeat_interleave(8, -1))


def moe(x, w_gate, w_up, w_down, w_router=None, indices=None, weights=None):
    if w_router is not None:
        weights, indices = (x @ w_router.T).softmax(-1).topk(2)
    results = swiglu(x, w_gate, w_up, w_down)[indices, torch.arange(len(x))[:, None]]
    return (results * (weights * (indices >= 0))[..., None]).sum(1)


def gelu_sparse(x):
    gate, up = x.chunk(2, -1)
    cutoff = gate.mean(-1, keepdim=True) + 0.5 * gate.std(-1, keepdim=True, correction=0)
    return F.gelu((gate - cutoff).relu()) * up


def ffn_weights(*experts):
    shapes = {"w_gate": (40, 16), "w_up": (40, 16), "w_down": (16, 40)}
    return {name: normal(*experts, *shape) / 4 for name, shape in shapes.items()}


QKV = {"q": normal(2, 4, 19, 8), "k": normal(2, 2, 35, 8), "v": normal(2, 2, 35, 8)}
FFN = ("x", "w_gate", "w_up", "w_down")
SPARSE = (1, 6, 16, 16)

CASES = {
    "nt": grouped("nt", (ROWS, 5), (3, 7, 5)),
    "nn": grouped("nn", (ROWS, 5), (3, 5, 7)),
    "tn": grouped("tn", (ROWS, 7), (ROWS, 5)),
    "tt": grouped("tt", (ROWS, 7), (5, ROWS)),
    "linear": Case(
        "linear",
        {"x": normal(2, 6, 5), "w": normal(7, 5), "bias": normal(7), "residual": normal(2, 6, 7)},
        lambda x, w, bias, residual: F.linear(x, w, bias) + residual,
        differentiable=("x", "w", "bias", "residual"),
    ),
    "attention": Case("attention", QKV, attention, {"causal": True}, ("q", "k", "v")),
    "masked attention": Case(
        "attention",
        {
            **QKV,
            "layout": np.array([[[1, 1, 0], [1, 0, 1]]]),
            "lengths": [35, 22],
            "mask": normal(1, 4, 19, 35) > -1,
            "sinks": normal(4),
        },
        attention,
        {"causal": True, "block": 16},
        ("q", "k", "v", "sinks"),
    ),
    "sdd": blocksparse("sdd", (1, 2, 32, 5), (1, 2, 5, 48), lambda a, b: pack(a @ b)),
    "dsd": blocksparse("dsd", SPARSE, (1, 2, 32, 5), lambda a, b: unpack(a).mT @ b, trans_a=True),
    "dds": blocksparse("dds", (1, 2, 5, 32), SPARSE, lambda a, b: a @ unpack(b)),
    "blocksparse_softmax": Case(
        "blocksparse_softmax",
        {"a": normal(*SPARSE), "layout": LAYOUT},
        lambda a, layout: pack(unpack(0.5 * a, -torch.inf).softmax(-1)),
        {"block": 16, "scale": 0.5},
        ("a",),
    ),
    "csr_sddmm": Case(
        "csr_sddmm",
        {"a": normal(2, 7, 5), "b": normal(2, 9, 5), **PATTERN},
        lambda a, b, **_: (a @ b.mT)[ENTRIES],
        differentiable=("a", "b"),
    ),
    "csr_spmm": Case(
        "csr_spmm",
        {"b": normal(9, 5), "values": MATRIX.data, **PATTERN},
        lambda b, values, **_: to_dense(values) @ b,
        differentiable=("b", "values"),
    ),
    "csr_spmm with shared values": Case(
        "csr_spmm",
        {"b": normal(3, 9, 5), "values": MATRIX.data, **PATTERN},
        lambda b, values, **_: to_dense(values) @ b,
        differentiable=("b", "values"),
    ),
    "csr_softmax": Case(
        "csr_softmax",
        {"values": MATRIX.data, **PATTERN},
        lambda values, **_: to_dense(values, -1e300).softmax(-1)[ENTRIES],
        differentiable=("values",),
    ),
    "dense_ffn": Case("dense_ffn", {"x": normal(3, 16), **ffn_weights()}, swiglu, {}, FFN),
    "sparse_ffn": Case(
        "sparse_ffn",
        {"x": normal(2, 3, 16), **ffn_weights(), "bias": normal(5) / 8},
        sparse_ffn,
        {"group_size": 8, "active_groups": 2, "samples_per_group": 4},
        FFN,
    ),
    "moe": Case(
        "moe", {"x": normal(3, 16), "w_router": normal(4, 16), **ffn_weights(4)}, moe, {"top_k": 2}
    ),
    "routed moe": Case(
        "moe",
        {
            "x": normal(2, 16),
            **ffn_weights(4),
            "indices": [[3, 0], [-1, 2]],
            "weights": normal(2, 2),
        },
        moe,
    ),
    "gelu_sparse": Case(
        "gelu_sparse",
        {"x": normal(2, 3, 50)},
        gelu_sparse,
        {"std_multiplier": 0.5, "approximate": "none"},
    ),
}
