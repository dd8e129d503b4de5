"""What an action will do, in plain words."""

from bqflow_widget.actions.gates import ACTIONS
from bqflow_widget.actions.writer import ActionPlan
from bqflow_widget.flow.job import Job, Value
from bqflow_widget.flow.wording import named, one_line


class Preview(Value):
    """What an action would do to the job and its flow, as they were a moment ago."""

    action: str
    key: str
    title: str
    effects: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    releases: tuple[str, ...] = ()
    """The keys of the blocked jobs that become ready."""
    removes: tuple[str, ...] = ()
    """The keys of the jobs that are deleted."""
    refusal: str | None = None
    """Why the action would be refused."""

    @property
    def allowed(self) -> bool:
        return self.refusal is None

    def __str__(self) -> str:
        lines = [f"  - {effect}" for effect in self.effects]
        lines += [f"  ! {warning}" for warning in self.warnings]
        if self.refusal:
            lines.append(f"  Refused: {self.refusal}")
        return "\n".join([self.title, *lines])

    __repr__ = __str__


def preview_of(plan: ActionPlan, refusal: str | None = None) -> Preview:
    return Preview(
        action=plan.action,
        key=plan.job.key,
        title=_title(plan.action, plan.job),
        effects=plan.effects,
        warnings=plan.warnings,
        releases=tuple(job.key for job in plan.releases),
        removes=tuple(job.key for job in plan.removes),
        refusal=refusal,
    )


def refused_preview(action: str, job: Job, refusal: str) -> Preview:
    return Preview(action=action, key=job.key, title=_title(action, job), refusal=refusal)


def _title(action: str, job: Job) -> str:
    target = one_line(job.queue, 60) if action == "resume_queue" else named(job)
    return f"{ACTIONS[action].label}: {target}"
