"""What an action will do, in plain words."""

from bqflow_widget.flow.advice import MessageText
from bqflow_widget.flow.job import Value
from bqflow_widget.flow.wording import named, some_jobs
from bqflow_widget.protocols.action import ActionPlan


class Preview(Value):
    """What an action would do to the job and its flow, as they were a moment ago."""

    action: str
    key: str
    title: str
    effects: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()
    """For `update_data`, a line for each value that is added, deleted or replaced."""
    releases: tuple[str, ...] = ()
    """The keys of the blocked jobs that become ready."""
    removes: tuple[str, ...] = ()
    """The keys of the jobs that are deleted."""
    refusal: MessageText | None = None
    """Why the action would be refused."""

    @property
    def allowed(self) -> bool:
        return self.refusal is None

    def without_data(self) -> "Preview":
        """For an error, whose text is saved in the notebook."""
        return self.model_copy(update={"changes": ()})

    def __str__(self) -> str:
        lines = [f"  - {effect}" for effect in self.effects]
        lines += [f"      {change}" for change in self.changes]
        lines += [f"  ! {warning}" for warning in self.warnings]
        if self.refusal:
            lines.append(f"  Refused: {self.refusal}")
        return "\n".join([self.title, *lines])

    __repr__ = __str__


def preview_of(plan: ActionPlan, refusal: str | None = None) -> Preview:
    return Preview(
        action=plan.action.name,
        key=plan.job.key,
        title=f"{plan.action.label}: {plan.action.target(plan.job)}",
        effects=(*plan.effects, *_effect_on_parent(plan)),
        warnings=tuple(plan.warnings),
        changes=tuple(plan.changes),
        releases=tuple(job.key for job in plan.releases),
        removes=tuple(job.key for job in plan.removes),
        refusal=refusal,
    )


def _effect_on_parent(plan: ActionPlan) -> list[str]:
    if not (plan.parent and plan.leaving):
        return []
    parent = named(plan.parent)
    without = "without this result" if len(plan.leaving) == 1 else "without these results"
    if rest := plan.still_awaited:
        return [f"{parent} still waits for {some_jobs(rest)}, and will then run {without}."]
    return [f"{parent} stops waiting, and will run {without}."]
