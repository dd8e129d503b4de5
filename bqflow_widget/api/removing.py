"""Previews and carries out the removal of a whole flow."""

from bqflow_widget.actions.flow_removal import FlowRemoval, RemovedFlow, why_kept
from bqflow_widget.actions.job_changes import difference, is_another
from bqflow_widget.actions.operator import Operator, checked_confirm, require_confirm
from bqflow_widget.actions.preview import Preview
from bqflow_widget.actions.previewed import PreviewedEffects, PreviewSubject, ask_again, identities
from bqflow_widget.api.door import Door
from bqflow_widget.api.flow import Flow, analysis_of
from bqflow_widget.errors import ActionRefused, BqflowError, ConfirmationRequired, OutcomeUnknown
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
        self._subject = PreviewSubject("remove_flow", (flow.root.key, flow.root.created_at))

    def preview(self, task: Task) -> Preview:
        def plan() -> tuple[Preview, PreviewedEffects]:
            removal = self._plan(task)
            return removal.preview, _effects(removal)

        call = Call("remove_flow.preview", {"flow": self._flow.root.key}, "refresh")
        preview, effects = self._door.call(call, plan)
        self._operator.previews.keep(self, self._subject, effects)
        return preview

    def send(self, confirm: object, task: Task) -> RemovedFlow:
        """`ConfirmationRequired` holds a new preview, which limits the next call."""
        call = Call("remove_flow", {"flow": self._flow.root.key, "confirm": confirm}, "write")
        try:
            return self._door.call(call, lambda: self._send(confirm, task))
        except ConfirmationRequired as unconfirmed:
            # A preview that came from a file limits the next call too.
            if not self._operator.previews.get(self, self._subject):
                jobs = filter(None, map(self._flow.jobs.get, unconfirmed.preview.removes))
                self._operator.previews.keep(
                    self, self._subject, PreviewedEffects(identities(jobs))
                )
            raise

    def _send(self, confirm: object, task: Task) -> RemovedFlow:
        operator = self._operator
        with operator.guard.write("remove_flow", self._flow.root.key) as write:
            if obstacle := operator.obstacle:
                raise ActionRefused(obstacle)
            checked_confirm(confirm)  # First, or a preview that nobody saw would count.
            agreed = operator.previews.get(self, self._subject) or self._as_read()
            removal = self._plan(task)
            operator.previews.keep(self, self._subject, _effects(removal))
            require_confirm(confirm, removal.preview)
            if change := agreed.removes_more(removal.removes):
                raise ask_again(change, removal.preview)
            try:
                removal.run()
            except (BqflowError, KeyboardInterrupt) as error:
                write.in_flight = isinstance(error, OutcomeUnknown)
                write.commands_made = len(removal.result.removed)
                raise
            operator.previews.forget(self, self._subject)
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
                f"The flow has a new job since it was read: {some_jobs(new)}. Check the flow "
                "before you try again.",
                in_python="broker.refresh(flow) reads it again.",
            )
        return FlowRemoval(now, self._operator, task)


def _effects(removal: FlowRemoval) -> PreviewedEffects:
    return PreviewedEffects(identities(removal.removes))
