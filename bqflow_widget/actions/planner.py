"""Plans actions on any number of jobs, from one read of them and of the jobs around them."""

from collections.abc import Sequence

from bqflow_widget.actions.catalog import why_invalid
from bqflow_widget.actions.job_changes import difference, outdated
from bqflow_widget.actions.replayed import refusals_for_replays
from bqflow_widget.errors import ActionRefused
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import named
from bqflow_widget.protocols.action import Action, ActionPlan, JobAction
from bqflow_widget.protocols.plan_context import PlanContext
from bqflow_widget.protocols.reading import Backend
from bqflow_widget.protocols.task import Task
from bqflow_widget.protocols.writing import Writer


class Planner:
    """It caches the jobs that it reads, so make a new one for each operation."""

    def __init__(self, backend: Backend, writer: Writer, task: Task) -> None:
        reader = backend.reader(task, payloads=False)
        rules = reader.source(backend.source).rules
        self.context = PlanContext(reader, rules, writer.write_rules)
        self._task = task
        self._writer = writer

    def plan(self, action: Action, seen: Job, now: Job) -> ActionPlan | ActionRefused:
        """The plan for a job that was just read, or why it is refused."""
        return self._checked([self._draft(action, seen, now)])[0]

    def plan_all(self, wanted: Sequence[JobAction]) -> list[ActionPlan | ActionRefused]:
        """Reads and plans many jobs, given as the user saw them. Each plan is independent."""
        read = self.context.read
        jobs = {job.key: job for job in read({seen.key: None for _, seen in wanted})}
        parents = read({job.parent: job for job in jobs.values() if job.parent})
        read({key: j for j in (*jobs.values(), *parents) for key in (*j.children, *j.depends_on)})
        return self._checked([self._draft(action, seen, jobs[seen.key]) for action, seen in wanted])

    def _draft(self, action: Action, seen: Job, now: Job) -> ActionPlan | ActionRefused:
        if changed := difference(seen, now) or action.conflict(seen, now):
            return outdated(changed)
        if invalid := why_invalid(type(action), now, self._writer.write_rules):
            return ActionRefused(f"{action.label} is not possible for {named(seen)}. {invalid}")
        plan = ActionPlan(action, now, [JobAction(action, now)])
        try:
            action.prepare(plan, self.context)
            self._writer.refine(plan, self.context)
        except ActionRefused as refusal:
            return refusal
        return plan

    def _checked(
        self, drafts: list[ActionPlan | ActionRefused]
    ) -> list[ActionPlan | ActionRefused]:
        plans = [draft for draft in drafts if isinstance(draft, ActionPlan)]
        replayed = refusals_for_replays(plans, self.context.reader)
        own = self._writer.refusals(plans, self._task)
        refusals = (first or second for first, second in zip(replayed, own, strict=True))
        return [(next(refusals) or d) if isinstance(d, ActionPlan) else d for d in drafts]
