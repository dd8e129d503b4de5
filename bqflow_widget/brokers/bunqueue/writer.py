"""What is safe to do to a Bunqueue job, and what follows from it."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import Any

from bqflow_widget.actions.gates import PRESENT, UNFINISHED, UNSTARTED, Gate
from bqflow_widget.actions.surroundings import awaits
from bqflow_widget.actions.writer import ActionPlan, WriteRules
from bqflow_widget.brokers.bunqueue import dialect
from bqflow_widget.brokers.bunqueue.backend import BunqueueBackend
from bqflow_widget.brokers.bunqueue.budget import Budget
from bqflow_widget.brokers.bunqueue.job_commands import COMMANDS_PER_STEP, JobCommands
from bqflow_widget.brokers.bunqueue.same_broker import NEEDS_TCP, ProvenConnection
from bqflow_widget.brokers.bunqueue.waiters import find_waiters
from bqflow_widget.brokers.bunqueue.wire import LINK_KEYS
from bqflow_widget.creation.checks import checked
from bqflow_widget.creation.problems import Problem, expected
from bqflow_widget.errors import ActionRefused
from bqflow_widget.flow.job import BLOCKED, READY, Job
from bqflow_widget.flow.wording import clock, named, some_jobs
from bqflow_widget.protocols.reading import Search
from bqflow_widget.protocols.task import Task

COMMANDS_PER_MINUTE = 9_000
"""The broker allows each connection 10,000 by default."""

_GATES = {
    "remove": Gate(
        UNSTARTED,
        "Only a job that has not started can be removed.",
        {"failed": "Bunqueue cannot remove a failed job safely: retry it, or let it expire."},
    ),
    "remove_child_dependency": Gate(
        UNFINISHED,
        "Bunqueue detaches a finished child only on PostgreSQL. "
        'If that is its storage, connect with storage="postgres".',
    ),
}
_WRITE_RULES = WriteRules(gates=_GATES, priority_note="A higher number runs sooner.")
_POSTGRES_WRITE_RULES = replace(
    _WRITE_RULES, gates={**_GATES, "remove_child_dependency": Gate(PRESENT)}
)


class BunqueueWriter:
    def __init__(self, backend: BunqueueBackend, proven: ProvenConnection) -> None:
        self._backend = backend
        self._proven = proven
        self._budget = Budget(COMMANDS_PER_MINUTE)

    @property
    def write_rules(self) -> WriteRules:
        return _POSTGRES_WRITE_RULES if self._backend.storage == "postgres" else _WRITE_RULES

    @property
    def obstacle(self) -> str | None:
        return None if self._backend.settings.tcp else NEEDS_TCP

    def check(self, action: str, arguments: Mapping[str, Any]) -> None:
        if action == "change_priority":
            checked(dialect.priority, arguments["priority"], "priority")
        if action == "update_data" and isinstance(arguments["data"], dict):
            for key in arguments["data"].keys() - LINK_KEYS:
                if key.startswith("__"):
                    raise Problem("keys that begin with __ hold the flow's links", "data", key)

    def waiters(self, keys: Collection[str]) -> Search:
        return find_waiters(self._backend.requests(Task()), keys)

    def refine(self, plan: ActionPlan) -> ActionPlan:
        if plan.action == "update_data":
            _check_data(plan)
        if plan.action == "change_delay":
            self._check_lifetime(plan)
        if plan.action == "remove_child_dependency":
            _check_parent(plan)
        effects = plan.effects
        if plan.action == "retry":
            effects = (*effects, f"Its attempts start again from 0 of {plan.job.max_attempts}.")
        return replace(plan, effects=effects, warnings=(*plan.warnings, *self._warnings(plan)))

    @contextmanager
    def channel(self) -> Iterator[JobCommands]:
        with self._proven.connection() as tcp:
            yield JobCommands(tcp, self._proven, self._budget)

    def close(self) -> None:
        self._proven.close()

    def _check_lifetime(self, plan: ActionPlan) -> None:
        job, ttl = plan.job, plan.job.options.get("ttl")
        if isinstance(ttl, int | float) and job.created_at:
            expires = job.created_at + timedelta(milliseconds=ttl)
            now = self._backend.reader(Task()).now()
            if now + timedelta(milliseconds=plan.arguments["delay"]) >= expires:
                raise ActionRefused(
                    f"{named(job)} would be lost: its ttl ends at {clock(expires)}. "
                    "Choose a shorter delay."
                )

    def _warnings(self, plan: ActionPlan) -> Iterator[str]:
        storage = self._backend.storage
        if minutes := len(plan.steps) * COMMANDS_PER_STEP // COMMANDS_PER_MINUTE:
            yield (
                f"The jobs go one by one, within the broker's rate limit: that takes at least "
                f"{minutes} min. Stopping part of the way strands nobody."
            )
        racing = plan.action == "change_delay" and plan.job.state in READY
        if racing and storage == "postgres":
            yield (
                "If a worker takes the job in the instant before the command, the broker takes "
                "it back. The record says so if that happens."
            )
        requeues = plan.action in ("retry", "promote", "change_delay")
        if requeues and plan.job.depends_on and storage == "postgres":
            yield "Until a worker takes it, the broker will call it waiting-children."
        detaches = any(step.action == "remove_child_dependency" for step in plan.steps)
        if detaches and plan.parent and storage != "postgres":
            yield from self._side_effects_of_detaching(plan, plan.parent)

    def _side_effects_of_detaching(self, plan: ActionPlan, parent: Job) -> Iterator[str]:
        reader = self._backend.reader(Task(), payloads=False)
        if plan.releases and parent.due_at and parent.due_at > reader.now():
            yield f"{named(parent)} will not wait out its own delay, until {clock(parent.due_at)}."
        siblings = reader.read(dict.fromkeys(parent.depends_on, parent)).values()
        if gone := [job for job in siblings if job.completed_before_removal]:
            yield (
                f"{named(parent)} also loses the result of {some_jobs(gone)}: when a child is "
                "detached, the broker forgets those that were removed on completion."
            )


def _check_data(plan: ActionPlan) -> None:
    job, data = plan.job, plan.arguments["data"]
    if (job.parent or job.children or job.depends_on) and not isinstance(data, dict):
        raise expected("an object, since the job's links are stored in it", data, "data")


def _check_parent(plan: ActionPlan) -> None:
    parent = plan.parent
    if parent and not awaits(parent, plan.job):
        why = "has let it go already" if parent.state == BLOCKED else f"is {parent.state}"
        raise ActionRefused(
            f"Only a child that its parent is waiting for can be detached, and {named(parent)} "
            f"{why}."
        )
