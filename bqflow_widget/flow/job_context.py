"""What its flow says about each of many jobs: the root, the cause, and where the time went."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from bqflow_widget.flow.alike import shared_answers
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.job import FINISHED, LAST_TIME, Job
from bqflow_widget.flow.snapshot import Snapshot, Source
from bqflow_widget.flow.timing.critical_path import critical_chain, split
from bqflow_widget.flow.timing.phases import Phase, Timing
from bqflow_widget.flow.verdict.values import Cause

Causes = dict[str, Cause]
"""By key, with the jobs of the worst blocker first."""


class JobContext(NamedTuple):
    """What is not known is None, or empty."""

    root: str | None
    cause: Cause | None
    critical: bool | None
    times: dict[Phase, timedelta]


def flows_holding(jobs: Iterable[Job], flows: Iterable[Analysis]) -> list[Analysis | None]:
    """Each job's flow. A job whose id was used again has another time of creation."""
    holder: dict[tuple[str, datetime | None], Analysis] = {
        (key, job.created_at): flow for flow in flows for key, job in flow.snapshot.jobs.items()
    }
    return [holder.get((job.key, job.created_at)) for job in jobs]


def contexts_of(jobs: Sequence[Job], flows: Sequence[Analysis | None]) -> list[JobContext]:
    """`flows` has each job's flow, which may have been read later than the job."""
    judged = {flow: _Flow(flow, causes) for flow, causes in _causes(filter(None, flows)).items()}
    return [
        judged[flow].context(job) if flow else _without_flow(job)
        for job, flow in zip(jobs, flows, strict=True)
    ]


class _Flow:
    def __init__(self, analysis: Analysis, causes: Causes) -> None:
        self._snapshot, self._causes = analysis.snapshot, causes
        self._timing = Timing(analysis.graph)
        self._critical = {job.key for job in critical_chain(self._timing, next(iter(causes), None))}

    def context(self, job: Job) -> JobContext:
        root, own = self._snapshot.root, self._snapshot.jobs[job.key]
        if own.state == job.state and own.finished_at == job.finished_at:
            times = _times(self._timing, job)
            return JobContext(root, self._causes.get(job.key), job.key in self._critical, times)
        # The job has moved on, so this reading cannot tell how long it had waited by then.
        return _without_flow(job)._replace(root=root)


def _without_flow(job: Job) -> JobContext:
    waits = bool(job.children or job.depends_on)
    times = _times(_NO_FLOW, job) if job.state in FINISHED and not waits else {}
    return JobContext(None if job.parent or job.depends_on else job.key, None, None, times)


def _times(timing: Timing, job: Job) -> dict[Phase, timedelta]:
    segments = timing.segments(job)
    return split(segments) if segments else {}


def _causes(flows: Iterable[Analysis]) -> dict[Analysis, Causes]:
    """It judges as few of the flows as it can, since a verdict costs more than all the rest."""
    found: dict[Analysis, Causes] = {}
    unjudged: dict[int, Analysis] = {}
    for flow in dict.fromkeys(flows):
        snapshot = flow.snapshot
        is_whole = not (snapshot.notes or snapshot.open_ended)
        if is_whole and all(job.succeeded for job in snapshot.jobs.values()):
            found[flow] = {}
        else:
            unjudged[id(snapshot)] = flow

    def by_place(extremes: list[Snapshot]) -> list[tuple[int, Cause]] | None:
        first, *others = [
            [(list(flow.jobs).index(key), cause) for key, cause in own(flow).items()]
            for flow in extremes
        ]
        return first if all(each == first for each in others) else None

    def own(flow: Snapshot) -> Causes:
        causes: Causes = {}
        for blocker in unjudged[id(flow)].verdict.blockers:
            causes |= {key: blocker.cause for key in blocker.keys if key not in causes}
        return causes

    alike, others = shared_answers((flow.snapshot for flow in unjudged.values()), by_place)
    for snapshot, places in alike:
        keys = list(snapshot.jobs)
        found[unjudged[id(snapshot)]] = {keys[place]: cause for place, cause in places}
    return found | {unjudged[id(snapshot)]: own(snapshot) for snapshot in others}


_NO_FLOW = Timing(
    Graph(
        Snapshot.model_construct(
            source=Source(kind="", address=""),
            captured_at=LAST_TIME,
            root="",
            start="",
            jobs={"": Job(key="", id="", state="missing")},
        )
    )
)
"""For a finished job that waited for no other, whose own times tell all."""
