"""Sparse matrices as arguments and results."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.special
import torch
import wgsparse
from cases import MATRIX
from support import assert_close, normal

A, B = normal(7, 5), normal(9, 5)
DENSE = MATRIX.toarray().astype(float)
SAMPLED = A.astype(float) @ B.T * (DENSE != 0)
SOFTMAX = scipy.special.softmax(np.where(DENSE != 0, DENSE, -1e300), 1) * (DENSE != 0)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "dia"])
@pytest.mark.parametrize("kind", [sp.csr_array, sp.csr_matrix])
def test_scipy_gives_scipy(form, kind):
    matrix = kind(MATRIX).asformat(form)
    assert_close(wgsparse.csr_spmm(matrix, B), DENSE @ B)
    results = wgsparse.csr_sddmm(matrix, A, B), wgsparse.csr_softmax(matrix)
    for result, truth in zip(results, (SAMPLED, SOFTMAX), strict=True):
        assert type(result) is kind
        assert_close(result.toarray(), truth)


def test_repeated_entries_are_one_and_the_matrix_is_not_changed():
    matrix = sp.csr_array((np.float32([1, 2, 3]), [1, 0, 1], [0, 3]), shape=(1, 2))
    assert_close(wgsparse.csr_softmax(matrix).toarray(), scipy.special.softmax([[2.0, 4.0]], 1))
    assert matrix.indices.tolist() == [1, 0, 1]
    assert not np.shares_memory(wgsparse.csr_softmax(MATRIX).indices, MATRIX.indices)


def test_a_matrix_takes_the_dense_type_with_a_warning():
    with pytest.warns(UserWarning, match="float64 values are converted to float32"):
        assert_close(wgsparse.csr_spmm(MATRIX.astype(float), B), DENSE @ B)
    with pytest.warns(UserWarning, match="converted to float16"):
        assert wgsparse.csr_spmm(MATRIX, B.astype(np.float16)).dtype == np.float16


def test_what_scipy_cannot_hold_is_a_csr():
    batch = wgsparse.csr_sddmm(MATRIX, np.stack([A, -A]), np.stack([B, B]))
    assert isinstance(batch, wgsparse.Csr)
    assert_close(wgsparse.csr_spmm(batch, B), np.stack([SAMPLED, -SAMPLED]) @ B)


def test_a_matrix_stays_on_the_device():
    matrix, a, b = map(wgsparse.to_device, (MATRIX, A, B))
    sampled = wgsparse.csr_sddmm(matrix, a, b)
    assert isinstance(sampled.values, wgsparse.Tensor)
    assert_close(sampled.numpy().toarray(), SAMPLED)
    assert_close(wgsparse.csr_spmm(wgsparse.csr_softmax(matrix), b), SOFTMAX @ B)
    # The same `indices` under other rows are another pattern.
    indptr = wgsparse.to_device([0] * 7 + [MATRIX.nnz])
    last_row = wgsparse.csr_spmm(wgsparse.Csr(indptr, matrix.indices, matrix.values, (7, 9)), b)
    assert_close(last_row.numpy()[-1], DENSE.sum(0) @ B)


def sparse_attention(matrix, a, b):
    return wgsparse.csr_spmm(wgsparse.csr_softmax(wgsparse.csr_sddmm(matrix, a, b)), b)


LISTS = wgsparse.Csr(torch.tensor(MATRIX.indptr), torch.tensor(MATRIX.indices), None, MATRIX.shape)


@pytest.mark.parametrize(
    ("function", "matrix"),
    [
        (sparse_attention, MATRIX),
        (sparse_attention, torch.tensor(DENSE).to_sparse()),
        (torch.compile(sparse_attention, backend="aot_eager", fullgraph=True), LISTS),
    ],
)
def test_gradients_pass_through_matrices(function, matrix):
    given, exact = (
        [torch.tensor(x, dtype=t, requires_grad=True) for x in (A, B)]
        for t in (torch.float32, torch.float64)
    )
    stored = torch.tensor(DENSE != 0)
    truth = ((exact[0] @ exact[1].T).masked_fill(~stored, -1e300).softmax(1) * stored) @ exact[1]
    for result in function(matrix, *given), truth:
        result.square().sum().backward()
    for tensor, true in zip(given, exact, strict=True):
        assert_close(tensor.grad, true.grad)


def test_values_may_be_trained_under_a_fixed_pattern():
    values = torch.tensor(MATRIX.data, requires_grad=True)
    wgsparse.csr_spmm(MATRIX, B, values=values).backward(torch.tensor(A))
    assert_close(values.grad, SAMPLED[MATRIX.nonzero()])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wgsparse.csr_spmm(MATRIX, normal(10, 5)), "has 10 rows, but the matrix has 9"),
        (lambda: wgsparse.csr_sddmm(MATRIX, B, B), "describes 7 rows, but `a` has 9"),
        (lambda: wgsparse.csr_spmm(DENSE, B), "expected a sparse matrix"),
        (lambda: wgsparse.csr_spmm(MATRIX.tocsc(), B, values=MATRIX.data), "order is unclear"),
        (lambda: wgsparse.csr_spmm(MATRIX, B, indices=[0]), "given twice"),
        (lambda: wgsparse.csr_spmm(LISTS, B), "`values`: is missing"),
        (lambda: wgsparse.csr_softmax(MATRIX.astype(complex)), "complex128"),
        (lambda: wgsparse.csr_spmm(wgsparse.Csr([0, 1], [9], A[0, :1], (1, 9)), B), "entry 0 is 9"),
    ],
)
def test_bad_matrices_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
