"""Holds a reading's findings and warnings against what the trial did to the flow."""

from collections.abc import Iterator, Sequence

import bqflow_widget as bq
from benchmarks.trials.judge import Reading, job_id, warned_of_removal
from benchmarks.trials.setups import Queue

_OF_ADDS = {"add-dropped", "added-again"}


def faults_in_findings(reading: Reading, loads: Sequence[bq.Flow]) -> Iterator[str]:
    """`loads` are the full loads that the reading made, if any."""
    if reading.verdict is None:
        return
    flow = reading.flow
    made = {flow.second_add[0]} if flow.second_add else set()
    # A step job that runs again after a stall really does add its children again.
    possible = (
        _OF_ADDS if "added-again" in made or any(j.waves for j in flow.jobs.values()) else made
    )
    warned = {warning.code for warning in reading.verdict.warnings}
    errors = {f.code for loaded in loads for f in loaded.findings if f.severity == "error"}
    if unfounded := (errors | warned & _OF_ADDS) - possible - {"missing"}:
        yield f"it has findings with no ground: {unfounded}"
    if made - warned:
        yield f"it was added twice, but has no warning {made}"
    if reading.status == "stuck":
        failed = {key for b in reading.verdict.blockers if b.cause == "failed" for key in b.keys}
        doomed = {key for key in failed if flow.jobs[job_id(key)].queue is Queue.FEW_FAILURES_KEPT}
        if unwarned := doomed - warned_of_removal(reading.verdict):
            yield f"it does not warn that removeOnFail will remove {unwarned}"
