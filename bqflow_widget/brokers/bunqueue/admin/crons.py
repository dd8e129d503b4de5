"""Schedules on which the broker adds jobs."""

from collections.abc import Mapping
from typing import Any

from pydantic import AwareDatetime

from bqflow_widget.brokers.bunqueue import dialect
from bqflow_widget.brokers.bunqueue.admin.base import (
    Answer,
    Duration,
    Milliseconds,
    Routes,
    as_typed,
    given,
    parsed,
    queue_argument,
)
from bqflow_widget.brokers.bunqueue.admin.jobs import data_reader
from bqflow_widget.creation import checks
from bqflow_widget.creation.problems import quoted
from bqflow_widget.errors import ActionRefused, InvalidInput
from bqflow_widget.flow.wording import clock, one_line
from bqflow_widget.protocols.calls import public_call

_JOB_OPTIONS = ("attempts", "backoff", "timeout", "delay", "removeOnComplete", "removeOnFail")


def _trimmed(value: object) -> str:
    return checks.text(256)(" ".join(value.split()) if isinstance(value, str) else value)


_CHECKS: dict[str, checks.Check] = {
    "schedule": _trimmed,
    "repeatEvery": lambda value: round(checks.milliseconds(10 * dialect.YEAR, least=1)(value)),
    "timezone": _trimmed,
    "jobName": dialect.job_name,
    "priority": dialect.priority,
    "maxLimit": checks.integer(1, 2**31 - 1),
    "immediately": checks.boolean,
    "skipIfNoWorker": checks.boolean,
    "skipMissedOnRestart": checks.boolean,
    "preventOverlap": checks.boolean,
    "jobOptions": checks.fields(
        {name: dialect.DIALECT.options[name] for name in (*_JOB_OPTIONS, "stallTimeout")}
    ),
}


class Cron(Answer):
    name: str
    queue: str
    job_name: str = "default"
    schedule: str | None = None
    repeat_every: Milliseconds | None = None
    timezone: str | None = None
    priority: int | None = None
    """Bunqueue 2.8 leaves it out of its listing."""
    next_run: AwareDatetime
    executions: int = 0
    max_limit: int | None = None
    """It stops after this many runs."""


class Crons(Routes):
    @public_call("read")
    def crons(self) -> list[Cron]:
        return self._get(list[Cron], "/crons", "crons")

    @public_call("write")
    def add_cron(
        self,
        name: str,
        queue: str,
        data: Any = None,
        *,
        schedule: str | None = None,
        repeat_every: Duration | None = None,
        timezone: str | None = None,
        job_name: str | None = None,
        priority: int | None = None,
        max_limit: int | None = None,
        immediately: bool | None = None,
        skip_if_no_worker: bool | None = None,
        skip_missed_on_restart: bool | None = None,
        prevent_overlap: bool | None = None,
        job_options: Mapping[str, Any] | None = None,
        replace: bool = False,
    ) -> Cron:
        """Adds a job to `queue` on a cron `schedule`, or at an interval: give one of the two.

        A name that is in use is refused, unless `replace` is true.
        """
        with self._guard.write(
            "add_cron", one_line(name) if isinstance(name, str) else ""
        ) as write:
            name = checks.checked(checks.text(256), name, "name")
            fields = {"queue": queue_argument(queue)} | given(_CHECKS, locals())
            write.arguments = as_typed(fields)
            command = _command(name, data, fields)
            checks.checked(checks.boolean, replace, "replace")
            before = self._cron(name)
            if before and not replace:
                raise ActionRefused(
                    f"A cron named {quoted(name)} already exists, for the queue "
                    f"{quoted(before.queue)}. Choose another name, or pass replace=True."
                )
            # The listing has no data, so cannot tell a replacement from what it replaced.
            look = None if before else lambda: self._cron(name)
            cron = self._call(
                write, lambda tcp: parsed(Cron, tcp.call("Cron", **command), "cron"), look
            )
            verb = "Replaced" if before else "Added"
            write.message = f"{verb}; it next runs at {clock(cron.next_run)}."
            return cron

    def _cron(self, name: str) -> Cron | None:
        return next((cron for cron in self.crons() if cron.name == name), None)


def _command(name: str, data: object, fields: dict[str, Any]) -> dict[str, Any]:
    if ("schedule" in fields) == ("repeatEvery" in fields):
        raise InvalidInput('Give either schedule, such as "0 6 * * *", or repeat_every.')
    payload = {} if data is None else checks.checked(data_reader(), data, "data")
    dialect.refuse_link_keys(payload)
    # With no jobName, the broker would take a "name" out of the data.
    command = {"name": name, "jobName": "default", "data": payload, **fields}
    if "jobOptions" in fields:
        options = fields["jobOptions"].items()
        command["jobOptions"] = {dialect.WIRE_NAMES.get(key, key): value for key, value in options}
    if fields.get("preventOverlap"):
        # It is the default, but saying so also deletes the cron's waiting job.
        del command["preventOverlap"]
    return command
