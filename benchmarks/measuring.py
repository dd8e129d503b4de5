"""What every benchmark shares: a way to time two things fairly, and a row to report."""

import gc
import statistics
import time
import tracemalloc
from collections.abc import Callable
from typing import NamedTuple

RUNS = 3
SHORT_RUNS = 15
"""For work of under a second, which a moment of noise would otherwise decide."""


class Row(NamedTuple):
    work: str
    figure: str
    """What was measured, with its units."""
    target: str = ""
    met: bool | None = None
    """None for a figure that has no target."""


def timed(work: Callable[[], object]) -> float:
    gc.collect()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians(*contenders: Callable[[], float], runs: int = RUNS) -> list[float]:
    """Each contender gives its own seconds. They take turns, so that noise falls on all alike."""
    rounds = [[contender() for contender in contenders] for _ in range(runs)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def peak_bytes(work: Callable[[], object]) -> int:
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def ms(seconds: float) -> str:
    return f"{seconds * 1000:,.{1 if seconds < 0.01 else 0}f} ms"


def faster(work: str, ours: float, theirs: float, least: float | None) -> Row:
    figure = f"{ms(ours)} against {ms(theirs)}: {theirs / ours:.1f}× as fast"
    if least is None:
        return Row(work, figure)
    return Row(work, figure, f"≥ {least:g}×", theirs / ours >= least)


def no_slower(work: str, ours: float, baseline: float, most: float) -> Row:
    figure = f"{ms(ours)} against {ms(baseline)}: {ours / baseline:.2f}× the time"
    return Row(work, figure, f"≤ {most:g}×", ours / baseline <= most)


def beside_the_floor(load: Callable[[], float], floor: Callable[[], float]) -> Row:
    return no_slower("That load, against the floor", *medians(load, floor, runs=SHORT_RUNS), 1.5)


def at_most(work: str, value: float, most: float, unit: str) -> Row:
    return Row(work, f"{round(value, 1):,g} {unit}", f"≤ {most:,g}", value <= most)
