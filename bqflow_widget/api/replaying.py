"""Checks the arguments of a replay, previews it and sends it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from bqflow_widget.actions.data_edits import described_changes
from bqflow_widget.actions.guard import Write, with_polling
from bqflow_widget.actions.operator import Operator, require_confirm
from bqflow_widget.actions.preview import Preview
from bqflow_widget.api.creating import adding
from bqflow_widget.api.door import Door
from bqflow_widget.api.flow import Flow, analysis_of
from bqflow_widget.api.flow_plan import FlowPlan
from bqflow_widget.api.pasted import clean_id
from bqflow_widget.creation import checks
from bqflow_widget.creation.created import Created
from bqflow_widget.creation.json_text import parse_json
from bqflow_widget.creation.plan import CreationPlan
from bqflow_widget.creation.problems import described, expected
from bqflow_widget.creation.replay import Replay, ReplayOptions, refuse_unless_whole
from bqflow_widget.creation.replay_source import (
    ReplaySource,
    brought_up_to_date,
    is_same_flow,
    unseen_changes,
)
from bqflow_widget.errors import (
    ActionRefused,
    BqflowError,
    InvalidInput,
    JobNotFound,
    OutcomeUnknown,
)
from bqflow_widget.flow.job import PRESENT, Job
from bqflow_widget.flow.replays import ReplayMark, in_order, mark_name, replayed_as
from bqflow_widget.flow.snapshot import Replacement, Snapshot
from bqflow_widget.flow.wording import count, named, one_line, some_jobs
from bqflow_widget.protocols.calls import Call
from bqflow_widget.protocols.task import Task
from bqflow_widget.protocols.writing import Creator
from bqflow_widget.reading.reload import reload_flow

_MOST_CHANGES = 40


def checked_replay_options(
    flow: Flow,
    data: object,
    jobs: object,
    unfinished_only: object,
    typed: object,
    again: object = False,
) -> ReplayOptions:
    def mapping(value: object) -> Mapping[Any, Any]:
        if not isinstance(value, Mapping):
            raise expected("an object", value)
        return value

    parts = checks.fields(
        {"opts": mapping, **dict.fromkeys(["name", "queueName", "data"], lambda value: value)}
    )
    changes: dict[str, Mapping[str, Any] | None] = {
        key: None if change is None else checks.checked(parts, change, "jobs", key)
        for key, change in _by_key(flow, jobs, "jobs").items()
    }
    for key, new in _by_key(flow, data, "data").items():
        if key in changes and changes[key] is None:
            raise InvalidInput(
                f"{named(flow.jobs[key])} is both left out and given new data. Choose one."
            )
        is_json = isinstance(new, str) and new.lstrip().startswith(("{", "["))
        changes[key] = {**(changes.get(key) or {}), "data": parse_json(new) if is_json else new}
    return ReplayOptions(
        changes,
        checks.checked(checks.boolean, unfinished_only, "unfinished_only"),
        None if typed is None else checks.checked(checks.boolean, typed, "typed"),
        checks.checked(checks.boolean, again, "again"),
    )


def _by_key(flow: Flow, given: object, name: str) -> dict[str, Any]:
    """A job may be named by its key, or by an id that no other job of the flow has."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise InvalidInput(
            f"{name} must be a dict whose keys are job keys, not {described(given)}."
        )
    found = {}
    for asked, value in given.items():
        key = clean_id(asked)
        keys = [key] if key in flow.jobs else [j.key for j in flow.jobs.values() if j.id == key]
        if len(keys) != 1:
            raise InvalidInput(
                f"In {name}, {one_line(key, 80)!r} matches {count(len(keys), 'job')} of this "
                "flow. Use a key from flow.jobs."
            )
        found[keys[0]] = value
    return found


class Replayer:
    """`send` does what `preview` showed or, with no preview, what the flow as given shows."""

    def __init__(
        self,
        flow: Flow,
        options: ReplayOptions,
        door: Door,
        operator: Operator,
        creator: Creator,
        shown: ReplaySource | None = None,
    ) -> None:
        self._flow, self._options = flow, options
        self._door, self._operator, self._creator = door, operator, creator
        self.shown = shown or ReplaySource(analysis_of(flow))
        self.replaced_by = flow.replaced_by
        """The latest copy, as of the last reading."""

    def describe(self, source: ReplaySource | None = None) -> Replay:
        kind = self._operator.backend.source.kind
        return Replay(source or self.shown, self._creator.dialect, kind, self._options)

    def preview(self, task: Task | None = None) -> Preview:
        call = Call("replay.preview", {"flow": self._flow.root.key}, "refresh")
        now = self._door.call(call, lambda: self._read(task or Task()))
        replay = self.describe(now)
        preview = self._preview(now, replay, replay.plan())
        self.shown = now
        return preview

    def send(self, confirm: object) -> Created:
        options = {name: value for name, value in vars(self._options).items() if value}
        arguments = {"flow": self._flow.root.key, **options, "confirm": confirm}
        return self._door.call(Call("replay", arguments, "write"), lambda: self._send(confirm))

    def _send(self, confirm: object) -> Created:
        with adding(self._operator.guard, "replay", self._flow.root.key) as write:
            now = self._read(Task())
            if refusal := self._second_replay(now):
                raise refusal
            if confirm is True:
                self._refuse_if_changed(now)
            replay = self.describe(now)
            plan = replay.plan()
            write.arguments = count(len(plan.jobs), "job")
            if self._options.changes:
                write.arguments += f", {len(self._options.changes):,} changed"
            self.shown = now
            require_confirm(confirm, self._preview(now, replay, plan))
            with replay.naming_jobs():
                created = self._create(plan, now, write)
            notes = (*replay.warnings, *created.notes)
            return replace(created, notes=notes, origins=replay.origins(plan))

    def _read(self, task: Task) -> ReplaySource:
        """The flow as it is now, if this broker has it or had it, and its replays here."""
        refuse_unless_whole(given := analysis_of(self._flow))
        seen, backend = given.snapshot, self._operator.backend
        source, now = ReplaySource(given), None
        if seen.source.kind == backend.source.kind:
            with suppress(JobNotFound):
                now = reload_flow(backend, task, seen, usual=None)
            now = self._with_cut_off(seen, now, task) if now and is_same_flow(seen, now) else None
            if now or seen.source.address == backend.source.address:
                source = brought_up_to_date(seen, now)
        replays = in_order(backend.reader(task).replays(_to_mark(source)).values())
        self.replaced_by = replays[-1].key if replays else None
        return source._replace(flow=source.flow.updated(replays=replays))

    def _with_cut_off(self, seen: Snapshot, now: Snapshot, task: Task) -> Snapshot:
        """Once a parent is gone, no link leads to some jobs, which may have run all the same."""
        accounted = now.jobs.keys() | now.departed.keys()
        keys = [k for k, job in seen.jobs.items() if job.state in PRESENT and k not in accounted]
        found = self._operator.backend.reader(task).read(dict.fromkeys(keys)) if keys else {}
        return now.model_copy(update={"jobs": now.jobs | found})

    def _second_replay(self, now: ReplaySource) -> ActionRefused | None:
        replays = now.flow.snapshot.replays
        if self._options.again or not replays:
            return None
        return ActionRefused(
            f"This flow was already {replayed_as(replays)}. Another replay would repeat its work.",
            in_python="To replay it anyway, pass again=True.",
        )

    def _refuse_if_changed(self, now: ReplaySource) -> None:
        shown, options = self.shown, self._options
        copied = self.describe(shown).jobs
        when = "it was read" if shown.flow is analysis_of(self._flow) else "the preview"
        changes = [*unseen_changes(shown, now, copied, unfinished_only=options.unfinished_only)]
        known = {each.key for each in shown.flow.snapshot.replays}
        # With no preview, `again` is all that the user has said about earlier replays.
        if when == "the preview" and self.replaced_by not in {None, *known}:
            changes.append(f"it was replayed as {one_line(self.replaced_by or '', 200)}")
        if changes:
            raise ActionRefused(
                f"The flow has changed since {when}: {'; '.join(changes)}. Nothing was added.",
                in_python="broker.refresh(flow) reads it again.",
            )
        doubtful = [
            j for j in now.may_have_succeeded if j.key in copied and j.key not in shown.gone
        ]
        if doubtful and not options.again:
            raise ActionRefused(
                f"The broker has removed {some_jobs(doubtful)} since {when}. With "
                "removeOnComplete, that may mean success, so a replay could repeat finished "
                "work. Nothing was added.",
                in_python="To replay it anyway, pass again=True.",
            )

    def _create(self, plan: CreationPlan, now: ReplaySource, write: Write) -> Created:
        copy = Replacement(key=self._creator.root_key(plan), at=datetime.now(UTC))
        jobs = _to_mark(now)
        mark = ReplayMark(jobs, (*now.flow.snapshot.replays, copy))
        new_flow = f"The new flow is {copy.key}."
        write.message = f"Created {count(len(plan.jobs), 'job')}. {new_flow}"
        find_out = with_polling(lambda: self._is_marked(jobs[0], copy) or None)
        try:
            created = self._creator.create(replace(plan, mark=mark), write)
        except OutcomeUnknown as error:
            raise OutcomeUnknown(
                f"{error} If the copy was added, its key is {copy.key}."
            ) from error
        except KeyboardInterrupt:
            with suppress(BqflowError):
                if write.in_flight and find_out():
                    write.in_flight, write.commands_made = False, 1
            raise
        write.message = f"{created.summary} The new flow is {created.root}."
        return created

    def _is_marked(self, job: Job, copy: Replacement) -> bool:
        found = self._operator.backend.reader(Task()).replays([job])
        return any(each.key == copy.key for each in found.get(job.key, ()))

    def _preview(self, now: ReplaySource, replay: Replay, plan: CreationPlan) -> Preview:
        root, old = self._flow.root, now.flow.snapshot.jobs
        changes = [
            f"{named(old[key])}: {line}"
            for key, change in self._options.changes.items()
            if change and "data" in change
            for line in described_changes(old[key].data or {}, replay.nodes[key]["data"])
        ]
        address, second = self._operator.backend.source.address, self._second_replay(now)
        return Preview(
            action="replay",
            key=root.key,
            title=f"Replay: {named(root)}",
            effects=(
                f"Adds a copy of the flow with new ids, on {address}: {FlowPlan(plan).summary}",
                "The old flow's jobs stay as they are, and can no longer be retried.",
            ),
            changes=tuple(changes[:_MOST_CHANGES]),
            warnings=(*replay.warnings, *plan.notes),
            refusal=self._operator.obstacle or (second.plain if second else None),
        )


def _to_mark(source: ReplaySource) -> list[Job]:
    """In an order that is the same for everyone, since the first job names the claim."""
    jobs = [job for job in source.flow.snapshot.jobs.values() if job.state in PRESENT]
    return sorted(jobs, key=lambda job: (job.key in source.gone, job.succeeded, mark_name(job)))
