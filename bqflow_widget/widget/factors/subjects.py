"""Which jobs are worth comparing, and how to compare them."""

from collections.abc import Callable, Hashable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from threading import Event
from typing import NamedTuple

from bqflow_widget.actions.repair.planning import REPAIRABLE
from bqflow_widget.api.in_common import InCommon
from bqflow_widget.flow.verdict.values import Blocker, Cause, ErrorGroup, Remedy
from bqflow_widget.investigations.entries import Entry
from bqflow_widget.protocols.task import OnProgress
from bqflow_widget.widget.overview.tab import OpenedProblem
from bqflow_widget.widget.session import Session

_FEWEST_JOBS = 5
_OF_THE_JOB: tuple[Cause, ...] = (
    "failed",
    "expired",
    "stranded",
    "parked",
    "stalled",
    "hung",
    "starved",
    "backoff",
    "delayed",
)
"""Other causes, such as a paused queue, hold up every job whatever its data."""


class Compared(NamedTuple):
    common: InCommon
    remedies: Sequence[Remedy] = ()
    """A problem's, once they take the factors into account."""
    entry: Entry | None = None


@dataclass(frozen=True)
class Subject:
    id: Hashable
    version: object
    """The jobs are compared again when this changes."""
    compare: Callable[[OnProgress, Event], Compared]
    repairable: bool
    problem: str | None = None
    """Its id. None for a blocker."""


def of_problem(session: Session, opened: OpenedProblem) -> Subject | None:
    problem, entry = opened.problem, opened.entry
    if problem.cause not in _OF_THE_JOB or len(problem.keys) < _FEWEST_JOBS:
        return None

    def compare(progress: OnProgress, cancel: Event) -> Compared:
        # Its remedies will quote job data, which must stay out of the overview's saved state.
        own = copy(problem)
        ask = partial(own.in_common, progress=progress, cancel=cancel)
        common, answered_by = session.read(ask, fresh=not entry, beside=entry)
        return Compared(common, own.remedies if common else (), answered_by)

    version = frozenset(problem.keys), entry, opened.requests
    return Subject(problem.id, version, compare, problem.repairable, problem.id)


def of_selected_job(session: Session) -> Subject | None:
    """The blocker that it belongs to, or else the tolerated failures with its error."""
    flow, key = session.flow, session.selected
    if flow is None or key is None:
        return None
    verdict = flow.why()
    blockers = [
        each
        for each in verdict.blockers
        if each.cause in _OF_THE_JOB and (each.needs_person or each.cause == "backoff")
    ]
    groups: list[ErrorGroup | Blocker] = [*verdict.tolerated, *blockers]
    group = next((each for each in groups if key in each.keys), None)
    if group is None or len(group.keys) < _FEWEST_JOBS:
        return None
    if isinstance(group, Blocker):
        name: Hashable = group.cause, group.detail, group.error and group.error.id
        repairable = group.needs_person and group.cause in REPAIRABLE and not session.is_gone
    else:
        name, repairable = group.id, False
    version = group.keys, verdict.counts.get("completed"), session.loads
    return Subject(
        (session.opened, name), version, lambda *_: Compared(flow.in_common(group)), repairable
    )
