"""Compares the jobs in view in the background, and lists or repairs those of one factor."""

from collections.abc import Hashable
from functools import partial
from threading import Event
from typing import NamedTuple

from bqflow_widget.api.job_list import JobList
from bqflow_widget.errors import NotRecorded
from bqflow_widget.flow.factors.conditions import Condition
from bqflow_widget.flow.factors.values import Factor
from bqflow_widget.flow.wording import count, one_line
from bqflow_widget.protocols.task import OnProgress, Task
from bqflow_widget.widget import messages
from bqflow_widget.widget.factors.subjects import Compared, Subject, of_problem, of_selected_job
from bqflow_widget.widget.graph_search import job_row
from bqflow_widget.widget.overview.problem_panels import steps_of, worded
from bqflow_widget.widget.overview.tab import OverviewTab
from bqflow_widget.widget.runner import explain
from bqflow_widget.widget.screen import Screen
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.whole_flow.flow_writes import RepairWrite

FIRST_JOBS, PAGE = 5, 50
_MOST_KEPT = 4
"""Each holds its jobs' data."""
_FIRST_PAUSE = 0.2
"""Moving down the list of problems must not start a read for each."""
_LIVE_PAUSE = 2.0
"""A live flow changes several times a second."""


class _Result(NamedTuple):
    version: object
    outcome: Compared | Exception


class FactorsPanel:
    """One serves the overview and the inspector, since only one of them is in view."""

    def __init__(self, session: Session, screen: Screen, overview: OverviewTab | None) -> None:
        self._session, self._screen, self._overview = session, screen, overview
        self.runner = session.resources.runner()
        self._subject: Subject | None = None
        self._results: dict[Hashable, _Result] = {}
        """By subject, oldest first."""
        self._chosen: tuple[Hashable, tuple[Condition, ...]] | None = None
        self._most_jobs = FIRST_JOBS
        screen.on(
            choose_factor=self._choose,
            more_of_factor=self._more,
            repair_factor=self._repair,
            compare_again=self._again,
        )
        self.runner.observe(lambda _: self._draw(), ["label", "progress"])
        if overview:
            overview.observe(lambda _: self._follow(), "opened_problem")
        session.watch(["flow", "selected", "tool", "outdated", "abandoned"], self._follow)

    def _in_view(self) -> Subject | None:
        session = self._session
        if session.tool == "overview" and self._overview and self._overview.opened_problem:
            return of_problem(session, self._overview.opened_problem)
        return of_selected_job(session) if session.tool == "explore" else None

    def _follow(self) -> None:
        before, subject = self._subject, self._in_view()
        self._subject = subject
        if (before and before.id) != (subject and subject.id) or self._session.abandoned:
            self.runner.cancel()
        # Newer work would not stop the statistics that are under way, so it waits for them.
        if subject and not (self.runner.busy or self._session.abandoned):
            result = self._result
            if result is None or result.version != subject.version:
                self._compare(subject)
        self._draw()

    def _compare(self, subject: Subject) -> None:
        is_live = self._result and self._session.live and not subject.problem

        def compare(progress: OnProgress, cancel: Event) -> Compared:
            Task(progress, cancel).sleep(_LIVE_PAUSE if is_live else _FIRST_PAUSE)
            return subject.compare(progress, cancel)

        keep = partial(self._keep, subject)
        self.runner.start("Comparing", compare, keep, keep)

    def _keep(self, subject: Subject, outcome: Compared | Exception) -> None:
        self._results.pop(subject.id, None)
        self._results[subject.id] = _Result(subject.version, outcome)
        if len(self._results) > _MOST_KEPT:
            del self._results[next(iter(self._results))]
        self._follow()

    @property
    def _result(self) -> _Result | None:
        return self._results.get(self._subject.id) if self._subject else None

    @property
    def _compared(self) -> Compared | None:
        outcome = self._result.outcome if self._result else None
        return outcome if isinstance(outcome, Compared) else None

    def _is_chosen(self, factor: Factor) -> bool:
        """By what it says, so that the choice outlasts a new comparison."""
        return self._subject is not None and self._chosen == (self._subject.id, factor.conditions)

    def _chosen_jobs(self) -> JobList | None:
        common = self._compared.common if self._compared else None
        factor = next(filter(self._is_chosen, common or ()), None)
        return common.jobs(factor) if common and factor else None

    def _choose(self, place: int) -> None:
        """A second click closes the list."""
        if self._subject and self._compared and 0 <= place < len(self._compared.common):
            factor = self._compared.common[place]
            self._chosen = (
                None if self._is_chosen(factor) else (self._subject.id, factor.conditions)
            )
            self._most_jobs = FIRST_JOBS
            self._draw()

    def _more(self) -> None:
        self._most_jobs += PAGE
        self._draw()

    @property
    def _can_repair(self) -> bool:
        has_broker = self._session.broker is not None and not self._session.is_offline
        return has_broker and self._subject is not None and self._subject.repairable

    def _repair(self) -> None:
        if self._can_repair and (jobs := self._chosen_jobs()):
            self._session.requested_write = RepairWrite(jobs)

    def _again(self) -> None:
        if self._subject:
            self._results.pop(self._subject.id, None)
            self._follow()

    def _draw(self) -> None:
        self._screen.show(factors=self._model(self._subject) if self._subject else None)

    def _model(self, subject: Subject) -> messages.Factors:
        shown: messages.Factors = {
            "problem": subject.problem,
            "work": self.runner.status["label"],
            "error": "",
            "summary": "",
            "recorded": "",
            "rows": [],
            "notes": [],
            "steps": [],
            "listed": None,
        }
        outcome = self._result.outcome if self._result else None
        if isinstance(outcome, NotRecorded):
            shown["summary"] = "The investigation does not have a comparison of these jobs."
            if not self._session.is_offline:
                shown["summary"] += " Read again compares them as they are now."
        elif isinstance(outcome, Exception):
            shown["error"] = f"The jobs could not be compared. {explain(outcome)}"
        elif outcome:
            common = outcome.common
            notes = [*common.factors.notes, *[note.message for note in common.notes]]
            shown["summary"] = worded(common.summary)
            shown["recorded"] = self._session.when(outcome.entry)
            shown["rows"] = [_row(factor, self._is_chosen(factor)) for factor in common]
            shown["notes"] = [worded(note) for note in notes]
            shown["steps"] = steps_of(outcome.remedies)
            shown["listed"] = self._listed()
        return shown

    def _listed(self) -> messages.FactorJobs | None:
        if not (jobs := self._chosen_jobs()):
            return None
        rows = [job_row(job) for job in jobs[: self._most_jobs]]
        for row, job in zip(rows, jobs, strict=False):
            row["where"] = one_line(job.id, 120)  # They share a queue, and the panel is narrow.
        return {
            "rows": rows,
            "hidden": len(jobs) - len(rows),
            "repair": f"Repair {count(len(jobs), 'job')}…" if self._can_repair else "",
        }


def _row(factor: Factor, is_chosen: bool) -> messages.FactorRow:
    return {
        "text": factor.text,
        "sentence": factor.sentence,
        "bars": [(factor.share, factor.here), (factor.other_share, factor.elsewhere)],
        "detail": factor.detail,
        "chosen": is_chosen,
    }
