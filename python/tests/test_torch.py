"""Autograd, torch.library's own checks, and torch.compile."""

import pytest
import torch
import wgsparse
import wgsparse.torch
from cases import CASES, QKV, attention
from support import assert_close, normal, run_python

each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def check_gradients(case, function, dtype=torch.float32, bound=5e-5):
    tensors = case.in_torch(dtype)
    exact = {
        name: tensor.detach().double().requires_grad_() if tensor.is_floating_point() else tensor
        for name, tensor in tensors.items()
    }
    result, truth = function(tensors), case.truth(**exact)
    assert result.dtype == dtype
    assert_close(result, truth, bound)
    assert result.requires_grad == bool(case.differentiable)
    if case.differentiable:
        gradient = torch.tensor(normal(*result.shape)).to(dtype)
        result.backward(gradient)
        truth.backward(gradient.double())
        for name in case.differentiable:
            assert_close(tensors[name].grad, exact[name].grad, bound)


@each_case
@pytest.mark.parametrize("reference", [False, True])
def test_gradients_are_autograds(case, reference):
    check_gradients(case, lambda tensors: case(tensors, reference=reference))


def test_bf16_has_gradients():
    check_gradients(CASES["linear"], CASES["linear"], torch.bfloat16, 4e-3)


@pytest.mark.parametrize("case", [CASES["nt"], CASES["linear"]])
def test_products_have_second_derivatives(case):
    def second(result, tensors):
        first, other = (tensors[name] for name in case.differentiable[:2])
        (gradient,) = torch.autograd.grad(result.square().sum(), first, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), other)[0]

    tensors, exact = case.in_torch(), case.in_torch(torch.float64)
    assert_close(second(case(tensors), tensors), second(case.truth(**exact), exact))


@each_case
def test_opcheck_passes(case):
    operator = getattr(torch.ops.wgsparse, case.operator).default
    results = torch.library.opcheck(operator, (), case.in_torch() | case.flags)
    assert set(results.values()) == {"SUCCESS"}


@each_case
def test_compiling_keeps_one_graph(case):
    torch.compiler.reset()
    check_gradients(case, torch.compile(case, backend="aot_eager", fullgraph=True))


def test_a_block_sparse_chain_is_one_graph_without_being_asked():
    def attend(q, k, layout):
        scores = wgsparse.blocksparse_matmul(q, k, layout, mode="sdd", block=16, trans_b=True)
        weights = wgsparse.blocksparse_softmax(scores / 2, layout, block=16)
        return wgsparse.blocksparse_matmul(weights, k, layout, mode="dsd", block=16)

    graphs = []
    compiled = torch.compile(attend, backend=lambda graph, _: graphs.append(graph) or graph)
    q, k = torch.randn(2, 1, 1, 32, 5)
    for layout in torch.tensor([[[[1, 0], [1, 1]]], [[[1, 0], [0, 1]]]]):
        assert torch.equal(compiled(q, k, layout), attend(q, k, layout))
    assert len(graphs) == 1


def test_one_graph_serves_every_length():
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    def doubled(q, k, v):
        return 2 * wgsparse.attention(q, k, v, causal=True)

    compiled = torch.compile(doubled, backend=backend, fullgraph=True, dynamic=True)
    for rows, keys in (19, 35), (17, 33), (18, 30):
        q, k, v = (torch.tensor(QKV[n][:, :, : rows if n == "q" else keys]) for n in "qkv")
        assert_close(compiled(q, k, v), 2 * attention(q.double(), k.double(), v.double()))
    assert len(graphs) == 1


def test_a_size_that_is_not_only_repeated_gets_its_own_graph():
    compiled = torch.compile(
        lambda x: wgsparse.gelu_sparse(x).shape, backend="eager", fullgraph=True, dynamic=True
    )
    for rows, columns in (4, 8), (4, 12), (6, 6), (5, 6):
        assert compiled(torch.ones(rows, columns)) == (rows, columns // 2)


def test_the_first_call_of_a_process_may_be_compiled_by_inductor():
    run_python("""
        import torch, wgsparse
        x, w = torch.randn(3, 5, requires_grad=True), torch.randn(7, 5)
        compiled = torch.compile(lambda x: wgsparse.grouped_gemm(x, w[None], [3]), fullgraph=True)
        compiled(x).backward(torch.ones(3, 7))
        torch.testing.assert_close(x.grad, w.sum(0).expand(3, 5))
    """)


def test_a_result_may_be_changed_in_place():
    x, w = torch.ones(5, dtype=torch.bfloat16, requires_grad=True), torch.ones(7, 5).bfloat16()
    wgsparse.linear(x, w).mul_(2).sum().backward()
    assert x.grad.tolist() == [14] * 5


def test_a_gradient_is_never_lost_unseen():
    x = torch.ones(2, 8, requires_grad=True)
    with pytest.raises(NotImplementedError, match="gelu_sparse has no gradient for `x`"):
        wgsparse.gelu_sparse(x).sum().backward()

    with pytest.raises(NotImplementedError, match="no forward-mode"):
        torch.func.jvp(wgsparse.linear, (x, x), (x, x))

    tensors = CASES["attention"].in_torch()
    outputs = wgsparse.attention(**tensors, all_outputs=True)
    assert not outputs["lse"].requires_grad
    (dq,) = torch.autograd.grad(outputs["o"].sum(), tensors["q"], create_graph=True)
    with pytest.raises(RuntimeError, match="attention_backward"):
        dq.sum().backward()

    w = wgsparse.to_device(x)
    for first, second in (x, w), (w, x):
        with pytest.raises(ValueError, match="requires a gradient"):
            wgsparse.linear(first, second)
        with torch.no_grad():
            assert_close(wgsparse.linear(first, second), [[8, 8], [8, 8]])


def test_results_are_on_the_device_of_the_inputs():
    x = torch.empty(2, 8, device="meta")
    y = wgsparse.linear(x, torch.empty(3, 8, device="meta"))
    assert (y.device, y.shape) == (x.device, (2, 3))
    with pytest.raises(ValueError, match="`w`: it is on cpu, but the first is on meta"):
        wgsparse.linear(x, torch.ones(3, 8))
    with pytest.raises(ValueError, match="has no values"):
        wgsparse.to_device(x)
