"""Holds samples of a peer's output against float64, with wgsparse's bounds."""

import math
from dataclasses import dataclass, field, replace

import torch

from tensors import DEVICE

SINGLE_BOUNDS = {torch.float32: 2e-5, torch.float16: 5e-4, torch.bfloat16: 4e-3}
CHAIN_BOUNDS = {torch.float32: 5e-5, torch.float16: 2e-3, torch.bfloat16: 1.2e-2}
# No rounding explains an error above this: the peer computes something else.
WRONG_ABOVE = 0.25
# Fills an output before it is checked. No result comes near it, and every type holds it.
# A library that is told to add zero times its output may well keep a NaN.
POISON = 2.0**15


@dataclass
class Check:
    relative_error: float
    # Zero when bits are compared, None when only elements are bounded.
    bound: float | None
    elements: int
    # The bounds that were missed, in words.
    misses: list[str] = field(default_factory=list)

    @property
    def is_wrong(self) -> bool:
        return math.isnan(self.relative_error) or self.relative_error > WRONG_ABOVE


def spread(length: int, count: int = 64) -> torch.Tensor:
    """Up to `count` evenly spaced indices, the first and the last among them."""
    count = min(count, length)
    return torch.arange(count, device=DEVICE) * (length - 1) // max(count - 1, 1)


def compare(
    output: torch.Tensor,
    reference: torch.Tensor,
    bound: float | None,
    tolerance: torch.Tensor | None = None,
) -> Check:
    """Bounds the norm of the error by `bound`, and each element's error by `tolerance`."""
    if output.shape != reference.shape:
        raise ValueError(f"the output is {list(output.shape)}, not {list(reference.shape)}")
    error = (output.detach().double() - reference).abs()
    scale = max(float(reference.norm()), torch.finfo(output.dtype).tiny)
    check = Check(float(error.norm()) / scale, bound, reference.numel())
    if bound is not None and check.relative_error > bound:
        check.misses.append(f"relative error {check.relative_error:.2e} is above {bound:g}")
    if tolerance is not None and (outside := int((error > tolerance).sum())):
        check.misses.append(f"{outside} of {check.elements} elements are outside their bound")
    return check


def compare_sums(
    output: torch.Tensor, reference: torch.Tensor, sizes: torch.Tensor, terms: torch.Tensor | int
) -> Check:
    """Checks sums of `terms` products, whose absolute values add up to `sizes`."""
    info = torch.finfo(output.dtype)
    last_place = reference.abs().clamp_min(info.tiny).log2().floor().exp2() * info.eps
    summation = (16 + terms**0.5) * 2.0**-23 * sizes
    return compare(output, reference, SINGLE_BOUNDS[output.dtype], last_place + summation)


def compare_product(output: torch.Tensor, a: torch.Tensor, b: torch.Tensor) -> Check:
    """Checks output = a·b."""
    a, b = a.double(), b.double()
    return compare_sums(output, a @ b, a.abs() @ b.abs(), a.shape[-1])


def compare_product_sample(output: torch.Tensor, a: torch.Tensor, b: torch.Tensor) -> Check:
    """Checks output = a·b on a grid of rows and columns."""
    rows, columns = spread(output.shape[0], 256), spread(output.shape[1], 256)
    return compare_product(output[rows][:, columns], a[rows], b[:, columns])


def require_written(output: torch.Tensor, check: Check) -> Check:
    """Fails the check of a sample if poison or NaN is anywhere in the output."""
    is_written = float(output.abs().max()) < POISON
    return check if is_written else replace(check, relative_error=math.nan)


def worst(checks: list[Check]) -> Check:
    """Joins the checks of several outputs that have one bound."""
    errors = [check.relative_error for check in checks]
    return Check(
        math.nan if any(map(math.isnan, errors)) else max(errors),
        checks[0].bound,
        sum(check.elements for check in checks),
        [miss for check in checks for miss in check.misses],
    )
