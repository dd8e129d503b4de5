"""What a history adds to a reading. One that is out of reach never keeps anyone from a flow."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from bqflow_widget.errors import HistoryError
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Finding, Snapshot, UsualDuration
from bqflow_widget.flow.timing.stages import stage_of
from bqflow_widget.histories.entries import new_id
from bqflow_widget.protocols.reading import UsualTimes

if TYPE_CHECKING:
    from bqflow_widget.histories.queries import Queries


def usual_times(queries: "Queries", address: str) -> UsualTimes:
    """A load needs these while it reads, to look twice at a job that seems hung."""

    def look_up(jobs: Sequence[Job]) -> dict[str, UsualDuration]:
        found = {}
        with suppress(HistoryError):
            for job in jobs:
                if usual := queries.usual(address, stage_of(job, "" if job.parent else job.key)):
                    found[job.key] = usual
        return found

    return look_up


def reading_with_lost_failures(snapshot: Snapshot, queries: "Queries") -> Snapshot | None:
    """The flow as it was last stored, if a job that had failed then is not in `snapshot`."""
    flow, jobs = new_id(snapshot), snapshot.jobs
    with suppress(HistoryError):
        if any(kept.error_group or kept.deleted_failures for kept in queries.flows_by_id([flow])):
            for earlier in queries.last_seen([flow]).values():
                failed = (key for key, job in earlier.jobs.items() if job.has_failed)
                if any(key not in jobs or jobs[key].state == "missing" for key in failed):
                    return earlier
    return None


def may_have_an_eta(snapshot: Snapshot, queries: "Queries | None") -> bool:
    with suppress(HistoryError):
        return queries is not None and queries.may_have_an_eta(snapshot)
    return False


def with_earlier_runs(snapshot: Snapshot, queries: "Queries") -> Snapshot:
    try:
        return snapshot.model_copy(update={"earlier_runs": queries.earlier_runs(snapshot)})
    except HistoryError as error:
        note = Finding(code="history", severity="warning", message=str(error))
        return snapshot.model_copy(update={"notes": (*snapshot.notes, note)})
