"""The Job methods that change something, as commands on the proven socket."""

from bqflow_widget.actions.js_json import stringify
from bqflow_widget.actions.writer import Command
from bqflow_widget.brokers.bunqueue.budget import Budget
from bqflow_widget.brokers.bunqueue.replies import NOT_FOUND, Reply
from bqflow_widget.brokers.bunqueue.same_broker import ProvenConnection
from bqflow_widget.brokers.bunqueue.tcp import Tcp
from bqflow_widget.brokers.bunqueue.wire import LINK_KEYS, parse_job
from bqflow_widget.errors import ActionRefused, BrokerError, BrokerUnavailable
from bqflow_widget.flow.job import BLOCKED, Job, missing_job
from bqflow_widget.flow.wording import named
from bqflow_widget.protocols.task import Task

COMMANDS_PER_STEP = 3
"""At most: the last look, the parent's state, and the command."""


class JobCommands:
    def __init__(self, tcp: Tcp, proven: ProvenConnection, budget: Budget) -> None:
        self._budget = budget
        self._proven = proven
        self._tcp = tcp

    def read(self, job: Job) -> Job:
        # Every step begins here, and a pause must not come between this read and its command.
        for _ in range(COMMANDS_PER_STEP):
            self._budget.spend(Task())
        if self._tcp.closed:  # The last step's reply was lost, and its outcome found out.
            with self._proven.connection() as tcp:
                self._tcp = tcp
        try:
            return parse_job(self._tcp.call("GetJob", id=job.id).get("job"), job.id)
        except BrokerError as error:
            if error.reason == NOT_FOUND:
                return missing_job(job.key, job.id)
            raise

    def send(self, step: Command) -> bool:
        if step.action == "remove_child_dependency":
            self._require_blocked_parent(step.job)
        name, fields = _command(step)
        reply = self._tcp.call(name, **fields)
        if step.action == "remove_child_dependency" and not reply.get("removed"):
            raise BrokerError("Not detached.", "it has finished, or its parent no longer waits")
        if step.action == "remove_deduplication_key":
            return reply.get("data") == {"removed": True}
        return True

    def _require_blocked_parent(self, job: Job) -> None:
        """On PostgreSQL a detachment resets the parent's state, which would run it once more."""
        try:
            state = self._tcp.call("GetState", id=job.parent).get("state")
        except BrokerUnavailable as error:
            raise ActionRefused(f"The parent of {named(job)} cannot be read. {error}") from None
        if state != BLOCKED:
            raise ActionRefused(f"The parent of {named(job)} is no longer waiting for it.")


_PLAIN_COMMANDS = {
    "retry": "MoveToWait",
    "promote": "Promote",
    "remove": "Cancel",
    "remove_child_dependency": "RemoveChildDependency",
    "remove_deduplication_key": "RemoveJobDeduplicationKey",
}


def _command(step: Command) -> tuple[str, Reply]:
    target = {"id": step.job.id}
    given = {name: value for name, value in step.arguments.items() if value is not None}
    match step.action:
        case "update_data":
            data = step.arguments["data"]
            if isinstance(data, dict):
                data = {key: value for key, value in data.items() if key not in LINK_KEYS}
            return "Update", {**target, "data": data}
        case "update_progress" if isinstance(given["progress"], dict):
            return "Progress", {**target, "progress": 0, "message": stringify(given["progress"])}
        case "update_progress":
            return "Progress", {**target, **given}
        case "log":
            return "AddLog", {**target, **given}
        case "clear_logs":
            return "ClearLogs", {**target, "keepLogs": given["keep"]}
        case "change_delay":
            return "ChangeDelay", {**target, **given}
        case "change_priority":
            return "ChangePriority", {**target, **given}
        case "resume_queue":
            return "Resume", {"queue": step.job.queue}
    return _PLAIN_COMMANDS[step.action], target
