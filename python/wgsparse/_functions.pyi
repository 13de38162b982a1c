# Written by python/write_stub.py.
# fmt: off

from os import PathLike
from typing import Any, Literal, TypeVar, overload

from ._arrays import Array

_Like = TypeVar("_Like")

__all__ = [
    "attention",
    "blocksparse_matmul",
    "blocksparse_softmax",
    "csr_sddmm",
    "csr_softmax",
    "csr_spmm",
    "dense_ffn",
    "gelu_sparse",
    "grouped_gemm",
    "linear",
    "moe",
    "sigma_schedule",
    "sparse_ffn",
]

@overload
def grouped_gemm(
    a: _Like, b: Array, sizes: Array, offsets: Array = ..., *, layout: str = ...,
    schedule: str = ..., all_outputs: Literal[False] = ..., reference: bool = ...,
) -> _Like:
    """One product for each group of rows.

    Args:
        a: [M, K], or [M, N] in the layouts tn and tt
        b: [E, N, K] in nt, where it may be quantized; [E, K, N] in nn; [M, K] in tn; [K, M]
            in tt
        sizes: [E], the rows of each group
        offsets: [E], each group's first row; by default the groups are packed from row 0
        layout: The product that each group takes (nt, nn, tn, tt)
        schedule: How nt and nn walk their tiles (auto, padded, nopad, persistent)
        all_outputs: Return a dict of all the outputs, and not only the first.
        reference: Compute on the CPU in float64, and round the results.

    Outputs:
        c: [M, N], or [E, N, K] in the layouts tn and tt
    """
@overload
def grouped_gemm(
    a: _Like, b: Array, sizes: Array, offsets: Array = ..., *, layout: str = ...,
    schedule: str = ..., all_outputs: Literal[True], reference: bool = ...,
) -> dict[str, _Like]: ...

@overload
def gelu_sparse(
    x: _Like, *, std_multiplier: float = ..., approximate: str = ...,
    all_outputs: Literal[False] = ..., reference: bool = ...,
) -> _Like:
    """The sparse GELU gate of Gemma 3n.

    Args:
        x: [..., 2d], each row a gate and then what it scales
        std_multiplier: How many deviations above its mean a gate is cut off
        approximate: The form of GELU; `none` is the exact one (tanh, none)
        all_outputs: Return a dict of all the outputs, and not only the first.
        reference: Compute on the CPU in float64, and round the results.

    Outputs:
        y: [..., d]
    """
@overload
def gelu_sparse(
    x: _Like, *, std_multiplier: float = ..., approximate: str = ..., all_outputs: Literal[True],
    reference: bool = ...,
) -> dict[str, _Like]: ...

@overload
def sparse_ffn(
    x: _Like, w_gate: Array, w_up: Array, w_down: Array, indices: Array = ..., bias: Array = ...,
    dy: Array = ..., *, group_size: int = ..., active_groups: int | None = ...,
    samples_per_group: int | None = ..., balance_rate: float | None = ...,
    all_outputs: Literal[False] = ..., reference: bool = ...,
) -> _Like:
    """The group-sparse SwiGLU block.

    Args:
        x: [..., D]
        w_gate: [F, D]
        w_up: [F, D]
        w_down: [D, F]
        indices: [..., k], each token's groups, in place of the selection
        bias: [F/G] in f32, added to the groups' scores
        dy: like y
        group_size: The neurons in a group: any divisor of F
        active_groups: The groups that each token uses [default: 8, or the columns of
            `indices`]
        samples_per_group: The gate rows that score a group; at most G are used [default: 8]
        balance_rate: Also write bias_next = bias + RATE * sign(mean load - load)
        all_outputs: Return a dict of all the outputs, and not only the first.
        reference: Compute on the CPU in float64, and round the results.

    Outputs:
        y: like x
        indices: [..., k], each token's groups
        load: [F/G], the tokens that each group received
        bias_next: like bias, with a balance rate
        dx: like x
        dw_gate: like w_gate
        dw_up: like w_up
        dw_down: like w_down
    """
@overload
def sparse_ffn(
    x: _Like, w_gate: Array, w_up: Array, w_down: Array, indices: Array = ..., bias: Array = ...,
    dy: Array = ..., *, group_size: int = ..., active_groups: int | None = ...,
    samples_per_group: int | None = ..., balance_rate: float | None = ...,
    all_outputs: Literal[True], reference: bool = ...,
) -> dict[str, _Like]: ...

@overload
def dense_ffn(
    x: _Like, w_gate: Array, w_up: Array, w_down: Array, dy: Array = ..., *,
    all_outputs: Literal[False] = ..., reference: bool = ...,
) -> _Like:
    """The same block with every neuron active.

    Args:
        x: [..., D]
        w_gate: [F, D]
        w_up: [F, D]
        w_down: [D, F]
        dy: like y
        all_outputs: Return a dict of all the outputs, and not only the first.
        reference: Compute on the CPU in float64, and round the results.

    Outputs:
        y: like x
        dx: like x
        dw_gate: like w_gate
        dw_up: like w_up
        dw_down: like w_down
    """
@overload
def dense_ffn(
    x: _Like, w_gate: Array, w_up: Array, w_down: Array, dy: Array = ..., *,
    all_outputs: Literal[True], reference: bool = ...,
) -> dict[str, _Like]: ...

@overload
def sigma_schedule(
    *, steps: int, shift: float, all_outputs: Literal[False] = ..., reference: bool = ...,
) -> Any:
    """The sigma schedule of MiniMax H3, bit for bit.

    Args:
        steps: The points of the grid, from 2 to 16777216
        shift: The shift, from 1e-4 to 1e30
        all_outputs: Return a dict of all the outputs, and not only the first.
        reference: Compute on the CPU in float64, and round the results.

    Outputs:
        sigmas: [M] in f32
        timesteps: [M - 1] in f32
        num_model_evals: [1], which holds M - 1
    """
@overload
def sigma_schedule(
    *, steps: int, shift: float, all_outputs: Literal[True], reference: bool = ...,
) -> dict[str, Any]: ...

@overload
def linear(
    x: _Like, w: Array, bias: Array = ..., residual: Array = ..., *,
    all_outputs: Literal[False] = ..., reference: bool = ...,
) -> _Like:
    """A linear layer with plain or quantized weights.

    Args:
        x: [..., K]
        w: [N, K], plain or quantized
        bias: [N]
        residual: like y
        all_outputs: Return a dict of all the outputs, and not only the first.
        reference: Compute on the CPU in float64, and round the results.

    Outputs:
        y: [..., N]
    """
@overload
def linear(
    x: _Like, w: Array, bias: Array = ..., residual: Array = ..., *, all_outputs: Literal[True],
    reference: bool = ...,
) -> dict[str, _Like]: ...

@overload
def moe(
    x: _Like, w_router: Array = ..., w_gate: Array = ..., w_up: Array = ..., w_down: Array = ...,
    indices: Array = ..., weights: Array = ..., *, top_k: int | None = ..., renormalize: bool = ...,
    model: str | PathLike[str] | None = ..., layer: int | None = ...,
    all_outputs: Literal[False] = ..., reference: bool = ...,
) -> _Like:
    """A mixture-of-experts layer.

    Args:
        x: [..., D]
        w_router: [E, D], in the type of x or in f32
        w_gate: [E, I, D], plain or quantized
        w_up: [E, I, D], plain or quantized
        w_down: [E, D, I], plain or quantized
        indices: [..., k], each token's experts or -1, in place of w_router
        weights: [..., k] in f32, the weights of those experts
        top_k: The experts that each token uses [default: 8]
        renormalize: Divide the chosen experts' probabilities by their sum
        model: Take the weights and the router's rule from a Hugging Face directory or a
            GGUF file; only x is then an input
        layer: The model's layer, counted from 0
        all_outputs: Return a dict of all the outputs, and not only the first.
        reference: Compute on the CPU in float64, and round the results.

    Outputs:
        y: like x
        indices: [..., k], each token's experts
    """
@overload
def moe(
    x: _Like, w_router: Array = ..., w_gate: Array = ..., w_up: Array = ..., w_down: Array = ...,
    indices: Array = ..., weights: Array = ..., *, top_k: int | None = ..., renormalize: bool = ...,
    model: str | PathLike[str] | None = ..., layer: int | None = ..., all_outputs: Literal[True],
    reference: bool = ...,
) -> dict[str, _Like]: ...

@overload
def attention(
    q: _Like, k: Array, v: Array, layout: Array = ..., lengths: Array = ..., do: Array = ...,
    mask: Array = ..., sinks: Array = ..., *, causal: bool = ..., window: int | None = ...,
    block: int | None = ..., scale: float | None = ..., order: str = ...,
    softcap: float | None = ..., all_outputs: Literal[False] = ..., reference: bool = ...,
) -> _Like:
    """Fused attention under a mask.

    Args:
        q: [Z, H, M, d], where d is a multiple of 8, up to 256
        k: [Z, G, N, d], where G divides H
        v: like k
        layout: [H or 1, ⌈M/block⌉, ⌈N/block⌉], zero where a block is hidden
        lengths: [Z], the keys that each sequence has
        do: like o
        mask: [Z or 1, H or 1, M, N], added to the scores, or false where a key is hidden
        sinks: [H] in f32, one more score in each row
        causal: Hide the keys after a row's position
        window: Hide the keys that are W or more before a row's position
        block: The side of a block of `layout` (16, 32, 64, 128)
        scale: The factor of q·k [default: 1/√d]
        order: The order of q, k, v, o and their gradients: [Z, H, M, d] by heads, or [Z, M,
            H, d] by tokens (heads, tokens)
        softcap: Turn each score s into C·tanh(s / C), before any mask
        all_outputs: Return a dict of all the outputs, and not only the first.
        reference: Compute on the CPU in float64, and round the results.

    Outputs:
        o: like q
        lse: [Z, H, M] in f32
        dq: like q
        dk: like k
        dv: like v
        dsinks: like sinks
    """
@overload
def attention(
    q: _Like, k: Array, v: Array, layout: Array = ..., lengths: Array = ..., do: Array = ...,
    mask: Array = ..., sinks: Array = ..., *, causal: bool = ..., window: int | None = ...,
    block: int | None = ..., scale: float | None = ..., order: str = ...,
    softcap: float | None = ..., all_outputs: Literal[True], reference: bool = ...,
) -> dict[str, _Like]: ...

@overload
def csr_sddmm(
    matrix: Any = ..., a: Array = ..., b: Array = ..., dvalues: Array = ..., indptr: Array = ...,
    indices: Array = ..., *, all_outputs: Literal[False] = ..., reference: bool = ...,
) -> Any:
    """a·bᵀ at the entries of a CSR pattern.

    Args:
        matrix: a sparse matrix of M × N with nnz entries
        a: [Z, M, K] or [M, K]
        b: [Z, N, K] or [N, K]
        dvalues: like values
        indptr: [M + 1], where there is no matrix
        indices: [nnz], where there is no matrix
        all_outputs: Return a dict of all the outputs, and not only the first.
        reference: Compute on the CPU in float64, and round the results.

    Outputs:
        values: [Z, nnz] or [nnz]
        da: like a
        db: like b
    """
@overload
def csr_sddmm(
    matrix: Any = ..., a: Array = ..., b: Array = ..., dvalues: Array = ..., indptr: Array = ...,
    indices: Array = ..., *, all_outputs: Literal[True], reference: bool = ...,
) -> dict[str, Any]: ...

@overload
def csr_spmm(
    matrix: Any = ..., b: Array = ..., dc: Array = ..., values: Array = ..., indptr: Array = ...,
    indices: Array = ..., *, all_outputs: Literal[False] = ..., reference: bool = ...,
) -> Any:
    """A CSR matrix times a dense one.

    Args:
        matrix: a sparse matrix of M × N with nnz entries
        b: [Z, N, K] or [N, K]
        dc: like c
        values: [Z, nnz] or [nnz], in place of the matrix's own
        indptr: [M + 1], where there is no matrix
        indices: [nnz], where there is no matrix
        all_outputs: Return a dict of all the outputs, and not only the first.
        reference: Compute on the CPU in float64, and round the results.

    Outputs:
        c: [Z, M, K] or [M, K]
        dvalues: like values
        db: like b
    """
@overload
def csr_spmm(
    matrix: Any = ..., b: Array = ..., dc: Array = ..., values: Array = ..., indptr: Array = ...,
    indices: Array = ..., *, all_outputs: Literal[True], reference: bool = ...,
) -> dict[str, Any]: ...

@overload
def csr_softmax(
    matrix: Any = ..., dy: Array = ..., values: Array = ..., indptr: Array = ...,
    indices: Array = ..., *, all_outputs: Literal[False] = ..., reference: bool = ...,
) -> Any:
    """Softmax over each row of a CSR matrix.

    Args:
        matrix: a sparse matrix of M × N with nnz entries
        dy: like y
        values: [Z, nnz] or [nnz], in place of the matrix's own
        indptr: [M + 1], where there is no matrix
        indices: [nnz], where there is no matrix
        all_outputs: Return a dict of all the outputs, and not only the first.
        reference: Compute on the CPU in float64, and round the results.

    Outputs:
        y: [Z, nnz] or [nnz]
        dvalues: like values
    """
@overload
def csr_softmax(
    matrix: Any = ..., dy: Array = ..., values: Array = ..., indptr: Array = ...,
    indices: Array = ..., *, all_outputs: Literal[True], reference: bool = ...,
) -> dict[str, Any]: ...

@overload
def blocksparse_matmul(
    a: _Like, b: Array, layout: Array, dc: Array = ..., *, mode: str, block: int,
    trans_a: bool = ..., trans_b: bool = ..., all_outputs: Literal[False] = ...,
    reference: bool = ...,
) -> _Like:
    """c = op(a)·op(b), where one of the three is block-sparse.

    Args:
        a: [Z, H, rows, columns], or [Z, stored blocks, block, block] in the mode dsd
        b: [Z, H, rows, columns], or [Z, stored blocks, block, block] in the mode dds
        layout: [H, R, C] or [R, C], not zero where a block is stored
        dc: like c
        mode: Which of c, a and b is sparse (sdd, dsd, dds)
        block: The side of a block (16, 32, 64, 128)
        trans_a: Multiply by the transpose of a
        trans_b: Multiply by the transpose of b
        all_outputs: Return a dict of all the outputs, and not only the first.
        reference: Compute on the CPU in float64, and round the results.

    Outputs:
        c: [Z, H, rows, columns], or [Z, stored blocks, block, block] in the mode sdd
        da: like a
        db: like b
    """
@overload
def blocksparse_matmul(
    a: _Like, b: Array, layout: Array, dc: Array = ..., *, mode: str, block: int,
    trans_a: bool = ..., trans_b: bool = ..., all_outputs: Literal[True], reference: bool = ...,
) -> dict[str, _Like]: ...

@overload
def blocksparse_softmax(
    a: _Like, layout: Array, rel: Array = ..., dy: Array = ..., *, block: int, scale: float = ...,
    causal: bool = ..., all_outputs: Literal[False] = ..., reference: bool = ...,
) -> _Like:
    """Softmax over each row's stored blocks.

    Args:
        a: [Z, stored blocks, block, block]
        layout: [H, R, C] or [R, C], not zero where a block is stored
        rel: [Z, H, rows, L], logits by relative position
        dy: like y
        block: The side of a block (16, 32, 64, 128)
        scale: The factor of a
        causal: Mask the entries right of the diagonal
        all_outputs: Return a dict of all the outputs, and not only the first.
        reference: Compute on the CPU in float64, and round the results.

    Outputs:
        y: like a
        da: like a
        drel: like rel
    """
@overload
def blocksparse_softmax(
    a: _Like, layout: Array, rel: Array = ..., dy: Array = ..., *, block: int, scale: float = ...,
    causal: bool = ..., all_outputs: Literal[True], reference: bool = ...,
) -> dict[str, _Like]: ...
