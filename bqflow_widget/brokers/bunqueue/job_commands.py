"""The Job methods that change something, as Bunqueue's commands."""

from bqflow_widget.actions import editing, removal, retrying
from bqflow_widget.actions.js_json import stringify
from bqflow_widget.brokers.bunqueue.budget import Budget
from bqflow_widget.brokers.bunqueue.option_rules import key_is_held
from bqflow_widget.brokers.bunqueue.replies import NOT_FOUND, Reply
from bqflow_widget.brokers.bunqueue.stored_data import data_to_send
from bqflow_widget.brokers.bunqueue.tcp import Tcp
from bqflow_widget.brokers.bunqueue.unique_keys import KeyHolders
from bqflow_widget.brokers.bunqueue.wire import parse_job
from bqflow_widget.brokers.bunqueue.write_connection import WriteConnection
from bqflow_widget.errors import ActionRefused, BrokerError, BrokerUnavailable
from bqflow_widget.flow.job import BLOCKED, Job, missing_job
from bqflow_widget.flow.wording import named
from bqflow_widget.protocols.action import Action, JobAction
from bqflow_widget.protocols.task import Task

REQUESTS_PER_COMMAND = 3
"""At most: the job's last read, the parent's state or the key's holder, and the command."""


class JobCommands:
    def __init__(self, tcp: Tcp, writes: WriteConnection, budget: Budget) -> None:
        self._budget = budget
        self._writes = writes
        self._tcp = tcp
        self._last_reply = bytearray()
        self._paid = 0
        """Requests that were taken from the budget, and not yet sent."""

    def read(self, job: Job) -> Job:
        # Any wait for the budget comes first, so that it cannot separate the read from the command.
        for _ in range(REQUESTS_PER_COMMAND - self._paid):
            self._budget.spend(Task())
        self._paid = REQUESTS_PER_COMMAND - 1
        if self._tcp.closed:  # The previous command took effect, but its reply was lost.
            with self._writes.verified() as tcp:
                self._tcp = tcp
        self._tcp.on_frame = self._keep_frame
        try:
            return parse_job(self._tcp.call("GetJob", id=job.id).get("job"), job.id)
        except BrokerError as error:
            if error.reason == NOT_FOUND:
                return missing_job(job.key, job.id)
            raise

    def send(self, command: JobAction) -> bool:
        action, job = command
        self._paid -= 1 + bool(isinstance(action, removal.Detach) or job.options.get("uniqueKey"))
        if detaches := isinstance(action, removal.Detach):
            self._require_blocked_parent(job)
        if isinstance(action, retrying.Retry):
            self._retry(job)
            return True
        target = {"queue": job.queue} if isinstance(action, editing.ResumeQueue) else {"id": job.id}
        fields = _fields(action, self._last_reply)
        reply = self._tcp.call(_COMMANDS[type(action)], **target, **fields)
        if detaches and not reply.get("removed"):
            raise BrokerError("Not detached.", "it has finished, or its parent no longer waits")
        if isinstance(action, editing.RemoveDeduplicationKey):
            return reply.get("data") == {"removed": True}
        return True

    def _retry(self, job: Job) -> None:
        """Unlike `MoveToWait`, this acts only on a failed job, and says whether it did.

        `MoveToWait` reports success for a job that someone else has just retried, and can even
        take it back from its worker. `count` keeps the command to one job, whatever the id.
        """
        self._require_free_key(job)
        if not self._tcp.call("RetryDlq", queue=job.queue, jobId=job.id, count=1).get("count"):
            raise ActionRefused(f"{named(job)} was retried or removed by someone else just now.")

    def _keep_frame(self, body: bytearray) -> None:
        self._last_reply = body

    def _require_free_key(self, job: Job) -> None:
        if not job.options.get("uniqueKey"):
            return
        try:
            holders = KeyHolders(
                lambda command: self._tcp.call_many([command])[0], self._writes.now(), search=False
            )
            holder = holders.of(job.queue, job.options["uniqueKey"])
        except BrokerUnavailable as error:
            raise ActionRefused(
                f"The uniqueKey of {named(job)} cannot be read. " + error.message
            ) from None
        if holder not in (None, job.id):
            raise key_is_held(job, str(holder))

    def _require_blocked_parent(self, job: Job) -> None:
        """On PostgreSQL a detachment resets the parent's state, which would run it once more."""
        try:
            state = self._tcp.call("GetState", id=job.parent).get("state")
        except BrokerUnavailable as error:
            raise ActionRefused(
                f"The parent of {named(job)} cannot be read. " + error.message
            ) from None
        if state != BLOCKED:
            raise ActionRefused(f"The parent of {named(job)} is no longer waiting for it.")


_COMMANDS: dict[type[Action], str] = {
    retrying.Promote: "Promote",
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


def _fields(action: Action, job_reply: bytearray) -> Reply:
    match action:
        case editing.UpdateData():
            return {"data": data_to_send(action.data, bytes(job_reply))}
        case editing.UpdateProgress(progress=dict()):
            return {"progress": 0, "message": stringify(action.progress)}
        case editing.ClearLogs():
            return {"keepLogs": action.keep}
    return {name: value for name, value in vars(action).items() if value is not None}
