"""A pass's problems and losses, as the conditions that the rules judge."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from bqflow_widget.flow.child_failure import failed_child
from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.job import PRESENT, Job
from bqflow_widget.flow.overview.affected import FAILURES
from bqflow_widget.flow.overview.facts import Survey
from bqflow_widget.flow.overview.problem import ProblemSummary
from bqflow_widget.flow.overview.problem_wording import extent_words
from bqflow_widget.flow.overview.schedulers import Scheduler
from bqflow_widget.flow.verdict.error_groups import error_group, error_pattern
from bqflow_widget.flow.verdict.values import Cause
from bqflow_widget.flow.wording import count, listed, one_line, shareable, subject
from bqflow_widget.histories.alarms.losses import Losses
from bqflow_widget.histories.alarms.values import Alarm, Condition, Followed
from bqflow_widget.histories.alarms.wording import titled
from bqflow_widget.histories.entries import new_id, run_name

# A redeploy may pause a queue, and a failover makes the server refuse writes for a moment.
_ALSO_MAY_PASS: tuple[Cause, ...] = ("paused", "concurrency", "server")
_UNKNOWN_PATIENCES = 10
# Each pair is one problem that changes its cause, as when a worker crashes again and again.
_SAME_AS: dict[Cause, Cause] = {"will-fail": "failed", "idle-worker": "no-worker"}
_LONGEST_KEY = 200


class Places(NamedTuple):
    """Where a notebook can open what an alarm is about."""

    broker: str | None
    """None if its address is of no use without credentials, so that BQFLOW_URL must serve."""
    history: str | None

    def opening(self, run: str = "", key: str = "") -> str:
        if run and self.history:
            arguments = f"bq.history({self.history!r}), {run!r}"
        else:
            job = [f"job_id={key!r}"] if 0 < len(key) <= _LONGEST_KEY else []
            arguments = ", ".join([*([repr(self.broker)] if self.broker else []), *job])
        return shareable(f"import bqflow_widget as bq; bq.explore({arguments})")


def condition_id(problem: ProblemSummary) -> str:
    return _SAME_AS.get(problem.cause, problem.cause) + problem.id.removeprefix(problem.cause)


def scheduler_key(scheduler: Scheduler) -> str:
    """No job has such a key."""
    return f"\0{scheduler.queue}\0{scheduler.id}"


def of_problems(
    problems: Sequence[ProblemSummary],
    survey: Survey,
    alarms: Mapping[str, Alarm],
    places: Places,
    patience: timedelta,
) -> list[Condition]:
    flows = {each.snapshot.root: each.snapshot for each in survey.flows}
    jobs = {key: job for flow in flows.values() for key, job in flow.jobs.items()}
    followed = {key for alarm in alarms.values() for key in alarm.parents()}
    found: dict[str, Condition] = {}
    for problem in problems:
        name, queue = condition_id(problem), problem.queue or ""
        flow = flows[problem.roots[0]] if problem.roots else None
        run = run_name(new_id(flow)) if flow and flow.jobs[flow.root].state in PRESENT else ""
        condition = Condition(
            id=name,
            queue=queue,
            title=titled(queue, problem.headline),
            lines=(extent_words(problem), problem.detail, problem.hint),
            opens=places.opening(run, next(iter(problem.keys), "")),
        )
        if problem.cause not in FAILURES:
            condition = _held(condition, problem, patience)
        elif name in alarms or not _is_under_repair(problem, followed):
            condition = _failures(condition, problem, jobs)
        else:
            continue
        found[name] = _joined(found[name], condition) if name in found else condition
    return list(found.values())


def with_losses(
    conditions: Sequence[Condition], losses: Losses, places: Places, now: datetime
) -> list[Condition]:
    vanished = *_vanished(losses, places, now), *_vanished_children(losses, places, now)
    found = {each.id: each for each in (*vanished, *conditions)}
    # A deleted job that is still awaited is a problem already, which lacks only its error.
    awaited = {key: c.id for c in conditions if c.id.startswith("missing:") for key in c.jobs}
    by_problem = grouped(losses.failures, lambda each: awaited.get(each.job.key))
    for name, failures in by_problem.items():
        if name:
            first = next(_deleted_failures(losses._replace(failures=failures), places))
            lines = found[name].title, *found[name].lines
            found[name] = replace(found[name], title=first.title, lines=lines)
    for each in _deleted_failures(losses._replace(failures=by_problem.get(None, ())), places):
        found[each.id] = _joined(found[each.id], each) if each.id in found else each
    return list(found.values())


def _held(condition: Condition, problem: ProblemSummary, patience: timedelta) -> Condition:
    jobs = {job.key: Followed(job.parent) for job in problem.members}
    jobs |= {scheduler_key(each): Followed() for each in problem.schedulers}
    may_pass = problem.may_pass or problem.cause in _ALSO_MAY_PASS
    patiences = _UNKNOWN_PATIENCES if problem.cause == "unknown" else int(may_pass)
    return replace(
        condition,
        jobs=jobs,
        count=problem.count,
        unit="scheduler" if problem.schedulers else "job",
        must_last=patiences * patience,
        # A server's fault lasts whether or not some jobs get through.
        first_seen=None if problem.cause == "server" else problem.first_seen,
    )


def _failures(condition: Condition, problem: ProblemSummary, jobs: Mapping[str, Job]) -> Condition:
    followed = {job.key: Followed(job.parent, bool(failed_child(job))) for job in problem.members}
    for member in problem.members:
        job = member
        while "failParentOnFailure" in job.policies and job.parent not in followed:
            if (parent := jobs.get(job.parent or "")) is None or parent.state not in PRESENT:
                break
            followed[parent.key], job = Followed(parent.parent, fails_with_child=True), parent
    failed_at = {
        job.key: job.ended_at or problem.captured_at
        for job in problem.members
        if not failed_child(job)
    }
    return replace(condition, jobs=followed, failed_at=failed_at, is_cut=problem.at_least)


def _is_under_repair(problem: ProblemSummary, followed: Container[str]) -> bool:
    """Once a child has been retried, its failed parents may no longer show which error it had."""
    return all(failed_child(job) and job.key in followed for job in problem.members)


def _joined(first: Condition, other: Condition) -> Condition:
    return replace(
        first,
        jobs={**other.jobs, **first.jobs},
        failed_at={**first.failed_at, **other.failed_at},
        losses=first.losses + other.losses,
        count=None if first.count is None else first.count + (other.count or 0),
    )


def _deleted_failures(losses: Losses, places: Places) -> Iterator[Condition]:
    kinds = grouped(losses.failures, lambda each: (each.job.queue, error_pattern(each.job)))
    for (queue, pattern), own in kinds.items():
        jobs = [each.job for each in own]
        error = error_group(pattern, jobs)
        run = next((each.run for each in own if each.run), "")
        were, them = ("were", "them") if jobs[1:] else ("was", "it")
        at_least = "At least " * (losses.is_cut and len(jobs) > 1)
        headline = f"{at_least}{subject(jobs)} failed and {were} deleted"
        yield Condition(
            id=f"failed:{queue}:{error.id}",
            queue=queue,
            title=titled(queue, ": ".join(filter(None, [headline, error.message]))),
            lines=(
                f"The broker deleted {them}, probably by removeOnFail, so no retry is possible.",
                "A parent may have run without its failed child." * any(job.parent for job in jobs),
                f"Fix the cause, and add {them} again.",
            ),
            opens=places.opening(run) if run else "",
            losses=tuple(each.at for each in own),
        )


def _vanished(losses: Losses, places: Places, now: datetime) -> Iterator[Condition]:
    unit = "flow" if losses.flows else "job"
    by_queue = Counter(flow.queue for flow in losses.flows) or Counter(losses.emptied)
    if not (number := by_queue.total()):
        return
    queue = "" if len(by_queue) > 1 else next(iter(by_queue))
    sizes = [f"{size:,} in {one_line(name, 60)}" for name, size in by_queue.most_common()]
    lines = [
        "" if queue else f"By queue: {listed(sizes, 10)}.",
        "The broker's queues are empty, as after a restart with no persistence."
        if losses.emptied
        else "The broker no longer has the jobs, and nothing shows that they succeeded.",
        "The history has each flow as it was last seen." if losses.flows else "",
        "Find out what deleted the jobs, and add the work again.",
    ]
    yield Condition(
        id=f"vanished:{queue}",
        queue=queue,
        title=titled(queue, f"{count(number, f'unfinished {unit}')} vanished from the broker"),
        lines=tuple(lines),
        opens=places.opening(losses.flows[0].run) if losses.flows else "",
        losses=(now,) * number,
        unit=unit,
    )


def _vanished_children(losses: Losses, places: Places, now: datetime) -> Iterator[Condition]:
    for queue, own in grouped(losses.children, lambda each: each.job.queue).items():
        yield Condition(
            id=f"vanished-children:{queue}",
            queue=queue,
            title=titled(queue, f"{count(len(own), 'unfinished job')} vanished from the broker"),
            lines=(
                "A parent runs without a child that is deleted, as by obliterate, drain or clean.",
                "Find out what deleted the jobs, check their parents, and add the work again.",
            ),
            opens=places.opening(own[0].run),
            losses=(now,) * len(own),
            unit="job",
        )
