"""Four ways to a softmax over each row's entries. PyTorch has none for CSR tensors."""

import math

import torch

import cold
from model import Workload
from products import UPCAST, Checker
from sparsity import Sparsity
from tensors import as_variant

# Some rows' starts and lengths, as columns, and the longest length.
Bucket = tuple[torch.Tensor, torch.Tensor, int]

# A row is padded to at most this many times its length, or to the width below.
MOST_PADDING = 8
FREE_WIDTH = 128


def sparse(sparsity: Sparsity, values: torch.Tensor, check: Checker) -> Workload:
    """PyTorch's own, which takes COO tensors of f32 and waits for the GPU."""
    indices = torch.stack((sparsity.rows, sparsity.columns)).long()
    matrix = torch.sparse_coo_tensor(indices, values.float(), sparsity.shape, is_coalesced=True)
    return Workload(
        call=lambda: torch.sparse.softmax(matrix, 1),
        check=lambda result: check(result._values()),
        sample=cold.by_kernels,
        facts={} if values.dtype == torch.float32 else dict(UPCAST),
    )


def segment(sparsity: Sparsity, values: torch.Tensor, check: Checker) -> Workload:
    def of_row(x: torch.Tensor, reduction: str) -> torch.Tensor:
        reduced = torch.segment_reduce(x, reduction, offsets=sparsity.starts, unsafe=True)
        return reduced.index_select(0, sparsity.rows)

    def call() -> torch.Tensor:
        logits = values.float()
        powers = (logits - of_row(logits, "max")).exp_()
        return powers.div_(of_row(powers, "sum")).to(values.dtype)

    return Workload(call, check, cold.by_events_or_kernels)


def into_buckets(sparsity: Sparsity) -> tuple[list[Bucket], torch.Tensor]:
    """Groups the rows by length. Also gives each entry its row's place among all buckets' rows."""
    lengths = sparsity.starts.diff()
    places = torch.zeros_like(lengths)
    buckets: list[Bucket] = []
    placed, remaining = 0, lengths.clone()
    while width := int(remaining.max()):
        shortest = 1 if width <= FREE_WIDTH else width // MOST_PADDING
        rows = (remaining >= shortest).nonzero()[:, 0]
        buckets.append((sparsity.starts[rows][:, None], lengths[rows][:, None], width))
        places[rows] = torch.arange(placed, placed + len(rows)).to(places)
        placed += len(rows)
        remaining[rows] = 0
    return buckets, places[sparsity.rows]


def by_buckets(values: torch.Tensor, buckets: list[Bucket], places: torch.Tensor) -> torch.Tensor:
    """Padding makes the rows' reductions dense, so that Inductor fuses them without atomics."""
    log_sums = []
    for starts, lengths, width in buckets:
        each = torch.arange(width, dtype=torch.int32, device=values.device)
        padded = values[starts + torch.minimum(each, lengths - 1)].float()
        log_sums.append(torch.where(each < lengths, padded, -math.inf).logsumexp(1))
    return (values.float() - torch.cat(log_sums)[places]).exp().to(values.dtype)


def compiled(sparsity: Sparsity, values: torch.Tensor, check: Checker) -> Workload:
    function = as_variant(by_buckets, "compiled")
    buckets, places = into_buckets(sparsity)
    facts = {"padded widths": ", ".join(str(width) for _, _, width in buckets)}
    return Workload(lambda: function(values, buckets, places), check, cold.by_events, facts=facts)


def dense(sparsity: Sparsity, values: torch.Tensor, check: Checker) -> Workload:
    masked = sparsity.as_dense(values, -math.inf)
    return Workload(
        lambda: torch.softmax(masked, -1), lambda y: check(sparsity.stored(y)), cold.by_events
    )


VARIANTS = {"sparse": sparse, "segment": segment, "compiled": compiled, "dense": dense}
