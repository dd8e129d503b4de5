"""A problem as a row of the list, and a problem or a scheduler in the panel beside the list."""

from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from bqflow_widget.api.advice import for_the_widget
from bqflow_widget.api.problem import Problem
from bqflow_widget.flow.headings import cause_label
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.overview.problem_wording import expiry_words, size_words, time_words
from bqflow_widget.flow.overview.schedulers import ScheduledRun, Scheduler
from bqflow_widget.flow.summary import FlowSummary
from bqflow_widget.flow.verdict.values import Remedy
from bqflow_widget.flow.wording import count, one_line, sentences, span
from bqflow_widget.view.failure_chart import failure_bars
from bqflow_widget.view.styles import STATUSES
from bqflow_widget.widget import messages
from bqflow_widget.widget.overview.tables import scheduler_key

T = TypeVar("T")

_BARS_IN_A_ROW, _BARS_IN_THE_PANEL = 15, 30
_MOST_STEPS, _MOST_EVIDENCE = 3, 8
_ONE_DAY = timedelta(days=1)


def problem_row(problem: Problem) -> messages.ProblemRow:
    now, is_failure = problem.captured_at, problem.cause == "failed"
    # One burst is recent for a while, but that does not show that failures keep coming.
    is_burst = _age(problem.first_seen, now) == _age(problem.last_seen, now)
    keeps_failing, last = is_failure and problem.ongoing and not is_burst, ""
    if is_failure and problem.last_seen:
        last = "still failing" if keeps_failing else f"{_age(problem.last_seen, now)} ago"
    error = problem.error and (problem.error.message or "No error message")
    return {
        "id": problem.id,
        "tone": STATUSES[problem.status],
        "label": cause_label(problem.cause),
        "title": one_line(error or problem.headline),
        "queue": one_line(problem.queue or "all queues", 80),
        "jobs": _number_of_jobs(problem),
        "since": _age(problem.first_seen, now),
        "bars": [bar.height for bar in failure_bars(problem.failure_times, now, _BARS_IN_A_ROW)],
        "last": last,
        "ongoing": keeps_failing,
    }


def open_problem(
    problem: Problem, flows: Sequence[FlowSummary], most: int, *, can_repair: bool
) -> messages.OpenProblem:
    """Lists `most` of its flows, and as many of its jobs."""
    now, members = problem.captured_at, problem.members
    lists = [
        _members("Schedulers", problem.schedulers, most, _scheduler),
        _members("Flows", flows, most, _flow),
        _members("Jobs", members, most, lambda job: _job(job, now)),
    ]
    unread = 0 if problem.schedulers else problem.count - len(members)
    return {
        "id": problem.id,
        "tone": STATUSES[problem.status],
        "title": one_line(problem.headline, 300),
        "size": " · ".join(filter(None, [size_words(problem), time_words(problem)])),
        "detail": worded(sentences(problem.detail, expiry_words(problem))),
        "steps": steps_of(problem.remedies),
        "evidence": [worded(line) for line in problem.evidence[:_MOST_EVIDENCE]],
        "can_repair": can_repair and problem.repairable,
        "failures": _failures(problem.failure_times, now),
        "members": [each for each in lists if each["rows"]],
        "note": f"{unread:,} more were counted, but not read." if unread > 0 else "",
    }


def open_scheduler(scheduler: Scheduler) -> messages.OpenProblem:
    verdict, problem = scheduler.why(), scheduler.problem
    runs = {"Last run": scheduler.last_run, "Next run": scheduler.next_job}
    members = [
        _members(title, [run], 1, lambda run: _run(run, scheduler))
        for title, run in runs.items()
        if run and not run.removed
    ]
    return {
        "id": scheduler_key(scheduler),
        "tone": STATUSES[verdict.status],
        "title": one_line(verdict.headline, 300),
        "size": one_line(f"Queue {scheduler.queue} · {scheduler.schedule}"),
        "detail": worded(verdict.detail),
        "steps": steps_of(problem.remedies if problem else ()),
        "evidence": [worded(line) for line in problem.evidence] if problem else [],
        "can_repair": False,
        "failures": None,
        "members": members,
        "note": "",
    }


def _number_of_jobs(problem: Problem) -> str:
    if problem.schedulers or not problem.count:
        return ""
    return f"{problem.count:,}{'+' if problem.at_least else ''}"


def _age(moment: datetime | None, now: datetime) -> str:
    """Short enough for a narrow column."""
    if moment is None:
        return ""
    seconds = max(0, round((now - moment).total_seconds()))
    return f"{seconds} s" if seconds < 60 else span(timedelta(minutes=round(seconds / 60)))


def worded(message: str) -> str:
    return one_line(for_the_widget(message, "overview"), 700)


def steps_of(remedies: Iterable[Remedy]) -> list[str]:
    return list(dict.fromkeys(worded(remedy.text) for remedy in remedies))[:_MOST_STEPS]


def _failures(times: Sequence[datetime], now: datetime) -> messages.Failures | None:
    if not (bars := failure_bars(times, now, _BARS_IN_THE_PANEL)):
        return None
    pattern = "%H:%M:%S UTC" if now - bars[0].start < _ONE_DAY else "%Y-%m-%d %H:%M UTC"

    def at(moment: datetime) -> str:
        return moment.astimezone(UTC).strftime(pattern)

    tallest, width = max(bar.failures for bar in bars), bars[1].start - bars[0].start
    return {
        "scale": f"at most {tallest:,} in {span(width)}",
        "bars": [
            (bar.height, f"{count(bar.failures, 'failure')} from {at(bar.start)}") for bar in bars
        ],
        "start": at(bars[0].start),
        "end": at(now),
    }


def _members(
    title: str, items: Sequence[T], most: int, row: Callable[[T], messages.Member]
) -> messages.Members:
    rows = [row(item) for item in items[:most]]
    return {"title": title, "rows": rows, "hidden": len(items) - len(rows)}


def _flow(flow: FlowSummary) -> messages.Member:
    return {
        "key": flow.root,
        "kind": "flow",
        "name": one_line(flow.name, 60),
        "id": one_line(flow.root, 120) if flow.root != flow.name else "",
        "aside": "" if flow.age is None else f"{span(flow.age)} old",
    }


def _scheduler(scheduler: Scheduler) -> messages.Member:
    return {
        "key": scheduler_key(scheduler),
        "kind": "scheduler",
        "name": one_line(scheduler.id, 60),
        "id": one_line(scheduler.schedule, 60),
        "aside": scheduler.status,
    }


def _run(run: ScheduledRun, scheduler: Scheduler) -> messages.Member:
    return {
        "key": run.key,
        "kind": "job",
        "name": one_line(scheduler.job_name, 60),
        "id": one_line(run.key, 120),
        "aside": run.state,
    }


def _job(job: Job, now: datetime) -> messages.Member:
    return {
        "key": job.key,
        "kind": "job",
        "name": one_line(job.label, 60),
        "id": one_line(job.id, 120) if job.id != job.label else "",
        "aside": f"{span(now - job.created_at)} old" if job.created_at else "",
    }
