"""What a preview told the user, so that the write that follows does no more."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

from bqflow_widget.actions.preview import Preview
from bqflow_widget.errors import ConfirmationRequired
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import count, some_jobs
from bqflow_widget.protocols.action import ActionPlan

Identity = tuple[str, datetime | None]
"""A key and a creation time, since another job may take the key."""


@dataclass(frozen=True)
class PreviewedEffects:
    removes: frozenset[Identity] = frozenset()
    releases: frozenset[Identity] = frozenset()
    warnings: frozenset[str] = frozenset()
    deleted_log_lines: int = 0

    @classmethod
    def of(cls, plan: ActionPlan) -> Self:
        removes, releases = identities(plan.removes), identities(plan.releases)
        return cls(removes, releases, frozenset(plan.warnings), plan.deleted_log_lines)

    def exceeded_by(self, plan: ActionPlan) -> str | None:
        """A sentence on what the plan does that the user was not told, if there is anything."""
        if removal := self.removes_more(plan.removes):
            return removal
        if released := _not_among(self.releases, plan.releases):
            return f"This would now also let {some_jobs(released)} run."
        if (lines := plan.deleted_log_lines - self.deleted_log_lines) > 0:
            return f"This would now delete {count(lines, 'more log line')}."
        if not self.warnings.issuperset(plan.warnings):
            return "There is a new warning."
        return None

    def removes_more(self, jobs: Iterable[Job]) -> str | None:
        more = _not_among(self.removes, jobs)
        return f"This would now also delete {some_jobs(more)}." if more else None


class PreviewSubject(NamedTuple):
    call: str
    target: Hashable
    """Once this has changed, only the caller that made the preview is still held to it."""


class LastPreviews:
    """A connection's previews, each of which limits the write that follows it.

    `caller` is the object that previews and then writes. Its own preview counts first, so that
    a later preview by another caller cannot widen it.
    """

    def __init__(self) -> None:
        self._by_subject: dict[PreviewSubject, PreviewedEffects] = {}
        self._by_caller = WeakKeyDictionary[object, dict[str, PreviewedEffects]]()

    def get(self, caller: object, subject: PreviewSubject) -> PreviewedEffects | None:
        return self.of(caller).get(subject.call) or self._by_subject.get(subject)

    def keep(self, caller: object, subject: PreviewSubject, effects: PreviewedEffects) -> None:
        self.of(caller)[subject.call] = self._by_subject[subject] = effects

    def forget(self, caller: object, subject: PreviewSubject) -> None:
        self.of(caller).pop(subject.call, None)
        self._by_subject.pop(subject, None)

    def of(self, caller: object) -> dict[str, PreviewedEffects]:
        """The caller's own previews, by call."""
        return self._by_caller.setdefault(caller, {})


def identities(jobs: Iterable[Job]) -> frozenset[Identity]:
    return frozenset((job.key, job.created_at) for job in jobs)


def ask_again(change: str, preview: Preview) -> ConfirmationRequired:
    return ConfirmationRequired(
        f"The flow has changed since you looked. {change}\n{preview.without_data()}\n"
        "Nothing was sent.",
        preview,
        in_python="To go ahead, make the same call again.",
    )


def _not_among(known: frozenset[Identity], jobs: Iterable[Job]) -> list[Job]:
    return [job for job in jobs if (job.key, job.created_at) not in known]
