"""The kinds of array that a function takes."""

import ml_dtypes
import numpy as np
import pytest
import torch
import wgsparse
from support import assert_close, normal

ARRAY = normal(6, 10)


class OnlyDlpack:
    def __init__(self, array, device=(1, 0)):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, lambda: device


class OldDlpack(OnlyDlpack):
    """Knows only the capsule without a version."""

    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


@pytest.mark.parametrize(
    "array",
    [
        ARRAY.T,
        ARRAY[::-2, 1::3],
        ARRAY[2:3, 4:5],
        ARRAY[:, 3],
        np.broadcast_to(ARRAY[0], (3, 10)),
        ARRAY.astype(">f4"),
        ARRAY.astype(ml_dtypes.bfloat16)[:, ::2],
        np.frombuffer(b"\0" + ARRAY.tobytes(), np.float32, offset=1),
        np.array(1.5, np.float16),
        ARRAY[:0],
        # Larger than the staging memory, with rows that are padded on the GPU and without.
        normal(17_000, 1001),
        normal(17_000, 1024),
    ],
    ids=lambda array: f"{array.dtype} {array.shape} {array.strides}",
)
def test_any_layout_comes_back_the_same(array):
    tensor = wgsparse.to_device(array)
    assert (tensor.shape, tensor.dtype.name) == (array.shape, array.dtype.name)
    assert np.array_equal(tensor.numpy(), array)


def test_an_operator_takes_strided_arrays():
    assert_close(wgsparse.linear(ARRAY.T, ARRAY.T[::-3]), ARRAY.T.astype(float) @ ARRAY[:, ::-3])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("offer", [OnlyDlpack, OldDlpack, lambda tensor: tensor])
def test_dlpack_and_pytorch_keep_their_types(dtype, offer):
    tensor = torch.tensor(ARRAY).to(dtype).T[::2]
    array = wgsparse.to_device(offer(tensor)).numpy()
    assert f"torch.{array.dtype}" == str(dtype)
    assert np.array_equal(array.astype(np.float32), tensor.float().numpy())


@pytest.mark.parametrize("sizes", [[2, 4], (2, 4), np.uint8([2, 4]), torch.tensor([2, 4]).short()])
def test_indices_may_be_any_integers(sizes):
    result = wgsparse.grouped_gemm(ARRAY, np.stack([ARRAY, -ARRAY]), sizes)
    assert_close(result, ARRAY.astype(float) @ ARRAY.T * np.repeat([1, -1], [2, 4])[:, None])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (ARRAY.astype(np.float64), "its type is float64"),
        (torch.tensor(ARRAY).double(), "its type is float64"),
        (ARRAY.tolist(), "its type is float64"),
        (ARRAY.astype(np.complex64), "its type is complex64"),
        (ARRAY.astype(ml_dtypes.float8_e4m3fn), "its type is float8"),
        (torch.tensor(ARRAY).to(torch.float8_e5m2), "its type is float8"),
        (ARRAY.astype(np.int64), "expected a float type, got i64"),
        (ARRAY.astype(str), "its type is str"),
        (ARRAY.astype(object), "expected plain numbers"),
        (np.ma.masked_less(ARRAY, 0), "expected plain numbers"),
        (torch.tensor(ARRAY).to_sparse(), "expected a dense tensor"),
        (OnlyDlpack(ARRAY, device=(2, 0)), "it is on another device"),
        ("x.npy", "expected an array, got str"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_nothing_is_converted_in_silence(value, message):
    with pytest.raises(ValueError, match=f"tensor `x`: {message}"):
        wgsparse.gelu_sparse(value)


def test_to_device_converts_when_it_is_asked_to():
    for dtype in "bf16", "bfloat16", torch.bfloat16, ml_dtypes.bfloat16:
        tensor = wgsparse.to_device(ARRAY.astype(np.float64), dtype)
        assert np.array_equal(tensor.numpy(), ARRAY.astype(ml_dtypes.bfloat16))
    with pytest.raises(ValueError, match="must be float32, float16 or bfloat16, not int8"):
        wgsparse.to_device(ARRAY, np.int8)


def test_the_first_tensor_decides_where_the_result_is():
    on_device = wgsparse.to_device(ARRAY)
    for x, kind in (ARRAY, np.ndarray), (torch.tensor(ARRAY), torch.Tensor):
        for result in wgsparse.linear(x, on_device), wgsparse.linear(on_device, x):
            assert_close(result, ARRAY.astype(float) @ ARRAY.T)
        assert isinstance(wgsparse.linear(x, on_device), kind)
        assert isinstance(wgsparse.linear(on_device, x), wgsparse.Tensor)
