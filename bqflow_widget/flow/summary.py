"""One line about each of many flows, worst first."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeVar

from pydantic import AwareDatetime

from bqflow_widget.flow.alike import shared_answers
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.job import QUEUED, READY, Value
from bqflow_widget.flow.snapshot import Snapshot
from bqflow_widget.flow.timing.usual import duration_of
from bqflow_widget.flow.verdict.backlogs import time_left
from bqflow_widget.flow.verdict.error_groups import error_groups, error_pattern, pattern_words
from bqflow_widget.flow.verdict.error_patterns import pattern_of
from bqflow_widget.flow.verdict.expiry import expiring
from bqflow_widget.flow.verdict.headlines import LONGEST_HEADLINE
from bqflow_widget.flow.verdict.values import (
    CAUSES_WORST_FIRST,
    STATUSES_WORST_FIRST,
    Cause,
    ErrorGroup,
    Status,
    Verdict,
)


class FlowSummary(Value):
    root: str
    """A key: `broker.flow(root)` opens the flow."""
    name: str
    queue: str
    queues: tuple[str, ...]
    status: Status
    cause: Cause | None
    """That of the worst blocker; None for a flow that is done."""
    detail: str
    """The error with what varies masked, or the blocker's queue."""
    headline: str
    counts: dict[str, int]
    created_at: AwareDatetime | None
    age: timedelta | None
    expires_at: AwareDatetime | None
    time_left: timedelta | None
    duration: timedelta | None = None
    """From the first job's creation to the last job's end, or to the reading if it goes on."""
    error: str | None = None
    """One real error: of the worst blocker or, in a flow that is done, of any failed job."""
    error_group: str | None = None
    """The `ErrorGroup.id` of that error."""
    error_message: str | None = None
    """That error without what varies from job to job."""
    tolerated: int = 0
    """How many jobs failed without holding the flow up."""
    deleted_failures: int = 0
    """How many failed children were deleted, so that their parent went on without them."""


Summary = TypeVar("Summary", bound=FlowSummary)


class _Shared(NamedTuple):
    """What a group of like flows has in common."""

    summary: FlowSummary
    queue: str
    """The one with the backlog, if that is the cause."""
    around: tuple[str, ...]
    """The headline, split at each flow's own time left."""


def summarise(snapshots: Iterable[Snapshot], judged: Iterable[Analysis] = ()) -> list[FlowSummary]:
    """The analyses in `judged` save judging their snapshots again."""
    known = {id(each.snapshot): each for each in judged}

    def analysed(flow: Snapshot) -> Analysis:
        return known.get(id(flow)) or known.setdefault(id(flow), Analysis(flow))

    answered, others = shared_answers(snapshots, lambda few: _shared_summary([*map(analysed, few)]))
    alike = [_like(shared, flow) for flow, shared in answered]
    analyses = [analysed(flow) for flow in others]
    # Errors are worded again across the flows: each alone cannot tell which parts vary.
    failed = [
        each.snapshot.jobs[key]
        for each in analyses
        if (error := _main_error(each.verdict))
        for key in error.keys
    ]
    errors = {group.id: group.message for group in error_groups(failed)}
    return worst_first([*alike, *(_summary(each, errors) for each in analyses)])


def summary_of(analysis: Analysis) -> FlowSummary:
    error = _main_error(analysis.verdict)
    return _summary(analysis, {error.id: error.message} if error else {})


def reworded(flows: Sequence[Summary]) -> list[Summary]:
    """Gives flows that were summarised apart the same words for the same error."""
    alike: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
    for flow in flows:
        if flow.error_group:
            alike[flow.error_group].add((flow.error or "", flow.detail))
    shared = {
        group: pattern_words(pattern_of(min(texts)[0]))
        for group, texts in alike.items()
        if len({detail for _, detail in texts}) > 1
    }
    return [
        flow.model_copy(
            update={
                "detail": _error_words(
                    words, blocks=bool(flow.cause), deleted=bool(flow.deleted_failures)
                )
            }
        )
        if (words := shared.get(flow.error_group or ""))
        else flow
        for flow in flows
    ]


def worst_first(flows: Sequence[Summary]) -> list[Summary]:
    alike = Counter((flow.status, flow.cause, flow.detail) for flow in flows)
    return sorted(
        flows,
        key=lambda flow: (
            flow.cause == "replaced",
            STATUSES_WORST_FIRST.index(flow.status),
            CAUSES_WORST_FIRST.index(flow.cause) if flow.cause else 0,
            flow.status == "done" and not flow.deleted_failures,
            flow.status == "done" and not flow.tolerated,
            -alike[flow.status, flow.cause, flow.detail],
            flow.detail,
            # Of unfinished flows the oldest is the most urgent; of finished ones, the newest.
            (flow.age or timedelta()) * (1 if flow.status == "done" else -1),
            flow.root,
        ),
    )


def _shared_summary(extremes: Sequence[Analysis]) -> _Shared | None:
    """None unless all say the same, but for the time left.

    Like flows may differ in their blocked jobs' names.
    """
    said = set()
    for each in extremes:
        worst = [each.snapshot.jobs[key] for b in each.verdict.blockers[:1] for key in b.keys]
        if any(job.state not in QUEUED for job in worst):
            return None
        summary = summary_of(each)
        queue = worst[0].queue if summary.cause == "backlog" else ""
        # A headline that is nearly full might be cut short by another flow's longer time.
        has_room = len(summary.headline) <= LONGEST_HEADLINE - len("47 h 59 min")
        left = _time_left(each.snapshot, queue) if queue and has_room else ""
        around = tuple(summary.headline.split(left)) if left else (summary.headline,)
        said.add((summary.status, summary.cause, summary.detail, queue, around))
    return _Shared(summary, queue, around) if len(said) == 1 else None


def _time_left(flow: Snapshot, queue: str) -> str:
    """As its verdict says it, if no newer jobs go first. Empty if the queue's pace is unknown."""
    facts = flow.facts.queues.get(queue)
    if not (facts and facts.ready and facts.activity and facts.activity.per_minute):
        return ""
    jobs = [job for job in flow.jobs.values() if job.queue == queue and job.state in READY]
    places = [n for job in jobs if (n := flow.facts.of(job)[1].ahead) is not None]
    return time_left(places, len(jobs), facts.ready, facts.activity.per_minute)


def _like(shared: _Shared, flow: Snapshot) -> FlowSummary:
    summary, queue, around = shared
    own = _own_fields(flow, next((moment for moment, _ in expiring(flow)), None))
    if len(around) > 1:
        own["headline"] = _time_left(flow, queue).join(around)
    return summary.model_copy(update={**own, "counts": {**summary.counts}})


def _own_fields(flow: Snapshot, expires_at: datetime | None) -> dict[str, Any]:
    root, now = flow.jobs[flow.root], flow.captured_at
    return {
        "root": root.key,
        "name": root.label,
        "created_at": root.created_at,
        "age": max(timedelta(), now - root.created_at) if root.created_at else None,
        "duration": duration_of(flow),
        "expires_at": expires_at,
        "time_left": max(timedelta(), expires_at - now) if expires_at else None,
    }


def _main_error(verdict: Verdict) -> ErrorGroup | None:
    if verdict.blockers:
        return verdict.blockers[0].error
    return next(iter(verdict.deleted_failures or verdict.tolerated), None)


def _error_words(error: str, *, blocks: bool, deleted: bool) -> str:
    kind = "deleted failures" if deleted else "tolerated failures"
    return error if blocks else ": ".join(filter(None, [kind, error]))


def _summary(analysis: Analysis, errors: dict[str, str]) -> FlowSummary:
    snapshot, verdict = analysis.snapshot, analysis.verdict
    worst = next(iter(verdict.blockers), None)
    error = _main_error(verdict)
    detail = worst.detail if worst else ""
    if error:
        detail = _error_words(
            errors[error.id], blocks=bool(worst), deleted=bool(verdict.deleted_failures)
        )
    return FlowSummary(
        **_own_fields(snapshot, verdict.expires_at),
        queue=snapshot.jobs[snapshot.root].queue,
        queues=tuple(sorted({job.queue for job in snapshot.jobs.values() if job.queue})),
        status=verdict.status,
        cause=worst.cause if worst else None,
        detail=detail,
        error=error.example if error else None,
        error_group=error.id if error else None,
        error_message=pattern_words(error_pattern(snapshot.jobs[error.keys[0]])) if error else None,
        tolerated=sum(len(group.keys) for group in verdict.tolerated),
        deleted_failures=sum(len(group.keys) for group in verdict.deleted_failures),
        headline=verdict.headline,
        counts=verdict.counts,
    )
