"""Measures what the Python package adds to a kernel's time: the host's part of a call on device
tensors, the transfer of arrays, and the way of PyTorch's tensors through host memory.

    python benches/python_calls.py [--megabytes 1 16 256]
"""

import argparse
import importlib.util
import statistics
from collections.abc import Callable
from functools import partial
from time import perf_counter, process_time
from typing import Any

import numpy as np
import wgsparse
from numpy.typing import NDArray

# A chain's bound in f16.
BOUND = 2e-3
random = np.random.default_rng(0)


def normal(*shape: int, deviation: float = 1.0) -> NDArray[np.float16]:
    return (deviation * random.standard_normal(shape, np.float32)).astype(np.float16)


def require_close(name: str, result: Any, truth: Any) -> None:
    result, truth = np.asarray(result, np.float64), np.asarray(truth, np.float64)
    error = np.linalg.norm(result - truth) / np.linalg.norm(truth)
    if not error <= BOUND:
        raise SystemExit(f"{name} is wrong: its relative error is {error:.1e}")


def median_seconds(work: Callable[[], object], rounds: int) -> float:
    """The first run is not timed."""
    times = []
    for _ in range(rounds + 1):
        started = perf_counter()
        work()
        times.append(perf_counter() - started)
    return statistics.median(times[1:])


def small_calls() -> dict[str, Callable[..., Any]]:
    def weights(*shape: int) -> Any:
        return wgsparse.to_device(normal(*shape, deviation=shape[-1] ** -0.5))

    x, sizes = wgsparse.to_device(normal(8, 512)), wgsparse.to_device([2, 0, 5, 1])
    q, k, v = (wgsparse.to_device(normal(1, 8, rows, 64)) for rows in (1, 256, 256))
    lists = (wgsparse.to_device(a) for a in (np.arange(0, 513, 4), np.arange(512) % 8))
    matrix = wgsparse.Csr(*lists, values=weights(512), shape=(128, 8))  # type: ignore[misc]
    ffn = weights(1024, 512), weights(1024, 512), weights(512, 1024)
    moe = weights(8, 512), weights(8, 128, 512), weights(8, 128, 512), weights(8, 512, 128)
    return {
        "gelu_sparse": partial(wgsparse.gelu_sparse, x),
        "linear": partial(wgsparse.linear, x, weights(512, 512)),
        "attention": partial(wgsparse.attention, q, k, v, causal=True),
        "csr_spmm": partial(wgsparse.csr_spmm, matrix, x),
        "grouped_gemm": partial(wgsparse.grouped_gemm, x, weights(4, 256, 512), sizes),
        "moe": partial(wgsparse.moe, x, *moe, top_k=2),
        "sparse_ffn": partial(wgsparse.sparse_ffn, x, *ffn),
    }


def time_calls(device: wgsparse.Device, calls: int, rounds: int) -> None:
    print(
        "| call on device tensors, µs | until it returns | CPU time of all threads | until done |"
    )
    print("|---|--:|--:|--:|")
    for name, call in small_calls().items():
        samples = []
        for _ in range(rounds + 1):
            started, cpu_started = perf_counter(), process_time()
            for _ in range(calls):
                result = call()
            returned = perf_counter() - started
            # Asking for this submits the last calls. A wait would spin, and so count as CPU time.
            _ = device.allocated_bytes
            cpu = process_time() - cpu_started
            device.synchronize()
            samples.append([returned, cpu, perf_counter() - started])
        require_close(name, result, call(reference=True))
        figures = np.median(samples[1:], axis=0) / calls * 1e6
        print(f"| `{name}` |", " | ".join(f"{figure:.0f}" for figure in figures), "|")


def time_transfers(device: wgsparse.Device, megabytes: int, rounds: int) -> None:
    array = random.random((megabytes * 256, 1024), np.float32)

    def upload() -> Any:
        tensor = wgsparse.to_device(array)
        device.synchronize()
        return tensor

    kept: list[Any] = []
    works = upload, lambda: kept.append(upload()), upload().numpy
    rates = [array.nbytes / median_seconds(work, rounds) / 1e9 for work in works]
    if not np.array_equal(kept[-1].numpy(), array):
        raise SystemExit(f"{megabytes} MiB came back changed")
    print(f"| {megabytes} MiB |", " | ".join(f"{rate:.1f}" for rate in rates), "|")


def time_pytorch(tokens: int, rounds: int) -> None:
    import torch

    print(f"| causal attention of [1, 16, {tokens}, 128] in f16, ms | forward | and backward |")
    print("|---|--:|--:|")
    q, k, v, do = arrays = [normal(1, 16, tokens, 128) for _ in range(4)]
    timings = (wgsparse.time(wgsparse.attention, q, k, v, do=d, causal=True) for d in (None, do))
    print("| the kernels alone |", " | ".join(f"{t.median_ms:.2f}" for t in timings), "|")
    # The timing has checked these against the reference.
    truth = wgsparse.attention(q, k, v, do=do, causal=True, all_outputs=True)
    ours = partial(wgsparse.attention, causal=True)
    sdpa = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=True)

    def measure(name: str, attention: Callable[..., Any], place: str) -> None:
        *inputs, gradient = (torch.from_numpy(array).to(place) for array in arrays)
        inputs = [tensor.requires_grad_() for tensor in inputs]

        def step(has_backward: bool) -> dict[str, Any]:
            o = attention(*inputs)
            gradients = torch.autograd.grad(o, inputs, gradient) if has_backward else ()
            if place == "cuda":
                torch.cuda.synchronize()
            return dict(zip(("o", "dq", "dk", "dv"), (o, *gradients), strict=False))

        for output, tensor in step(True).items():
            require_close(f"{output} of {name}", tensor.numpy(force=True), truth[output])
        times = (median_seconds(partial(step, both), rounds) for both in (False, True))
        print(f"| {name} |", " | ".join(f"{1e3 * seconds:.2f}" for seconds in times), "|")

    measure("on PyTorch's CPU tensors", ours, "cpu")
    if torch.cuda.is_available():
        measure("on PyTorch's CUDA tensors", ours, "cuda")
        measure("PyTorch's own SDPA on those", sdpa, "cuda")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[1, 16, 256, 1024])
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--calls", type=int, default=100, help="between two waits for the GPU")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    device = wgsparse.current_device()
    print(f"{device.adapter.name} ({device.adapter.driver})\n")
    time_calls(device, options.calls, options.rounds)
    print("\n| array, GB/s | to the GPU | to newly allocated memory | to the host |")
    print("|--:|--:|--:|--:|")
    for megabytes in options.megabytes:
        time_transfers(device, megabytes, options.rounds)
        device.empty_cache()
    if importlib.util.find_spec("torch"):
        print()
        time_pytorch(options.tokens, options.rounds)
    else:
        print("\nPyTorch is not installed, so its tensors are not timed.")


if __name__ == "__main__":
    main()
