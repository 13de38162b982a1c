"""The result file, in the format of crates/bench/src/measure/results.rs."""

import json
import os
import statistics
from pathlib import Path
from typing import Any

from timing import Timing

Json = dict[str, Any]

FORMAT = "wgsparse-results"
VERSION = 2
# Samples have settled when the medians of their two halves differ by less than this share.
SETTLED_WITHIN = 0.05


def summarize(timing: Timing) -> Json:
    samples = timing.samples_ms
    median = statistics.median(samples)
    quantiles = statistics.quantiles(samples, n=5, method="inclusive")
    half = len(samples) // 2
    drift = abs(statistics.median(samples[:half]) - statistics.median(samples[half:]))
    return {
        "mode": timing.mode,
        "samples_ms": samples,
        "median_ms": median,
        "mean_ms": statistics.fmean(samples),
        "deviation_ms": statistics.stdev(samples),
        "min_ms": min(samples),
        "max_ms": max(samples),
        "q20_ms": quantiles[0],
        "q80_ms": quantiles[-1],
        "dropped": timing.dropped,
        "settled": drift <= SETTLED_WITHIN * median,
    }


class Results:
    """The rows so far. With a path, the file there is always whole and holds all of them."""

    def __init__(self, header: Json, path: Path | None) -> None:
        self.header = {"format": FORMAT, "version": VERSION, "complete": False, **header}
        self.path = path
        self.rows: list[Json] = []
        # Encoding every row again after each case would take longer than the measurements.
        self.encoded_rows: list[str] = []

    @classmethod
    def load(cls, source: Path, path: Path | None) -> "Results":
        header = json.loads(source.read_text())
        rows = header.pop("rows")
        results = cls(header, path)
        results.add(*rows)
        return results

    def add(self, *rows: Json) -> None:
        self.encoded_rows += [json.dumps(row, allow_nan=False) for row in rows]
        self.rows += rows
        self.save(self.path)

    def finish(self) -> None:
        self.header["complete"] = True
        self.save(self.path)

    def save(self, path: Path | None) -> None:
        if path is None:
            return
        opening = json.dumps(self.header, allow_nan=False).removesuffix("}")
        rows = ",\n".join(self.encoded_rows)
        partial = path.with_name(f".{path.name}.{os.getpid()}.part")
        try:
            partial.write_text(f'{opening}, "rows": [\n{rows}\n]}}\n')
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
