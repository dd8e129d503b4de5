"""Each computation on ten times the jobs. Chains show that none is bound by the recursion limit."""

import gc
from functools import partial

from benchmarks import generated
from benchmarks.measuring import Row, medians, ms, peak_bytes, timed
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.diff.compare import Difference
from bqflow_widget.flow.timing.critical_path import find_critical_path
from bqflow_widget.view.folding import Folding
from bqflow_widget.view.layout import lay_out

MOST = 12
MOST_OF_REFERENCE = 1.2
RUNS = 5
# Linear work costs more for each job once the jobs outgrow the processor's caches, by a factor
# that depends on the machine. So a time may also grow a fifth more than this one's does.
REFERENCE = "For reference, one dict of the jobs"


def folded_and_laid_out(snapshot):
    return lay_out(Folding(Analysis(snapshot).graph, [snapshot.start]).view)


def computations(shape, size):
    """Each starts from the bare snapshot, and so pays for the indexes that it needs."""
    stuck, repaired, other = shape(size), shape(size, repaired=True), shape(size, run="-b")
    assert Analysis(stuck).verdict.status == "stuck"
    assert len(Difference(Analysis(repaired), Analysis(other)).matches) == len(stuck.jobs)
    return {
        REFERENCE: lambda: {key: job.state for key, job in stuck.jobs.items()},
        "Findings": lambda: Analysis(stuck).findings,
        "Verdict": lambda: Analysis(stuck).verdict,
        "Folding and layout": lambda: folded_and_laid_out(stuck),
        "Critical path": lambda: find_critical_path(Analysis(stuck)),
        "Diff of one flow": lambda: Difference(Analysis(stuck), Analysis(repaired)),
        "Diff of two runs": lambda: Difference(Analysis(repaired), Analysis(other)),
    }


def rows(shape, size):
    small, large = computations(shape, size // 10), computations(shape, size)
    # Six flows are held here at once. The collector would charge each run for scanning them all.
    gc.freeze()
    try:
        sides = [partial(timed, side[name]) for name in small for side in (small, large)]
        times = medians(*sides, runs=RUNS)
        pairs = dict(zip(small, zip(times[::2], times[1::2], strict=True), strict=True))
        most = max(MOST, MOST_OF_REFERENCE * pairs[REFERENCE][1] / pairs[REFERENCE][0])
        for name, (few, many) in pairs.items():
            memory = peak_bytes(large[name]) / peak_bytes(small[name])
            row = Row(
                f"{name}, on a {shape.__name__} of {size:,} jobs against {size // 10:,}",
                f"{ms(many)} against {ms(few)}: {many / few:.1f}×; memory {memory:.1f}×",
                f"≤ {most:.1f}×; memory ≤ {MOST}×",
                many / few <= most and memory <= MOST,
            )
            yield Row(row.work, row.figure) if name == REFERENCE else row
    finally:
        gc.unfreeze()


def measure():
    yield from rows(generated.tree, 100_000)
    yield from rows(generated.chain, 10_000)
