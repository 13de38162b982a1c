"""Sparse matrices as the arguments and the results of the CSR operators."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._arrays import TYPE_NAMES, Array, bits_of, is_torch, numpy_dtype, type_name
from ._operators import Operator, Tensors
from ._tensor import Tensor, as_numpy


@dataclass(frozen=True, eq=False)
class Csr:
    """A CSR matrix of any arrays. It holds what SciPy cannot: 16-bit floats, a batch, GPU memory.

    The CSR operators take it as `matrix`, and then give one. `torch.compile` can trace it.
    """

    indptr: Array
    """[M + 1]."""
    indices: Array
    """[nnz]."""
    values: Array
    """[nnz] or [Z, nnz]. `csr_sddmm` takes `None` too."""
    shape: tuple[int, int]
    """M and N."""

    def numpy(self) -> Any:
        """The matrix on the host: a SciPy array where that can hold it, and else a `Csr`."""
        values = None if self.values is None else as_numpy("values", self.values)
        indptr, indices = as_numpy("indptr", self.indptr), as_numpy("indices", self.indices)
        matrix = Csr(indptr, indices, values, self.shape)
        if not _fits_scipy(matrix.values):
            return matrix
        import scipy.sparse

        return _in_scipy(matrix, scipy.sparse.csr_array)


def is_matrix(value: Any) -> bool:
    if is_torch(value):
        return bool(value.is_sparse or str(value.layout).startswith("torch.sparse"))
    return isinstance(value, Csr) or hasattr(value, "tocsr")


def as_csr(matrix: Any, keeps_order: bool = False) -> Csr:
    """With `keeps_order`, the entries must stay as the matrix stores them."""
    if isinstance(matrix, Csr):
        return matrix
    if not is_matrix(matrix) or matrix.ndim != 2:
        raise ValueError(
            "tensor `matrix`: expected a sparse matrix of two dimensions, of SciPy's or PyTorch's "
            f"or a Csr, got {type(matrix).__name__}"
        )
    own = matrix.to_sparse_csr() if is_torch(matrix) else matrix.tocsr()
    is_csr = matrix.layout == own.layout if is_torch(matrix) else matrix.format == "csr"
    if keeps_order and not is_csr:
        raise ValueError("tensor `values`: their order is unclear, since the matrix is not CSR")
    if is_torch(matrix):
        return Csr(own.crow_indices(), own.col_indices(), own.values(), tuple(own.shape))
    # To SciPy, repeated entries are one, and a softmax must agree.
    if not keeps_order and not own.has_canonical_format:
        own = own.copy()
        own.sum_duplicates()
    return Csr(own.indptr, own.indices[: own.nnz], own.data[: own.nnz], own.shape)


def with_values_in(values: NDArray[Any], dtype: str) -> NDArray[Any]:
    """A SciPy matrix cannot have 16-bit floats and is float64 by default, so it is converted."""
    if values.dtype.name == dtype or values.dtype.kind not in "biuf":
        return values
    message = f"the matrix's {values.dtype} values are converted to {dtype}"
    warnings.warn(message, stacklevel=4)
    return values.astype(numpy_dtype(dtype))


def split(operator: Operator, tensors: Tensors) -> tuple[Tensors, Csr]:
    """The inputs with the matrix's arrays in its place, and those arrays."""
    given = tensors["matrix"]
    matrix = as_csr(given, keeps_order="values" in tensors)
    parts = {"indptr": matrix.indptr, "indices": matrix.indices}
    for name in parts:
        if name in tensors:
            raise ValueError(f"tensor `{name}`: it is given twice, by `matrix` too")
    _check_sides(matrix, tensors)
    if "values" in operator.inputs and matrix.values is not None and "values" not in tensors:
        parts["values"] = matrix.values
        if hasattr(given, "tocsr"):
            parts["values"] = with_values_in(matrix.values, _float_type(tensors))
    parts.update(tensors)
    return {n: parts[n] for n in operator.inputs if n in parts and n != "matrix"}, matrix


def join(given: Any, pattern: Csr, values: Array) -> Any:
    """A result for each entry of the matrix `given`, as a matrix of its kind where one can be."""
    matrix = Csr(pattern.indptr, pattern.indices, values, pattern.shape)
    if isinstance(given, Csr):
        return matrix
    if is_torch(values) and values.ndim == 1:
        from .torch._tensors import sparse_tensor

        return sparse_tensor(matrix)
    if hasattr(given, "tocsr") and _fits_scipy(values):
        import scipy.sparse

        is_old = scipy.sparse.isspmatrix(given)
        return _in_scipy(matrix, scipy.sparse.csr_matrix if is_old else scipy.sparse.csr_array)
    return matrix


def _check_sides(matrix: Csr, tensors: Tensors) -> None:
    """The operators take M and N from their tensors, and so would not see these faults."""
    rows, columns = matrix.shape
    if _shape("indptr", matrix.indptr) != (rows + 1,):
        raise ValueError(f"tensor `indptr`: a matrix of {rows} rows needs {rows + 1} entries")
    shape = _shape("b", tensors["b"]) if "b" in tensors else ()
    if len(shape) >= 2 and shape[-2] != columns:
        raise ValueError(f"tensor `b`: has {shape[-2]} rows, but the matrix has {columns} columns")


def _shape(name: str, value: Array) -> tuple[int, ...]:
    return tuple(value.shape if hasattr(value, "shape") else bits_of(name, value).array.shape)


def _float_type(tensors: Tensors) -> str:
    """That of the dense tensors. If it is none that operators take, they are what gets refused."""
    for name, value in tensors.items():
        if name != "matrix":
            if isinstance(value, Tensor):
                own = TYPE_NAMES[value._native.dtype]
            else:
                own = type_name(value.dtype) if is_torch(value) else bits_of(name, value).dtype
            return own if own in ("float16", "bfloat16") else "float32"
    return "float32"


def _fits_scipy(values: Array) -> bool:
    return isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype == np.float32


def _in_scipy(matrix: Csr, kind: Any) -> Any:
    # SciPy sorts in place, so no two matrices may share their lists.
    return kind((matrix.values, matrix.indices.copy(), matrix.indptr.copy()), shape=matrix.shape)
