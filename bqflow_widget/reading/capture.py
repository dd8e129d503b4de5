"""Turns the jobs that were read into a snapshot, with the facts that its verdict needs."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime

from bqflow_widget.errors import BrokerError, BrokerUnavailable, InvalidInput
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.graph import Graph, choose_root
from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.job import ABSENT, PENDING, Job, LogLine, moment
from bqflow_widget.flow.snapshot import Finding, Snapshot, Source
from bqflow_widget.flow.verdict.tracing import DependencyTrace
from bqflow_widget.flow.wording import named, one_line
from bqflow_widget.protocols.reading import Reader
from bqflow_widget.reading.gc_tuning import gc_paused

_BLOCKERS_WITH_LOGS = 5
# A copy takes a tenth of the time that making the defaults does, and a list makes thousands.
_BLANK = Snapshot(
    source=Source(kind="", address=""), captured_at=moment(0), root="", start="", jobs={}
)


@gc_paused()
def bare_snapshot(
    jobs: Mapping[str, Job],
    start: str,
    source: Source,
    now: datetime,
    *,
    notes: Sequence[Finding] = (),
    open_ended: bool = False,
    unsettled: Iterable[str] = (),
    root: str = "",
) -> Snapshot:
    """With no facts or logs yet. An earlier `root` stays the root once it has succeeded."""
    gone = {key for key, job in jobs.items() if job.state == "missing" and not job.succeeded}
    orphans = [job for job in jobs.values() if job.parent in gone] if gone else []
    awaited = {key for job in jobs.values() for key in job.depends_on} if orphans else set()
    gone_parents = {job.parent for job in orphans} - awaited
    kept = dict(jobs)
    for key in gone.intersection(gone_parents):
        del kept[key]
    if root not in kept or kept[root].parent in kept or not kept[root].succeeded:
        root = choose_root(kept)
    top = kept[root].parent
    fields = {
        "source": source,
        "captured_at": now,
        "root": root,
        "start": start if start in kept else root,
        "jobs": kept,
        "notes": (*notes, *_root_gone([job for job in orphans if job.parent in gone_parents])),
        "open_ended": open_ended
        or (top is not None and (top not in kept or kept[top].state in ABSENT)),
        "unsettled": tuple(sorted(key for key in unsettled if key in kept)),
    }
    return _BLANK.model_copy(update=fields)


def plain_snapshots(jobs: Iterable[Job], source: Source, now: datetime) -> list[Snapshot]:
    """One for each queue. Jobs with no links get the blockers that each would as a flow of one."""
    return [
        bare_snapshot({job.key: job for job in own}, own[0].key, source, now)
        for own in grouped(jobs, lambda job: job.queue).values()
    ]


@gc_paused()
def blocking_jobs(graph: Graph) -> list[Job]:
    trace = DependencyTrace(graph)
    return [*trace.ends, *trace.marked_to_fail]


def pending(blocking: Iterable[Job]) -> list[Job]:
    return [job for job in blocking if job.state in PENDING]


def logs_of(
    blocking: Iterable[Job], reader: Reader, known: Mapping[str, tuple[LogLine, ...]]
) -> dict[str, tuple[LogLine, ...]]:
    """Of the first few blockers that have run. Those in `known` are not read again."""
    have_run = [j for j in blocking if j.has_payloads and (j.started_at or j.attempts or j.error)]
    have_run.sort(key=lambda job: job.state != "failed")
    logs = {}
    for job in have_run[:_BLOCKERS_WITH_LOGS]:
        with suppress(BrokerError, BrokerUnavailable, InvalidInput):
            logs[job.key] = known[job.key] if job.key in known else reader.logs(job.key)
    return logs


def _root_gone(orphans: Sequence[Job]) -> list[Finding]:
    if not orphans:
        return []
    message = (
        f"The parent of {named(orphans[0])}, {one_line(orphans[0].parent or '', 80)}, is no "
        "longer on the broker: it was removed or expired. Its children were found by a limited "
        "search, so some may be missing."
    )
    keys = tuple(job.key for job in orphans)
    return [ReadGap.ROOT_GONE.note(message, keys=keys)]
