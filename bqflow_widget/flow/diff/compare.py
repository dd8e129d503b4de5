"""What differs between two readings of a flow, or two runs of a pipeline."""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timedelta
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

from msgspec.structs import replace

from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.diff.change_kinds import (
    ChangeKind,
    change_kinds,
    ran_again,
    was_rescheduled,
)
from bqflow_widget.flow.diff.matching import (
    are_runs_of_one_pipeline,
    canonical,
    is_same_flow,
    match_by_place,
)
from bqflow_widget.flow.diff.pace import Pace, RunTimes, running_pace, whole_pace
from bqflow_widget.flow.graph import Edge, Graph
from bqflow_widget.flow.job import ABSENT, BLOCKED, Job
from bqflow_widget.flow.masking import mask_payload
from bqflow_widget.flow.timing.own_time import OWN_PHASE_WORDS, OwnPhase
from bqflow_widget.flow.verdict.error_groups import group_by_error
from bqflow_widget.flow.verdict.values import Blocker, Verdict
from bqflow_widget.flow.wording import STATE_WORDS, clock, count, named, one_line, span

_PLAIN_FIELDS = ("progress", "progress_message", "priority")
_Counterpart = Callable[[str], str | None]


class JobChange(NamedTuple):
    """One job in both flows, and the names of the `Job` attributes that differ."""

    before: Job
    after: Job
    fields: tuple[str, ...]
    pace: Pace | None = None

    @property
    def key(self) -> str:
        """Its key in the later flow."""
        return self.after.key

    @property
    def began_failing(self) -> bool:
        """It is failed now, or needed a second attempt, and before it did not."""
        before, after = self.before, self.after
        if before.state in ABSENT or before.state == "failed":
            return False
        return after.state == "failed" or after.attempts > before.attempts == 0

    @property
    def slower_by(self) -> timedelta:
        """How much longer it took: negative if faster, and zero if the change is not notable."""
        return self.pace.after - self.pace.before if self.pace else timedelta()

    @property
    def phase(self) -> OwnPhase | None:
        """Where most of that time was lost or gained."""
        return self.pace.phase if self.pace else None

    @property
    def description(self) -> str:
        """Such as "failed → done; data changed"."""
        return "; ".join(change_phrases(self))

    def __repr__(self) -> str:
        return f"JobChange({named(self.after)}: {self.description})"


class Difference:
    """All of `FlowDiff` but its words and pictures, so what is public here is public there."""

    same_flow: bool
    """True for two readings of one flow; false for two runs, matched by place and name."""
    related: bool
    """False for flows that are not even runs of one pipeline. None of their jobs are matched."""
    added: tuple[Job, ...]
    gone: tuple[Job, ...]
    changed: tuple[JobChange, ...]
    """New failures first, then recoveries, what slowed most, and other changes of state."""
    links_added: tuple[Edge, ...]
    links_gone: tuple[Edge, ...]
    """With the earlier flow's keys."""
    verdict_before: Verdict
    verdict_after: Verdict
    blockers_added: tuple[Blocker, ...]
    blockers_gone: tuple[Blocker, ...]

    def __init__(self, before: Analysis, after: Analysis) -> None:
        self._before, self._after = before, after
        old, new = before.graph, after.graph
        self.same_flow = is_same_flow(old, new)
        self.related = self.same_flow or are_runs_of_one_pipeline(old, new)
        if self.same_flow:
            forth, back = _if_in(new), _if_in(old)
        else:
            by_place = match_by_place(old, new) if self.related else {}
            forth, back = by_place.get, {later: key for key, later in by_place.items()}.get
        self._forth = forth
        self._compare_jobs()
        none_added = len(new.jobs) == len(old.jobs) - len(self.gone)
        self.added = () if none_added else tuple(j for k, j in new.jobs.items() if back(k) is None)
        kept = self.same_flow and (old.tree == new.tree if old.tree else old.edges == new.edges)
        self.links_added = () if kept else _links_only_in(new.edges, old.edges, back)
        self.links_gone = () if kept else _links_only_in(old.edges, new.edges, forth)
        self.verdict_before, self.verdict_after = before.verdict, after.verdict
        self.blockers_added = _blockers_only_in(after.verdict, before.verdict, back)
        self.blockers_gone = _blockers_only_in(before.verdict, after.verdict, forth)

    @cached_property
    def matches(self) -> Mapping[str, str]:
        """For each job that is in both: from its earlier key to its later one."""
        pairs = ((key, self._forth(key)) for key in self._before.graph.jobs)
        return MappingProxyType({key: later for key, later in pairs if later is not None})

    @cached_property
    def happened(self) -> Mapping[str, tuple[ChangeKind, ...]]:
        """By key, what happened to each job, in order. Empty unless the flow is read later."""
        earlier, later = self._before.snapshot, self._after.snapshot
        if not self.same_flow or later.captured_at < earlier.captured_at:
            return MappingProxyType({})
        found: dict[str, tuple[ChangeKind, ...]] = {
            change.key: tuple(change_kinds(*change[:3], later.captured_at))
            for change in self.changed
        }
        found.update((job.key, ("added",)) for job in self.added)
        found.update((job.key, (later.departed.get(job.key, "gone"),)) for job in self.gone)
        return MappingProxyType({key: each for key, each in found.items() if each})

    @property
    def began_failing(self) -> tuple[JobChange, ...]:
        return tuple(change for change in self.changed if change.began_failing)

    @property
    def slower(self) -> tuple[JobChange, ...]:
        """The jobs that took at least half as long again, and 100 ms longer; the worst first."""
        slower = (change for change in self.changed if change.slower_by > timedelta())
        return tuple(sorted(slower, key=lambda change: -change.slower_by))

    def _compare_jobs(self) -> None:
        old, new = self._before.snapshot, self._after.snapshot
        same_redaction = old.errors_redacted == new.errors_redacted
        times = RunTimes(self._before.graph), RunTimes(self._after.graph)
        gone, changed = [], []
        for key, job in old.jobs.items():
            if (later_key := self._forth(key)) is None:
                gone.append(job)
                continue
            later = new.jobs[later_key]
            if self.same_flow and job == later:
                continue
            replaced = self.same_flow and _is_replaced(job, later)
            same_job = self.same_flow and not replaced
            fields = tuple(_changed_fields(job, later, same_job, same_redaction))
            pace = None
            if job.state == later.state:
                are_two_runs = job.state == "completed" and not self.same_flow
                pace = whole_pace(job, later, *times) if are_two_runs else running_pace(job, later)
                fields += ("duration",) if pace else ()
            if replaced:
                fields += ("created_at",)
            elif same_job:
                fields += tuple(_edited_fields(job, later, new.captured_at))
                if later.state in ABSENT:
                    later = replace(later, name=job.name, queue=job.queue)
            if fields:
                changed.append(JobChange(job, later, fields, pace))
        self.gone, self.changed = tuple(gone), tuple(sorted(changed, key=_rank))


def sides_of(difference: Difference) -> tuple[Analysis, Analysis]:
    """The earlier flow and the later one, for the rest of this package."""
    return difference._before, difference._after


def _if_in(graph: Graph) -> _Counterpart:
    jobs = graph.jobs
    return lambda key: key if key in jobs else None


def _is_replaced(old: Job, new: Job) -> bool:
    """Whether the job was removed, and another was added under its id."""
    if old.state in ABSENT or new.state in ABSENT or not (old.created_at and new.created_at):
        return False
    return old.created_at != new.created_at


def _changed_fields(old: Job, new: Job, same_flow: bool, same_redaction: bool) -> Iterator[str]:
    # In another run, a job that was removed after it succeeded did what a completed one did.
    if old.state != new.state and (same_flow or not (old.succeeded and new.succeeded)):
        yield "state"
    if old.state in ABSENT or new.state in ABSENT:
        return
    if old.attempts != new.attempts:
        yield "attempts"
    comparable = same_redaction or not (old.error and new.error)
    differs = comparable and old.error != new.error and not _only_masked(old.error, new.error)
    if differs and (same_flow or len(group_by_error([old, new])) > 1):
        yield "error"
    if old.queue != new.queue:
        yield "queue"


def _edited_fields(old: Job, new: Job, now: datetime) -> Iterator[str]:
    """Fields that are compared only within one flow, since two runs always differ in them."""
    if old.state in ABSENT or new.state in ABSENT:
        return
    if ran_again(old, new):
        yield "started_at"
    if was_rescheduled(old, new, now):
        yield "due_at"
    for name in _PLAIN_FIELDS:
        before, after = getattr(old, name), getattr(new, name)
        if before != after and not _only_masked(before, after):
            yield name
    if old.depends_on != new.depends_on and set(old.depends_on) != set(new.depends_on):
        yield "depends_on"
    if old.has_payloads and new.has_payloads:
        # A broker may evict the result of a job that it keeps.
        evicted = old.state == new.state and not (old.has_result and new.has_result)
        for name in ("data",) if evicted else ("data", "result"):
            before, after = getattr(old, name), getattr(new, name)
            differs = before != after and canonical(before) != canonical(after)
            if differs and not _only_masked(before, after):
                yield name


def _only_masked(one: object, other: object) -> bool:
    """One of them is the other as a history keeps it."""
    masked = mask_payload(one), mask_payload(other)
    return masked != (one, other) and masked[0] == masked[1] and masked[0] in (one, other)


def _rank(change: JobChange) -> tuple[bool, bool, bool, timedelta, bool]:
    failing, moved = change.began_failing, "state" in change.fields
    return (
        not (failing and change.after.state == "failed"),
        not failing,
        not (moved and change.before.state == "failed"),
        -max(change.slower_by, timedelta()),
        not moved,
    )


def _links_only_in(
    edges: tuple[Edge, ...], others: tuple[Edge, ...], to_other: _Counterpart
) -> tuple[Edge, ...]:
    known: set[tuple[str | None, str | None, str]] = set(others)
    return tuple(
        edge
        for edge in edges
        if (to_other(edge.source), to_other(edge.target), edge.kind) not in known
    )


def _blockers_only_in(
    verdict: Verdict, other: Verdict, to_other: _Counterpart
) -> tuple[Blocker, ...]:
    """Those of which no job holds the other flow up for the same cause."""
    causes = {(key, blocker.cause) for blocker in other.blockers for key in blocker.keys}
    return tuple(
        blocker
        for blocker in verdict.blockers
        if not any((to_other(key), blocker.cause) in causes for key in blocker.keys)
    )


def change_phrases(change: JobChange) -> Iterator[str]:
    old, new, fields, pace = change
    # These follow from a change of state, and would bury it.
    implied = {"progress", "progress_message", "result", "due_at", "attempts", "error"}
    if {"state", "started_at", "created_at"}.intersection(fields):
        yield _move(old, new, fields)
        implied |= {"state", "started_at", "created_at", "duration"}
        implied |= set() if new.state == BLOCKED else {"depends_on"}
        fields = tuple(name for name in fields if name not in implied)
    for name in fields:
        if name == "duration" and pace:
            yield _change_of_pace(pace)
        elif name == "error":
            yield f"new error: {one_line(new.error, 120)}" if new.error else "error cleared"
        elif name == "attempts":
            yield f"failed attempts {old.attempts} → {new.attempts}"
        elif name == "progress":
            yield f"progress {old.progress:g} → {new.progress:g}"
        elif name in ("priority", "queue"):
            yield one_line(f"{name} {getattr(old, name)} → {getattr(new, name)}")
        elif name == "due_at" and new.due_at:
            yield f"rescheduled for {clock(new.due_at)}"
        elif name == "depends_on":
            was, now = set(old.depends_on), set(new.depends_on)
            if was - now:
                yield f"stopped waiting for {count(len(was - now), 'job')}"
            if now - was:
                yield f"waits for {count(len(now - was), 'more job')}"
        else:
            yield f"{name.replace('_', ' ')} changed"


def _change_of_pace(pace: Pace) -> str:
    word, amount = ("slower", "more") if pace.after > pace.before else ("faster", "less")
    times = f"{span(pace.before)} → {span(pace.after)}"
    if pace.phase == "running":
        return f"ran {word}: {times}"
    return f"{word}: {times}, {amount} time {OWN_PHASE_WORDS[pace.phase]}"


def _move(old: Job, new: Job, fields: tuple[str, ...]) -> str:
    was, error = STATE_WORDS[old.state], f": {one_line(new.error, 120)}" if new.error else ""
    if new.state == "missing":
        if new.succeeded and not old.succeeded:
            return f"{was} → done, then removed"
        return f"{was} → failed, then removed{error}" if error else f"{was} → removed"
    if "created_at" in fields:
        return f"replaced by another job with its id; {was} → {STATE_WORDS[new.state]}{error}"
    if old.state != new.state:
        return f"{was} → {STATE_WORDS[new.state]}{error}"
    if new.state == "failed":
        other = " with another error" if "error" in fields else ""
        return f"ran again, and failed again{other}{error}"
    return "ran again, and completed again" if new.succeeded else "started again"
