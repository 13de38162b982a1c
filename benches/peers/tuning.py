"""Picks the fastest of a workload's launch settings that gives the right result."""

import statistics

import cold
from messages import describe, note
from model import Workload
from timing import WARMTH, Call, spin

OWN = "PyTorch's own"
ROUNDS = 3
FINALISTS = 4
FINAL_ROUNDS = 7


def ranked(calls: dict[str, Call], rounds: int) -> list[str]:
    """The fastest first. They are sampled in turn, so that drift hits them alike."""
    samples = cold.samples_ms(list(calls.values()) * rounds)
    medians = {name: statistics.median(samples[i :: len(calls)]) for i, name in enumerate(calls)}
    return sorted(calls, key=medians.__getitem__)


def fault(workload: Workload, call: Call) -> str | None:
    """A setting may miss a bound only where PyTorch's own misses one too."""
    check = workload.checked(call)
    if check.is_wrong:
        return f"the relative error is {check.relative_error:.3g}"
    if check.misses and not workload.checked(workload.call).misses:
        return "; ".join(check.misses)
    return None


def tune(workload: Workload, title: str) -> None:
    """Makes the best setting the workload's call, and names it in the facts."""
    calls: dict[str, Call] = {}
    dropped: dict[str, str] = {}
    for name, call in ({OWN: workload.call} | workload.settings).items():
        try:
            call()
            calls[name] = call
        except Exception as error:
            dropped[name] = describe(error)
    if not calls:
        raise RuntimeError(f"no launch setting works; {OWN}: {dropped[OWN]}")

    WARMTH.warm_up(lambda: spin(2.0))
    order = ranked(calls, ROUNDS)
    order[:FINALISTS] = ranked({name: calls[name] for name in order[:FINALISTS]}, FINAL_ROUNDS)
    for name in order:
        if not (reason := fault(workload, calls[name])):
            break
        dropped[name] = reason

    # If all were wrong, the accuracy check finds the last one wrong again.
    workload.call = calls[name]
    workload.facts |= {"launch parameters": name, "settings timed": str(len(calls))}
    if dropped:
        workload.facts["settings dropped"] = "; ".join(dropped)
    for name, reason in dropped.items():
        note(f"{title}: dropped {name}: {reason}")
