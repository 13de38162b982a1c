"""Prints a suite's rows as a table of medians, with one dimension across the columns."""

from collections import Counter

from results import Json

MISS_FACT = "missed bound"
UNCHECKED_FACT = "unchecked"
# Stands for a dimension that a case lacks, or a case that a variant lacks.
ABSENT = "-"


def cell(row: Json) -> str:
    if not row["timing"]:
        return str(row["status"])
    microseconds = row["timing"]["median_ms"] * 1e3
    marks = "*" * (MISS_FACT in row["facts"]) + "~" * (not row["timing"]["settled"])
    return f"{marks}{microseconds:.{1 if microseconds < 100 else 0}f}"


def render(rows: list[Json]) -> str:
    blank = {name: ABSENT for row in rows for name in row["case"]}
    rows = [row | {"case": blank | row["case"]} for row in rows]
    values = {
        name: list(dict.fromkeys(row["case"][name] for row in rows)) for name in rows[0]["case"]
    }
    # Formats read better down the page, as variants do.
    across = max(values, key=lambda name: (name != "weights", len(values[name])))
    down = [name for name in values if name != across and len(values[name]) > 1]
    fixed = [f"{name} {values[name][0]}" for name in values if name not in (across, *down)]

    lines: dict[tuple[str, ...], dict[str, str]] = {}
    for row in rows:
        label = (*(row["case"][name] for name in down), row["variant"])
        lines.setdefault(label, {})[row["case"][across]] = cell(row)
    grid = [[*down, f"{across}:", *values[across]]]
    for label, cells in lines.items():
        grid.append([*label, *(cells.get(value, ABSENT) for value in values[across])])
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]

    modes = sorted({row["timing"]["mode"] for row in rows if row["timing"]})
    text = [f"{rows[0]['suite']}: {', '.join(['median µs', *modes, *fixed])}"]
    text += [" ".join(map(str.rjust, line, widths)) for line in grid]
    for mark, meaning in (("*", "misses wgsparse's accuracy bound"), ("~", "did not settle")):
        if any(mark in cell(row) for row in rows):
            text.append(f"{mark} {meaning}")
    if any(UNCHECKED_FACT in row["facts"] for row in rows):
        text.append("The results were not checked against a reference.")
    reasons = Counter(f"{row['status']}: {row['reason']}" for row in rows if row["reason"])
    text += [f"{count} × {reason}" for reason, count in reasons.items()]
    return "\n".join(text) + "\n"
