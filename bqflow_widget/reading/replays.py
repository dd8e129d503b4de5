"""Asks the broker which flows have been replayed."""

from collections.abc import Sequence

from bqflow_widget.errors import BrokerError, BrokerUnavailable
from bqflow_widget.flow.job import PRESENT, Job
from bqflow_widget.flow.snapshot import Replacement, Snapshot
from bqflow_widget.protocols.reading import Reader


def replays_of(flows: Sequence[Snapshot], reader: Reader) -> dict[str, tuple[Replacement, ...]]:
    """By root."""
    asked = {flow.root: job for flow in flows if (job := _marked_job(flow))}
    found = replays_if_readable(list(asked.values()), reader)
    return {root: found[job.key] for root, job in asked.items() if job.key in found}


def replays_if_readable(jobs: Sequence[Job], reader: Reader) -> dict[str, tuple[Replacement, ...]]:
    """A failed read keeps nobody from the flows: every write asks again, and raises."""
    try:
        return reader.replays(jobs) if jobs else {}
    except (BrokerError, BrokerUnavailable):
        return {}


def _marked_job(flow: Snapshot) -> Job | None:
    """A replay marks every job, so one is enough to ask about."""
    if (root := flow.jobs[flow.root]).state in PRESENT:
        return root
    return next((job for job in flow.jobs.values() if job.state in PRESENT), None)
