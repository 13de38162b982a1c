"""Every operator on NumPy arrays, on device tensors and by its reference."""

import inspect
import zlib

import ml_dtypes
import numpy as np
import pytest
import scipy.special
import torch
import wgsparse
from cases import CASES, QKV
from support import DATA, assert_close, normal, read_safetensors
from wgsparse._operators import OPERATORS

each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def test_every_operator_has_a_case():
    assert {case.operator for case in CASES.values()} | {"sigma_schedule"} == set(OPERATORS)


@each_case
@pytest.mark.parametrize("reference", [False, True])
def test_arrays_give_an_array(case, reference):
    result = case(case.tensors, reference=reference)
    assert type(result) is np.ndarray and result.dtype == np.float32 and result.flags.writeable
    assert_close(result, case.expected())


@each_case
def test_device_tensors_stay_there(case):
    tensors = {name: wgsparse.to_device(array) for name, array in case.tensors.items()}
    result = case(tensors)
    assert isinstance(result, wgsparse.Tensor)
    assert_close(result.numpy(), case.expected())
    assert_close(case(tensors, reference=True), case.expected())


@each_case
def test_a_call_is_checked_and_timed(case):
    function = getattr(wgsparse, case.operator)
    timing = wgsparse.time(function, **case.tensors, **case.flags, samples=3, timing="cold")
    assert (len(timing.samples_ms), timing.mode) == (3, "cold")
    assert 0 < timing.q20_ms <= timing.median_ms <= timing.q80_ms
    assert 0 < timing.relative_error < 5e-5


def test_tensors_come_in_the_manuals_order():
    def tensors(function):
        parameters = inspect.signature(function).parameters.values()
        return " ".join(p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD)

    assert tensors(wgsparse.attention) == "q k v layout lengths do mask sinks"
    assert tensors(wgsparse.moe) == "x w_router w_gate w_up w_down indices weights"
    assert tensors(wgsparse.grouped_gemm) == "a b sizes offsets"
    assert "[Z, H, M, d]" in wgsparse.attention.__doc__


@pytest.mark.parametrize("convert", [np.asarray, wgsparse.to_device, torch.tensor])
def test_a_gradient_input_adds_the_gradients_to_all_outputs(convert):
    case, do = CASES["attention"], normal(*QKV["q"].shape)
    outputs = case({n: convert(a) for n, a in {**QKV, "do": do}.items()}, all_outputs=True)
    assert list(outputs) == ["o", "lse", "dq", "dk", "dv"]
    exact = case.in_torch(torch.float64)
    case.truth(**exact).backward(torch.tensor(do).double())
    for name, tensor in exact.items():
        assert_close(outputs[f"d{name}"], tensor.grad)


def test_the_ffn_gives_its_choice_its_load_and_the_next_bias():
    case = CASES["sparse_ffn"]
    outputs = case(case.tensors, balance_rate=0.25, all_outputs=True)
    assert list(outputs) == ["y", "indices", "load", "bias_next"]
    load = np.bincount(outputs["indices"].ravel(), minlength=5)
    assert outputs["load"].dtype == np.int32 and outputs["load"].tolist() == load.tolist()
    assert_close(outputs["bias_next"], case.tensors["bias"] + 0.25 * np.sign(load.mean() - load))

    given = {**case.tensors, "indices": outputs["indices"]}
    with pytest.raises(ValueError, match="has no effect"):
        case(given)
    with pytest.warns(UserWarning, match="`bias` is not used"):
        assert_close(wgsparse.sparse_ffn(**given, group_size=8), outputs["y"])


@pytest.mark.parametrize(("dtype", "bound"), [(np.float16, 5e-4), (ml_dtypes.bfloat16, 4e-3)])
def test_16_bit_types_are_kept(dtype, bound):
    x, w = normal(3, 24).astype(dtype), normal(5, 24).astype(dtype)
    y = wgsparse.linear(x, w)
    assert y.dtype == dtype == wgsparse.linear(x, w, reference=True).dtype
    assert_close(y, x.astype(float) @ w.astype(float).T, bound)


def test_a_softmax_gradient_in_f16_keeps_its_small_entries():
    values, dy = np.float16([0, -16]), np.float16([0, 60000])
    y = scipy.special.softmax(values.astype(float))
    inputs = {"values": wgsparse.to_device(values), "dy": dy, "indptr": [0, 2], "indices": [0, 1]}
    gradient = wgsparse.csr_softmax(**inputs, all_outputs=True)["dvalues"]
    assert gradient.dtype == np.float16
    assert_close(gradient, y * (dy - y @ dy), 2e-3)
    assert wgsparse.time(wgsparse.csr_softmax, **inputs, samples=1).median_ms > 0


@pytest.mark.parametrize("reference", [False, True])
def test_the_sigma_schedule_has_pytorchs_bits(reference):
    rows = [line.split("\t") for line in (DATA / "sigma-crc32.tsv").read_text().splitlines()[1:]]
    for steps, shift, length, *checksums in (row for row in rows if row[0] in ("4", "50")):
        flags = {"steps": int(steps), "shift": float(shift), "reference": reference}
        sigmas, timesteps, evals = wgsparse.sigma_schedule(**flags, all_outputs=True).values()
        assert [f"{zlib.crc32(array):08x}" for array in (sigmas, timesteps)] == checksums
        assert evals.tolist() == [int(length) - 1]
    assert wgsparse.time(wgsparse.sigma_schedule, steps=50, shift=3, samples=1).median_ms > 0


def test_empty_tensors_work():
    assert wgsparse.linear(normal(0, 5), normal(7, 5)).shape == (0, 7)
    assert not wgsparse.grouped_gemm(normal(2, 5), normal(0, 7, 5), []).any()


def test_quantized_weights_load_and_stay_quantized():
    checkpoint = DATA / "checkpoints" / "blocks.gguf"
    decoded = read_safetensors(checkpoint.with_suffix(".expected.safetensors"))["q4_k"]
    w = wgsparse.load(checkpoint, "q4_k")
    assert (w.format, w.shape) == ("q4_k", decoded.shape)
    assert_close(w.numpy(), decoded, 1e-6)
    x = normal(3, w.shape[-1])
    call = (x, w, [3] + [0] * (w.shape[0] - 1))
    for result in wgsparse.grouped_gemm(*call), wgsparse.grouped_gemm(*call, reference=True):
        assert_close(result, x.astype(float) @ decoded[0].T)
    with pytest.raises(ValueError, match="`absent`: it is not in"):
        wgsparse.load(checkpoint, "absent")
    with pytest.raises(ValueError, match=r"`x`.*plain.*q4_k"):
        wgsparse.gelu_sparse(w)


def test_a_moe_layer_comes_from_a_checkpoint():
    model = DATA / "checkpoints" / "qwen2_moe"
    truth = read_safetensors(model.with_suffix(".expected.safetensors"))
    assert_close(wgsparse.moe(truth["x"], model=model, layer=1), truth["y"])
    with pytest.raises(ValueError, match=r"`w_router`.*takes only x"):
        wgsparse.moe(truth["x"], normal(2, 2), model=model, layer=1)


X, W = normal(4, 6), normal(3, 6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wgsparse.linear(X, W.T), "`w`: has rows of 3, but `x` has rows of 6"),
        (lambda: wgsparse.linear(X, W.astype(np.float16)), "`w`: expected the type f32, got f16"),
        (
            lambda: wgsparse.linear(X, W.astype(np.float16), reference=True),
            "`w`: expected the type",
        ),
        (lambda: wgsparse.linear(X), "needs `w`"),
        (lambda: wgsparse.linear(X, W, x=X), "`x` twice"),
        (lambda: wgsparse.linear(X, W, None, None, X), "at most 4 tensors"),
        (lambda: wgsparse.linear(X, W, causal=True), "no argument `causal`"),
        (lambda: wgsparse.attention(**QKV, causal="no"), "`causal`: expected bool"),
        (lambda: wgsparse.attention(**QKV, window=2.5), "`window`: expected int"),
        (lambda: wgsparse.attention(**QKV, window=-1), "invalid value '-1'"),
        (lambda: wgsparse.attention(**QKV, order="rows"), "use one of heads, tokens"),
        (lambda: wgsparse.attention(**QKV, lengths=[1, 99]), "`lengths`: entry 1 is 99"),
        (lambda: wgsparse.attention(**QKV, lengths=[1.0, 2.0]), "`lengths`"),
        (lambda: wgsparse.attention(**QKV, sinks=np.float16([0] * 4)), "`sinks`.*f32, got f16"),
        (lambda: wgsparse.grouped_gemm(X, W[None], [5]), "`sizes`: entry 0 is 5"),
        (lambda: wgsparse.grouped_gemm(X, W[None], [2**40]), "does not fit i32"),
        (lambda: wgsparse.gelu_sparse(np.empty((2**40, 0), np.float32)), "too large"),
        (lambda: wgsparse.sigma_schedule(steps=1, shift=3), "16777216"),
        (lambda: wgsparse.time(lambda: wgsparse.linear(X, W)), "expected an operator"),
        (lambda: wgsparse.time(wgsparse.linear, X, W, samples=0), "`samples` must be from 1"),
        (lambda: wgsparse.time(wgsparse.linear, X, W, timing="warm"), "hot, cold, wall"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
