"""Removes a whole flow, such that stopping at any point leaves no job waiting for good."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from bqflow_widget.actions.catalog import why_not_in_state
from bqflow_widget.actions.operator import Operator
from bqflow_widget.actions.preview import Preview
from bqflow_widget.actions.removal import Remove, refuse_if_awaited, waiters_first
from bqflow_widget.errors import ActionRefused, TargetMismatch
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.job import PRESENT, Job
from bqflow_widget.flow.wording import count, listed, named, one_line, some_jobs
from bqflow_widget.protocols.action import ActionPlan, JobAction, WriteRules
from bqflow_widget.protocols.task import Task


@dataclass(frozen=True, repr=False)
class RemovedFlow:
    """What `broker.remove_flow` did."""

    removed: tuple[str, ...]
    """The keys of the jobs that are gone."""
    kept: Mapping[str, str]
    """For each job that the broker still has, why."""

    @property
    def summary(self) -> str:
        said = f"Removed {count(len(self.removed), 'job')}."
        if self.kept:
            keys = listed([one_line(key, 80) for key in self.kept], 5)
            said += f" The broker still has {count(len(self.kept), 'job')}: {keys}."
        return said

    def __repr__(self) -> str:
        return "\n".join(
            [self.summary, *[f"  {why}" for why in dict.fromkeys(self.kept.values())][:5]]
        )


class FlowRemoval:
    """Planned when it is made, from a flow that was read a moment ago."""

    def __init__(self, flow: Analysis, operator: Operator, task: Task) -> None:
        self._flow, self._operator, self._task = flow, operator, task
        self._jobs = {key: job for key, job in flow.graph.jobs.items() if job.state in PRESENT}
        self._refuse_if_unsafe()
        rules = operator.writer.write_rules
        reasons = {key: why_kept(job, rules) for key, job in self._jobs.items()}
        self._kept = {key: why for key, why in reasons.items() if why}
        self._removed: list[str] = []
        removable = [job for key, job in self._jobs.items() if key not in self._kept]
        self._plans = (self._by_subtree if rules.removes_subtree else self._one_by_one)(removable)

    @property
    def removes(self) -> list[Job]:
        return [job for plan in self._plans for job in plan.removes]

    @property
    def preview(self) -> Preview:
        root = self._flow.graph.jobs[self._flow.snapshot.root]
        going = self.removes
        effects = [f"Permanently deletes {count(len(going), 'job')}: {some_jobs(going)}."]
        effects += [
            "No other job starts because of this, and no job is left waiting for a deleted job."
        ]
        kept: dict[str, list[Job]] = {}
        for key, why in self._kept.items():
            kept.setdefault(why, []).append(self._jobs[key])
        warnings = [
            f"Leaves {some_jobs(jobs, 5)} on the broker. {why}" for why, jobs in kept.items()
        ]
        warnings += list(dict.fromkeys(line for plan in self._plans for line in plan.warnings))[:5]
        return Preview(
            action="remove_flow",
            key=root.key,
            title=f"Remove flow: {named(root)}",
            effects=tuple(effects) if going else ("None of its jobs can be deleted.",),
            warnings=tuple(warnings),
            removes=tuple(job.key for job in going),
            refusal=self._operator.obstacle,
        )

    @property
    def result(self) -> RemovedFlow:
        gone = set(self._removed)
        why = "The removal stopped before it reached this job."
        kept = {key: self._kept.get(key, why) for key in self._jobs if key not in gone}
        return RemovedFlow(tuple(self._removed), kept)

    def run(self) -> None:
        refusals = []
        for done, plan in enumerate(self._plans):
            self._task.report("Removing", done, len(self._plans))
            if plan.job.key in self._kept:
                continue
            self._operator.writer.wait_for_budget(self._task)
            try:
                self._operator.run_plan(plan)
            except TargetMismatch:
                raise
            except ActionRefused as refusal:
                refusals.append(refusal)
                self._keep(plan.job, refusal.plain)
            else:
                self._removed += [job.key for job in plan.removes]
        if refusals and not self._removed:
            raise refusals[0]
        if self._operator.writer.write_rules.removes_subtree:
            self._check_gone()

    def _refuse_if_unsafe(self) -> None:
        if active := [job for job in self._jobs.values() if job.state == "active"]:
            raise ActionRefused(
                f"The flow cannot be removed while a job is active: {some_jobs(active)}. "
                "Wait for that attempt to end."
            )
        snapshot = self._flow.snapshot
        root_gone = any(note.code == ReadGap.ROOT_GONE for note in snapshot.notes)
        if not self._flow.complete or (snapshot.open_ended and not root_gone):
            gaps = [each.message for each in self._flow.findings if each.severity != "info"]
            rule = "The flow cannot be removed, because part of it could not be read."
            raise ActionRefused(" ".join([rule, *gaps[:2]]))

    def _one_by_one(self, jobs: list[Job]) -> list[ActionPlan]:
        if jobs:
            refuse_if_awaited(jobs, None, [], self._operator.planner(self._task).context)
        return [
            ActionPlan(Remove(), job, [JobAction(Remove(), job)], removes=[job])
            for job in waiters_first(jobs)
        ]

    def _by_subtree(self, jobs: list[Job]) -> list[ActionPlan]:
        """One command removes a job and its descendants, except those that it no longer lists."""
        planner = self._operator.planner(self._task)
        planner.context.know(jobs)
        listed_keys = {key for job in jobs for key in job.children if self._is_child(key, job)}
        tops = [job for job in jobs if job.key not in listed_keys]
        # The root goes first, so that removing the others cannot release a parent.
        tops.sort(key=lambda job: job.parent in self._jobs)
        plans = []
        for plan in planner.plan_all([JobAction(Remove(), job) for job in tops]):
            if isinstance(plan, ActionRefused):
                raise plan
            plans.append(plan)
        return plans

    def _is_child(self, key: str, parent: Job) -> bool:
        return key in self._jobs and self._jobs[key].parent == parent.key

    def _keep(self, job: Job, why: str) -> None:
        """Keeps the job and all that it waits for, since removing those would strand it."""
        self._kept[job.key] = why
        pending = list(self._flow.graph.before(job.key))
        for key in pending:
            if key in self._jobs and key not in self._kept:
                self._kept[key] = (
                    f"Kept because {named(job)} waits for it and could not be removed."
                )
                pending += self._flow.graph.before(key)

    def _check_gone(self) -> None:
        reader = self._operator.backend.reader(Task(), payloads=False)
        left = _present(reader.read(dict.fromkeys(self._removed)).values())
        self._kept |= dict.fromkeys(left, "The broker did not remove it with its parent.")
        self._removed = [key for key in self._removed if key not in left]


def why_kept(job: Job, rules: WriteRules) -> str | None:
    """Why the removal of its flow would leave the job, in this state."""
    # A subtree goes whole or not at all, so no state of a job in it is a reason to keep the job.
    if rules.removes_subtree and job.state in PRESENT:
        return None
    return why_not_in_state(Remove, job, rules)


def _present(jobs: Iterable[Job]) -> set[str]:
    return {job.key for job in jobs if job.state in PRESENT}
