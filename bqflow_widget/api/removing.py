"""Previews and carries out the removal of a whole flow."""

from bqflow_widget.actions.flow_removal import FlowRemoval, RemovedFlow
from bqflow_widget.actions.operator import Operator, require_confirm
from bqflow_widget.actions.outcome import difference, is_another
from bqflow_widget.api.flow import Flow, analysis_of
from bqflow_widget.errors import ActionRefused, BqflowError, OutcomeUnknown
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.job import PRESENT
from bqflow_widget.flow.wording import some_jobs
from bqflow_widget.protocols.task import Task
from bqflow_widget.reading.reload import reload_flow


def removal_of(flow: Flow, operator: Operator, task: Task) -> FlowRemoval:
    """Nothing is removed that the user has not seen."""
    now = Analysis(reload_flow(operator.backend, task, analysis_of(flow).snapshot))
    present = [job for job in now.graph.jobs.values() if job.state in PRESENT]
    for job in present:
        if job.key in flow.jobs and is_another(flow.jobs[job.key], job):
            raise ActionRefused(f"{difference(flow.jobs[job.key], job)} Nothing was removed.")
    if flow.complete and (new := [job for job in present if job.key not in flow.jobs]):
        raise ActionRefused(
            f"The flow has gained {some_jobs(new)} since it was read. Look at it again.",
            in_python="broker.refresh(flow) reads it again.",
        )
    return FlowRemoval(now, operator, task)


def remove_flow(flow: Flow, operator: Operator, confirm: object, task: Task) -> RemovedFlow:
    with operator.guard.write("remove_flow", flow.root.key) as write:
        if obstacle := operator.obstacle:
            raise ActionRefused(obstacle)
        removal = removal_of(flow, operator, task)
        require_confirm(confirm, removal.preview)
        try:
            removal.run()
        except (BqflowError, KeyboardInterrupt) as error:
            write.in_flight = isinstance(error, OutcomeUnknown)
            write.commands_made = len(removal.result.removed)
            raise
        result = removal.result
        outcomes = ["done"] * len(result.removed) + ["refused"] * len(result.kept)
        write.conclude(outcomes, result.summary)
    return result
