"""Previews and carries out the removal of a whole flow."""

from bqflow_widget.actions.flow_removal import FlowRemoval, RemovedFlow, why_kept
from bqflow_widget.actions.job_changes import difference, is_another
from bqflow_widget.actions.operator import Operator, checked_confirm, require_confirm
from bqflow_widget.actions.preview import Preview
from bqflow_widget.actions.previewed import PreviewedEffects, ask_again, identities
from bqflow_widget.api.door import Door
from bqflow_widget.api.flow import Flow, analysis_of
from bqflow_widget.errors import ActionRefused, BqflowError, OutcomeUnknown
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.job import PRESENT
from bqflow_widget.flow.wording import some_jobs
from bqflow_widget.protocols.calls import Call
from bqflow_widget.protocols.task import Task
from bqflow_widget.reading.reload import reload_flow


class FlowRemover:
    """Removes no job that its last preview did not list.

    With none of its own, the connection's last preview of the flow counts. Failing that, the
    limit is the jobs that could be removed when the flow was read.
    """

    def __init__(self, flow: Flow, door: Door, operator: Operator) -> None:
        self._flow, self._door, self._operator = flow, door, operator
        self._subject = ("remove_flow", flow.root.key, flow.root.created_at)
        self._previewed: PreviewedEffects | None = None

    def preview(self, task: Task) -> Preview:
        preview, self._previewed = self._door.call(
            Call("remove_flow.preview", {"flow": self._flow.root.key}, "refresh"),
            lambda: (self._plan(task).preview, self._previewed),
        )
        return preview

    def send(self, confirm: object, task: Task) -> RemovedFlow:
        """`ConfirmationRequired` holds a new preview, to which the next call keeps."""
        call = Call("remove_flow", {"flow": self._flow.root.key, "confirm": confirm}, "write")
        return self._door.call(call, lambda: self._send(confirm, task))

    def _send(self, confirm: object, task: Task) -> RemovedFlow:
        operator = self._operator
        with operator.guard.write("remove_flow", self._flow.root.key) as write:
            if obstacle := operator.obstacle:
                raise ActionRefused(obstacle)
            checked_confirm(confirm)  # First, or a preview that nobody saw would count.
            agreed = self._previewed or operator.previews.get(self._subject) or self._as_read()
            removal = self._plan(task)
            require_confirm(confirm, removal.preview)
            if change := agreed.removes_more(removal.removes):
                raise ask_again(change, removal.preview)
            try:
                removal.run()
            except (BqflowError, KeyboardInterrupt) as error:
                write.in_flight = isinstance(error, OutcomeUnknown)
                write.commands_made = len(removal.result.removed)
                raise
            operator.previews.pop(self._subject, None)
            result = removal.result
            outcomes = ["done"] * len(result.removed) + ["refused"] * len(result.kept)
            write.conclude(outcomes, result.summary)
        return result

    def _as_read(self) -> PreviewedEffects:
        jobs, rules = self._flow.jobs.values(), self._operator.writer.write_rules
        return PreviewedEffects(identities(job for job in jobs if not why_kept(job, rules)))

    def _plan(self, task: Task) -> FlowRemoval:
        flow = self._flow
        now = Analysis(
            reload_flow(self._operator.backend, task, analysis_of(flow).snapshot, usual=None)
        )
        present = [job for job in now.graph.jobs.values() if job.state in PRESENT]
        for job in present:
            if job.key in flow.jobs and is_another(flow.jobs[job.key], job):
                raise ActionRefused(f"{difference(flow.jobs[job.key], job)} Nothing was removed.")
        if flow.complete and (new := [job for job in present if job.key not in flow.jobs]):
            raise ActionRefused(
                f"The flow has gained {some_jobs(new)} since it was read. Look at it again.",
                in_python="broker.refresh(flow) reads it again.",
            )
        removal = FlowRemoval(now, self._operator, task)
        self._previewed = PreviewedEffects(identities(removal.removes))
        self._operator.previews[self._subject] = self._previewed
        return removal
