"""The Job methods that change something, as Bunqueue's commands."""

from bqflow_widget.actions import editing, removal, running
from bqflow_widget.actions.js_json import stringify
from bqflow_widget.brokers.bunqueue.budget import Budget
from bqflow_widget.brokers.bunqueue.replies import NOT_FOUND, Reply
from bqflow_widget.brokers.bunqueue.tcp import Tcp
from bqflow_widget.brokers.bunqueue.wire import LINK_KEYS, parse_job
from bqflow_widget.brokers.bunqueue.write_connection import WriteConnection
from bqflow_widget.errors import ActionRefused, BrokerError, BrokerUnavailable
from bqflow_widget.flow.job import BLOCKED, Job, missing_job
from bqflow_widget.flow.wording import named
from bqflow_widget.protocols.action import Action, Command
from bqflow_widget.protocols.task import Task

REQUESTS_PER_COMMAND = 3
"""At most: the job's last read, the parent's state, and the command."""


class JobCommands:
    def __init__(self, tcp: Tcp, writes: WriteConnection, budget: Budget) -> None:
        self._budget = budget
        self._writes = writes
        self._tcp = tcp

    def read(self, job: Job) -> Job:
        # Any wait for the budget comes first, so that it cannot separate the read from the command.
        for _ in range(REQUESTS_PER_COMMAND):
            self._budget.spend(Task())
        if self._tcp.closed:  # The previous command took effect, but its reply was lost.
            with self._writes.verified() as tcp:
                self._tcp = tcp
        try:
            return parse_job(self._tcp.call("GetJob", id=job.id).get("job"), job.id)
        except BrokerError as error:
            if error.reason == NOT_FOUND:
                return missing_job(job.key, job.id)
            raise

    def send(self, command: Command) -> bool:
        action, job = command
        if detaches := isinstance(action, removal.Detach):
            self._require_blocked_parent(job)
        target = {"queue": job.queue} if isinstance(action, editing.ResumeQueue) else {"id": job.id}
        reply = self._tcp.call(_COMMANDS[type(action)], **target, **_fields(action))
        if detaches and not reply.get("removed"):
            raise BrokerError("Not detached.", "it has finished, or its parent no longer waits")
        if isinstance(action, editing.RemoveDeduplicationKey):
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


_COMMANDS: dict[type[Action], str] = {
    running.Retry: "MoveToWait",
    running.Promote: "Promote",
    removal.Remove: "Cancel",
    removal.Detach: "RemoveChildDependency",
    editing.UpdateData: "Update",
    editing.UpdateProgress: "Progress",
    editing.ChangeDelay: "ChangeDelay",
    editing.ChangePriority: "ChangePriority",
    editing.Log: "AddLog",
    editing.ClearLogs: "ClearLogs",
    editing.RemoveDeduplicationKey: "RemoveJobDeduplicationKey",
    editing.ResumeQueue: "Resume",
}


def _fields(action: Action) -> Reply:
    match action:
        case editing.UpdateData(data=dict(data)):
            return {"data": {key: value for key, value in data.items() if key not in LINK_KEYS}}
        case editing.UpdateData():
            return {"data": action.data}
        case editing.UpdateProgress(progress=dict()):
            return {"progress": 0, "message": stringify(action.progress)}
        case editing.ClearLogs():
            return {"keepLogs": action.keep}
    return {name: value for name, value in vars(action).items() if value is not None}
