"""The sigma schedule, built on the CPU and copied to the GPU."""

import torch

import timing
from accuracy import Check, compare, worst
from model import Case, Suite, Variant, Workload, number
from tensors import DEVICE

# Sigmas and timesteps.
Schedule = tuple[torch.Tensor, torch.Tensor]


def schedule(steps: int, shift: float) -> Schedule:
    base = torch.linspace(1.0, 0.0, steps, dtype=torch.float32)
    sigmas = torch.unique_consecutive(shift * base / (1 + (shift - 1) * base))
    return sigmas.to(DEVICE), (1 - sigmas[:-1]).to(DEVICE)


def reference(steps: int, shift: float) -> Schedule:
    """In float64, rounded to float32 after each step of the definition."""

    def rounded(value: torch.Tensor | float) -> torch.Tensor:
        return torch.as_tensor(value, dtype=torch.float64).float().double()

    i = torch.arange(steps, dtype=torch.float64)
    step = rounded(-1 / (steps - 1))
    base = rounded(torch.where(i < steps // 2, 1 + step * i, 0 - step * (steps - 1 - i)))
    denominator = rounded(1 + rounded(rounded(shift - 1) * base))
    sigmas = torch.unique_consecutive(rounded(rounded(rounded(shift) * base) / denominator))
    return sigmas, rounded(1 - sigmas[:-1])


def build(case: Case, _variant: str, _seed: int) -> Workload:
    steps, shift = int(case["steps"]), float(case["shift"])

    def check(outputs: Schedule) -> Check:
        expected = reference(steps, shift)
        if len(outputs[0]) != len(expected[0]):
            # Other roundings merge other neighbours, and then no elements correspond.
            miss = f"{len(outputs[0])} sigmas instead of {len(expected[0])}"
            return Check(abs(len(outputs[0]) / len(expected[0]) - 1), 0.0, 1, [miss])
        return worst([compare(o.cpu(), e, 0.0) for o, e in zip(outputs, expected, strict=True)])

    return Workload(call=lambda: schedule(steps, shift), check=check, sample=timing.wall)


SUITE = Suite(
    "sigma",
    (
        number("steps", 25, 50, 1000, 1000000, low=2, high=2**24),
        number("shift", 3, 12, low=1e-4, high=1e30, whole=False),
    ),
    (Variant("cpu-upload", peer_of=("gpu", "cpu-upload")),),
    build,
)
