"""Checks the arguments of a replay, previews it and sends it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bqflow_widget.actions.data_edits import described_changes
from bqflow_widget.actions.operator import Operator, require_confirm
from bqflow_widget.actions.preview import Preview
from bqflow_widget.api.flow import Flow, analysis_of
from bqflow_widget.api.flow_plan import FlowPlan
from bqflow_widget.api.pasted import clean_id
from bqflow_widget.creation import checks
from bqflow_widget.creation.created import Created
from bqflow_widget.creation.json_text import parse_json
from bqflow_widget.creation.plan import CreationPlan
from bqflow_widget.creation.problems import described, expected
from bqflow_widget.creation.replay import Replay, Wishes
from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.wording import count, named, one_line
from bqflow_widget.protocols.writing import Creator

_MOST_CHANGES = 40


def wishes_for(
    flow: Flow, data: object, jobs: object, unfinished_only: object, typed: object
) -> Wishes:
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
            raise InvalidInput(f"{named(flow.jobs[key])} is given data, but is left out too.")
        is_json = isinstance(new, str) and new.lstrip().startswith(("{", "["))
        changes[key] = {**(changes.get(key) or {}), "data": parse_json(new) if is_json else new}
    return Wishes(
        changes,
        checks.checked(checks.boolean, unfinished_only, "unfinished_only"),
        None if typed is None else checks.checked(checks.boolean, typed, "typed"),
    )


def _by_key(flow: Flow, given: object, name: str) -> dict[str, Any]:
    """A job may be named by its key, or by an id that no other job of the flow has."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise InvalidInput(f"{name} must be a dict by the jobs' keys, not {described(given)}.")
    found = {}
    for asked, value in given.items():
        key = clean_id(asked)
        keys = [key] if key in flow.jobs else [j.key for j in flow.jobs.values() if j.id == key]
        if len(keys) != 1:
            raise InvalidInput(
                f"{name} is a dict by the jobs' keys, and {one_line(key, 80)!r} names "
                f"{count(len(keys), 'job')} of this flow. Its keys are in flow.jobs."
            )
        found[keys[0]] = value
    return found


class Replaying:
    def __init__(self, flow: Flow, wishes: Wishes, operator: Operator, creator: Creator) -> None:
        self._flow, self._wishes = flow, wishes
        self._operator, self._creator = operator, creator

    def describe(self) -> Replay:
        kind = self._operator.backend.source.kind
        return Replay(analysis_of(self._flow), self._creator.dialect, kind, self._wishes)

    def preview(self) -> Preview:
        replay = self.describe()
        return self._preview(replay, replay.plan())

    def send(self, confirm: object) -> Created:
        with self._operator.guard.write("replay", self._flow.root.key) as write:
            replay = self.describe()
            plan = replay.plan()
            write.arguments = count(len(plan.jobs), "job")
            if self._wishes.changes:
                write.arguments += f", {len(self._wishes.changes):,} changed"
            require_confirm(confirm, self._preview(replay, plan))
            with replay.naming_jobs():
                created = self._creator.create(plan, write)
            write.message = f"{created.summary} The new flow is {created.root}."
        notes = (*replay.warnings, *created.notes)
        return replace(created, notes=notes, origins=replay.origins(plan))

    def _preview(self, replay: Replay, plan: CreationPlan) -> Preview:
        root, old = self._flow.root, self._flow.jobs
        changes = [
            f"{named(old[key])}: {line}"
            for key, change in self._wishes.changes.items()
            if change and "data" in change
            for line in described_changes(old[key].data or {}, replay.nodes[key]["data"])
        ]
        address = self._operator.backend.source.address
        return Preview(
            action="replay",
            key=root.key,
            title=f"Replay: {named(root)}",
            effects=(
                f"Adds a new flow, with new ids, at {address}: {FlowPlan(plan).summary}",
                "The old flow stays as it is.",
            ),
            changes=tuple(changes[:_MOST_CHANGES]),
            warnings=(*replay.warnings, *plan.notes),
            refusal=self._operator.obstacle,
        )
