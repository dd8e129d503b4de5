"""Plans a new flow from an old one."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from graphlib import TopologicalSorter
from typing import Any

from bqflow_widget.creation.copied_options import options_for
from bqflow_widget.creation.plan import CreationPlan, Dialect, Method, NewJob
from bqflow_widget.creation.planning import make_plan
from bqflow_widget.creation.problems import Problem, quoted, written
from bqflow_widget.creation.replay_source import ReplaySource, lacks_contents
from bqflow_widget.creation.typed_values import type_in_doubt, typed_parts
from bqflow_widget.errors import ActionRefused, InvalidInput
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.job import PENDING, Job
from bqflow_widget.flow.links import tolerates_failure
from bqflow_widget.flow.replays import replayed_as
from bqflow_widget.flow.verdict.deleted_failures import keys_to_redo
from bqflow_widget.flow.wording import count, listed, named, one_line, some_jobs

_MOST_LINES = 5


@dataclass(frozen=True)
class ReplayOptions:
    """How the new flow is to differ from the old one."""

    changes: Mapping[str, Mapping[str, Any] | None] = field(default_factory=dict)
    """By key: a new `name`, `queueName`, `data` or `opts`; or None to leave the job out."""
    unfinished_only: bool = False
    typed: bool | None = None
    again: bool = False
    """Replay the flow even if it has been replayed before, or may have finished."""


class Replay:
    """Checks the old flow and describes the new one. `plan` checks that against the broker."""

    def __init__(
        self, source: ReplaySource, dialect: Dialect, kind: str, options: ReplayOptions
    ) -> None:
        flow, self._gone = source
        self._graph, self._dialect, self._options = flow.graph, dialect, options
        self._snapshot, self._same_kind = flow.snapshot, flow.snapshot.source.kind == kind
        self.warnings: list[str] = []
        refuse_unless_whole(flow)
        self.jobs = self._chosen()
        """The old jobs that are added again, each after those that it waits for."""
        self._left_out: Counter[str] = Counter()
        self._guessed: list[str] = []
        self.nodes = {key: self._node(job) for key, job in self.jobs.items()}
        """For each of them, what FlowProducer would be given."""
        self.after: dict[str, list[str]] = {}
        """What each job waits for, other than its children."""
        self._link()
        self.warnings += [*self._guessed[:_MOST_LINES], *self._warnings()]

    @property
    def tops(self) -> list[str]:
        return [key for key, job in self.jobs.items() if self._parent(job) is None]

    @property
    def is_chain_or_tree(self) -> bool:
        """Its jobs have no children, and each runs after one other at most."""
        return len(self.tops) == len(self.jobs) > 1 and all(
            len(keys) == 1 for keys in self.after.values()
        )

    def plan(self) -> CreationPlan:
        has_types = self._snapshot.source.rules.stores_types
        dialect = self._dialect
        with self.naming_jobs():
            trees = make_plan(dialect, "add_bulk", [[self.nodes[key] for key in self.tops]])
            made = {self._key_at(job.path)[0]: job for job in trees.jobs}
            plan = self._with_order(trees, made)
            for key, job in made.items():
                job.origin = self.jobs[key] if has_types else None
                self._check_types(job)
            return replace(plan, notes=tuple(dialect.review(plan)), typed=self._options.typed)

    def origins(self, plan: CreationPlan) -> tuple[str, ...]:
        return tuple(self._key_at(job.path)[0] for job in plan.jobs)

    @contextmanager
    def naming_jobs(self) -> Iterator[None]:
        """Errors name the old job, since the user wrote no input that a path could point into."""
        try:
            yield
        except Problem as problem:
            if problem.path[:1] != ("trees",) or len(problem.path) < 2:
                raise
            key, rest = self._key_at(problem.path)
            place = f", {written(rest)}" if rest else ""
            raise InvalidInput(f"{named(self.jobs[key])}{place}: {problem.text}.") from None

    def _chosen(self) -> dict[str, Job]:
        jobs, options = self._graph.jobs, self._options
        dropped = {key for key, change in options.changes.items() if change is None}
        chosen: dict[str, Job] = {}
        to_redo = keys_to_redo(self._graph)
        pending = [job.key for job in self._graph.last_jobs]
        for key in pending:
            job = jobs[key]
            is_needed = job.failed_before_removal and not tolerates_failure(job)
            was_tolerated = job.state == "missing" and job.has_failed and not is_needed
            over = (job.succeeded or was_tolerated) and key not in to_redo
            if key in chosen or (options.unfinished_only and over):
                continue
            if key in dropped:
                # A step that is left out takes its children along, but not the steps before it.
                pending += [k for k in self._graph.before(key) if k not in job.children]
                continue
            chosen[key] = job
            pending += self._graph.before(key)
        if departed := [key for key in options.changes if key not in jobs]:
            raise ActionRefused(
                f"{one_line(departed[0], 80)} cannot be changed: it is no longer in the flow."
            )
        if unused := [key for key in options.changes if key not in chosen and key not in dropped]:
            raise InvalidInput(
                f"{named(jobs[unused[0]])} cannot be changed: this replay does not include it."
            )
        if not chosen:
            raise ActionRefused("Nothing is left to replay: each job has succeeded or is left out.")
        order = TopologicalSorter({key: self._graph.before(key) for key in jobs}).static_order()
        return {key: chosen[key] for key in order if key in chosen}

    def _parent(self, job: Job) -> str | None:
        """A job that is gone names no parent, but its parent lists it."""
        if job.state != "missing":
            return job.parent if job.parent in self.jobs else None
        above = (self.jobs[key] for key in self._graph.after(job.key) if key in self.jobs)
        return next((other.key for other in above if job.key in other.children), None)

    def _node(self, job: Job) -> dict[str, Any]:
        change = dict(self._options.changes.get(job.key) or {})
        if lacks_contents(job):
            return self._node_for_missing(job, change)
        if not job.has_payloads and "data" not in change:
            raise ActionRefused(
                f"The data of {named(job)} cannot be copied: it was too large to read, or a "
                "history masked a credential in it. Give the job's data yourself."
            )
        opts, left_out = options_for(
            job,
            self._dialect,
            datetime.now(UTC),
            has_parent=self._parent(job) is not None,
            same_kind=self._same_kind,
        )
        self._left_out.update(left_out)
        node = {"name": job.name or job.id, "queueName": job.queue, "data": job.data, "opts": opts}
        return node | change | {"opts": opts | dict(change.get("opts") or {})}

    def _node_for_missing(self, job: Job, change: dict[str, Any]) -> dict[str, Any]:
        """The user gives what the broker has lost. Siblings that agree give the name and queue."""
        known = {"name": job.name, "queueName": job.queue}
        change = {name: value for name, value in change.items() if name not in known or value}
        parent = self._parent(job)
        siblings = [self._graph.jobs[key] for key in self._graph.before(parent or "")]
        kinds = {(other.name, other.queue) for other in siblings if other.state != "missing"}
        if len(kinds) == 1 and not (job.name or "name" in change):
            ((name, queue),) = kinds
            if change.get("queueName", job.queue) in ("", queue):
                known = {"name": name, "queueName": queue}
                self._guessed.append(
                    f"{named(job)} is gone, so its copy gets the name {quoted(name)} and the "
                    f"queue {quoted(queue)} from its siblings."
                )
        node = {name: value for name, value in known.items() if value} | change
        if lacking := [name for name in ("name", "queueName", "data") if name not in node]:
            key, fields = quoted(job.key), ", ".join(f'"{name}": …' for name in lacking)
            done = (
                " It succeeded, so a replay of only the unfinished jobs does not need it."
                * job.succeeded
            )
            raise ActionRefused(
                f"{named(job)} is gone from the broker, so its {listed(lacking)} cannot be copied."
                + done,
                in_python=f"Pass jobs={{{key}: {{{fields}}}}}, or jobs={{{key}: None}} to leave "
                "it out.",
            )
        return node

    def _link(self) -> None:
        for key, job in self.jobs.items():
            for earlier in self._graph.before(key):
                if earlier in self.jobs and self._parent(self.jobs[earlier]) == key:
                    self.nodes[key].setdefault("children", []).append(self.nodes[earlier])
                elif earlier in self.jobs:
                    self.after.setdefault(key, []).append(earlier)
                elif earlier not in job.children:
                    self._link_past(key, earlier)
        self._keys = {id(node): key for key, node in self.nodes.items()}
        self._tops = [self.nodes[key] for key in self.tops]

    def _link_past(self, key: str, left_out: str) -> None:
        """Makes the job wait for whatever the `left_out` job waited for."""
        pending, seen = [left_out], set[str]()
        for each in pending:
            if each in self.jobs:
                self.after.setdefault(key, []).append(each)
            elif not self._graph.jobs[each].succeeded or not self._options.unfinished_only:
                pending += [k for k in self._graph.before(each) if k not in seen]
                seen.update(self._graph.before(each))

    def _with_order(self, trees: CreationPlan, made: Mapping[str, NewJob]) -> CreationPlan:
        if not self.after:
            method: Method = "add" if len(trees.roots) == 1 else "add_bulk"
            return replace(trees, method=method)
        waiters = Counter(key for keys in self.after.values() for key in keys)
        if self._dialect.one_waiter and not (self.is_chain_or_tree and max(waiters.values()) == 1):
            key = max(self.after, key=lambda key: waiters[self.after[key][0]])
            raise ActionRefused(
                f"This broker cannot make {named(self.jobs[key])} wait for "
                f"{named(self.jobs[self.after[key][0]])}: only one job, its parent, can wait for "
                "a job."
            )
        if self.is_chain_or_tree:
            for key, (earlier,) in self.after.items():
                made[key].previous = made[earlier]
            roots = [job for job in trees.jobs if not job.previous]
            return replace(trees, method="add_tree", roots=roots)
        for key, keys in self.after.items():
            made[key].after = [made[earlier] for earlier in keys]
        return replace(trees, method="add" if len(trees.roots) == 1 else "add_bulk")

    def _check_types(self, job: NewJob) -> None:
        if job.origin and not self._dialect.stores_types and self._options.typed is not False:
            for path, kind in typed_parts(job.data):
                why = "this broker stores only JSON"
                raise type_in_doubt(path, kind, why, can_keep=False).within(*job.path)

    def _key_at(self, path: Sequence[Any]) -> tuple[str, tuple[str | int, ...]]:
        """The old job at this place in the input, and the rest of the path."""
        node, rest = self._tops[path[1]], tuple(path[2:])
        while rest[:1] == ("children",) and len(rest) > 1:
            node, rest = node["children"][rest[1]], rest[2:]
        return self._keys[id(node)], rest

    def _warnings(self) -> Iterator[str]:
        old = self._graph.jobs
        if replays := self._snapshot.replays:
            yield f"This flow was already {replayed_as(replays)}. This replay repeats that work."
        unseen = [
            f"{named(job)} will not see the result of {some_jobs(gone)}."
            for key, job in self.jobs.items()
            if (gone := [old[k] for k in self._graph.before(key) if k not in self.jobs])
        ]
        yield from unseen[:_MOST_LINES]
        if unseen[_MOST_LINES:]:
            yield (
                f"{count(len(unseen) - _MOST_LINES, 'more job')} will also run without some "
                "results."
            )
        if again := [job for job in self.jobs.values() if job.succeeded]:
            yield f"Repeats work that has already succeeded: {some_jobs(again)}."
        if gone := [job for key, job in self.jobs.items() if key in self._gone]:
            yield (
                f"The broker no longer has {some_jobs(gone)}, and does not record why. If that "
                "work succeeded, the replay repeats it."
            )
        still_there = (job for key, job in self.jobs.items() if key not in self._gone)
        if moving := [job for job in still_there if job.state in PENDING or job.retry_at]:
            yield f"The old flow may still run {some_jobs(moving)}, so that work may be done twice."
        if step_jobs := [j for j in self.jobs.values() if j.deferrals and j.children]:
            yield (
                f"{some_jobs(step_jobs)} added children while it ran. The copy has those "
                "children from the start, and the data that the job last saved."
            )
        if self._left_out:
            names = listed([one_line(name, 40) for name in self._left_out], 10)
            yield f"The copy leaves out options that this broker cannot set on a new flow: {names}."
        for note in self._snapshot.notes:
            if note.code == ReadGap.ROOT_GONE:
                yield "The flow's root is gone, so nothing will run after these jobs."


def refuse_unless_whole(flow: Analysis) -> None:
    snapshot = flow.snapshot
    if any(note.code == "redacted" for note in snapshot.notes):
        why = "it is redacted, so it lacks its jobs' data. Replay the original"
    elif any(note.code == ReadGap.FLOW_GONE for note in snapshot.notes):
        why = "it was no longer on the broker when it was read. Replay an earlier snapshot"
    elif not any(job.has_payloads for job in snapshot.jobs.values() if job.state != "missing"):
        why = "it was read without payloads (payloads=False), so it lacks its jobs' data"
    elif not flow.complete:
        gaps = [each.message for each in flow.findings if each.severity != "info"]
        why = f"it is incomplete. {one_line(' '.join(gaps[:2]), 400).rstrip('.')}"
    elif flow.graph.cycles:
        why = (
            f"{some_jobs([snapshot.jobs[key] for key in flow.graph.cycles[0]])} wait for each other"
        )
    else:
        return
    raise ActionRefused(f"This flow cannot be replayed: {why}.")
