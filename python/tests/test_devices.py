"""Adapters, what a device keeps, threads, forks, and the failures that are not bad input."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import wgsparse
from cases import CASES
from support import DATA, assert_close, normal, run_python

X, W = normal(4, 6), normal(3, 6)
Y = X.astype(float) @ W.T


def test_an_adapter_and_a_tier_can_be_chosen(own_device):
    adapter = wgsparse.adapters()[0]
    assert own_device.adapter == adapter
    earlier = wgsparse.to_device(X)
    device = wgsparse.use(adapter.name, "portable")
    assert wgsparse.current_device() is device and device.tier == "portable"
    timing = wgsparse.time(wgsparse.linear, earlier, W, samples=1)
    assert (timing.adapter, timing.tier, timing.mode) == (adapter.name, "portable", "hot")
    assert wgsparse.linear(earlier, W).device is own_device
    with pytest.raises(ValueError, match="`w`: is on another device"):
        wgsparse.linear(earlier, wgsparse.to_device(W))
    device = wgsparse.use(adapter)
    assert device.adapter == adapter
    for options, message in [
        ({"adapter": "no such card"}, "no adapter matches"),
        ({"tier": "best"}, "portable"),
        ({"tuning": "absent.json"}, r"absent\.json"),
    ]:
        with pytest.raises(ValueError, match=message):
            wgsparse.use(**options)
    assert wgsparse.current_device() is device


def test_plans_and_memory_are_kept_within_a_bound(own_device):
    w = wgsparse.to_device(W)
    for _ in range(3):
        wgsparse.linear(X, w)
    allocated = own_device.allocated_bytes
    wgsparse.linear(X, w)
    assert (own_device.cached_plans, own_device.allocated_bytes) == (1, allocated)
    for columns in range(1, 80):
        wgsparse.csr_softmax(values=normal(columns), indptr=[0, columns], indices=range(columns))
    assert own_device.cached_plans == 64
    own_device.empty_cache()
    assert own_device.cached_plans == 0
    assert own_device.allocated_bytes == 3 * 32


def test_uploads_do_not_gather_their_staging_memory():
    program = """
        import resource, numpy as np, wgsparse
        array = np.ones((1024, 1024), np.float32)
        wgsparse.to_device(array).numpy()
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        for _ in range(256):
            wgsparse.to_device(array)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    """
    assert int(run_python(program)) < 256 * 1024


def test_memory_is_used_again_only_when_its_tensor_is_gone():
    x, w = wgsparse.to_device(X), wgsparse.to_device(W)
    kept = wgsparse.linear(x, w)
    others = [wgsparse.linear(wgsparse.to_device(factor * X), w) for factor in range(5)]
    assert_close(kept, Y)
    assert_close(others, np.arange(5)[:, None, None] * Y)


def test_waiting_calls_keep_their_order_with_uploads():
    ones, total = wgsparse.to_device(np.ones((1, 1), np.float32)), 0
    running = ones
    for step in range(300):
        # Each upload takes the memory of one that a call may not yet have read.
        running = wgsparse.linear(running, ones, bias=np.float32([step]))
        for _ in range(step % 50):
            running = wgsparse.linear(running, ones, residual=ones)
        total += step + step % 50
    assert running.numpy().item() == 1 + total


def test_a_repeated_call_sees_other_flags():
    tensors = {name: wgsparse.to_device(a) for name, a in CASES["sparse_ffn"].tensors.items()}
    for rate in 1, 1, 2, 2:
        outputs = CASES["sparse_ffn"](tensors, balance_rate=rate, all_outputs=True)
        assert abs(outputs["bias_next"].numpy() - tensors["bias"]).max() == pytest.approx(rate)
        del outputs


def test_threads_may_call_at_once():
    def product(factor):
        return wgsparse.linear(factor * X, W), wgsparse.linear(wgsparse.to_device(factor * X), W)

    with ThreadPoolExecutor(8) as pool:
        for factor, results in enumerate(pool.map(product, range(200))):
            assert_close(results, [factor * Y] * 2)


def test_python_runs_while_the_gpu_works():
    program = """
        import sys, threading, time, numpy as np, wgsparse
        x, steps = wgsparse.to_device(np.ones((512, 512), np.float32)), 0

        def count():
            global steps
            while True:
                steps += 1
                time.sleep(0)

        # A thread now gets the GIL only when another gives it up.
        sys.setswitchinterval(1000)
        threading.Thread(target=count, daemon=True).start()
        before = steps
        wgsparse.linear(x, x).device.synchronize()
        print(steps > before)
    """
    assert run_python(program) == "True\n"


def test_exhausted_memory_is_its_own_error():
    empty = np.empty((2**21, 0), np.float32)
    with pytest.raises(wgsparse.OutOfMemoryError, match="tensor `y`") as raised:
        wgsparse.linear(empty, empty[: 2**16])
    assert isinstance(raised.value, MemoryError)
    assert_close(wgsparse.linear(X, W), Y)


def test_a_lost_device_is_its_own_error(own_device):
    x = wgsparse.to_device(X)
    own_device.close()
    for call in x.numpy, lambda: wgsparse.linear(x, W), lambda: wgsparse.to_device(X):
        with pytest.raises(wgsparse.DeviceLostError):
            call()
    wgsparse.use()
    assert_close(wgsparse.linear(X, W), Y)


def test_a_missing_adapter_is_its_own_error_and_the_reference_needs_none():
    program = """
        import numpy as np, wgsparse
        x = np.ones((1, 2), np.float32)
        try:
            wgsparse.linear(x, x)
        except wgsparse.NoAdapterError:
            print(wgsparse.adapters(), wgsparse.linear(x, x, reference=True))
    """
    drivers = "VK_DRIVER_FILES", "VK_ICD_FILENAMES", "__EGL_VENDOR_LIBRARY_FILENAMES"
    assert run_python(program, **dict.fromkeys(drivers, "/nonexistent.json")) == "[] [[2.]]\n"


def test_a_panic_is_an_ordinary_error():
    weights = wgsparse.load(DATA / "checkpoints" / "blocks.gguf", "q4_k")
    with pytest.raises(wgsparse.Error, match="a fault in wgsparse itself"):
        # The package itself never passes a buffer of the wrong size.
        weights._native.read(np.empty(1, np.uint8))


def test_a_fork_after_the_first_use_is_an_error():
    program = """
        import os, sys, numpy as np, wgsparse
        x, held = np.ones((1, 2), np.float32), []

        def in_child(*calls):
            if pid := os.fork():
                assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7
                return
            for call in calls:
                try:
                    print(call())
                except wgsparse.ForkError:
                    print("refused")
            sys.exit(7)

        in_child(lambda: wgsparse.linear(x, x))
        held.append(wgsparse.to_device(x))
        in_child(
            lambda: wgsparse.linear(x, x),
            lambda: wgsparse.linear(x, x, reference=True),
            wgsparse.use,
            lambda: held.pop().numpy(),
        )
        print(wgsparse.linear(held[0], x).numpy())
    """
    assert run_python(program).split() == ["[[2.]]", *["refused"] * 4, "[[2.]]"]
