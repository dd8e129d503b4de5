"""A problem in words. A blocker's own sentences count the jobs of one flow only."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from bqflow_widget.flow.factors.values import Factor
from bqflow_widget.flow.gaps import is_whole
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.overview.affected import FAILURES, Affected, Blocked
from bqflow_widget.flow.overview.facts import Survey
from bqflow_widget.flow.overview.problem import ProblemSummary
from bqflow_widget.flow.snapshot import ServerFacts, ServerFault
from bqflow_widget.flow.verdict.expiry import time_left
from bqflow_widget.flow.verdict.failure_blockers import example_of
from bqflow_widget.flow.verdict.failure_remedies import (
    Correction,
    needed_correction,
    retry_words,
    way_to_edit,
)
from bqflow_widget.flow.verdict.queue_wording import near_miss_words
from bqflow_widget.flow.verdict.retention_warnings import REMOVE_ON_FAIL
from bqflow_widget.flow.verdict.server_blockers import fault_remedies
from bqflow_widget.flow.verdict.server_wording import FAULT_WORDS
from bqflow_widget.flow.verdict.values import Blocker, Cause, ErrorGroup, Remedy
from bqflow_widget.flow.wording import count, named, one_line, queue_words, sentences, span, subject

# What follows the subject, for one job and for several.
_PREDICATES: dict[Cause, tuple[str, str]] = {
    "failed": ("failed", "failed"),
    "will-fail": ("will fail", "will fail"),
    "missing": ("is gone from the broker, but awaited", "are gone from the broker, but awaited"),
    "lost": ("is lost, and will never finish", "are lost, and will never finish"),
    "expired": ("will never run: its ttl has ended", "will never run: their ttl has ended"),
    "stranded": (
        "is stuck in waiting-children with nothing left to wait for",
        "are stuck in waiting-children with nothing left to wait for",
    ),
    "parked": (
        "is waiting for children that were never added",
        "are waiting for children that were never added",
    ),
    "cycle": ("is waiting for itself", "are waiting for each other"),
    "stalled": ("has stalled", "have stalled"),
    "hung": ("is probably hung", "are probably hung"),
    "starved": (
        "is probably starved: newer jobs keep going first",
        "are probably starved: newer jobs keep going first",
    ),
    "delayed": ("is due too late", "are due too late"),
    "backoff": ("is due too late", "are due too late"),
}
_EFFECTS: dict[Cause, str] = {
    "paused": "No worker will take a job until it is resumed.",
    "concurrency": "No worker may take a job.",
    "no-worker": "",
    "idle-worker": "A worker may be frozen, held by a hung job, paused with worker.pause(), or "
    "never started with run().",
}
# The other causes hold up a whole queue, whatever its jobs hold.
_BY_DATA: dict[Cause, str] = {"failed": "fail", "hung": "hang", "stalled": "stall"}
_FOR_ALL = {
    "promote": "Promote {jobs}, so that they run now.",
    "change_priority": "Change the priority of {jobs} to {priority:,}, so that newer jobs no "
    "longer go first.",
}


class Words(NamedTuple):
    headline: str
    detail: str
    remedies: tuple[Remedy, ...]
    evidence: tuple[str, ...]


def server_words(fault: ServerFault, server: ServerFacts) -> Words:
    words = FAULT_WORDS[fault]
    evidence = (one_line(server.evidence, 400),) if server.evidence else ()
    return Words(words.headline, words.effect, tuple(fault_remedies(fault)), evidence)


def failure_words(
    cause: Cause, affected: Affected, error: ErrorGroup | None, at_least: bool
) -> Words:
    jobs, parents = [each.job for each in affected.own], [each.job for each in affected.parents]
    said = f": {error.message}" if error and error.message else ""
    them = "it" if len(parents) == 1 else "them"
    if not jobs:
        headline = f"{subject(parents)} failed because a child had failed{said}"
        detail = f"The child is no longer failed, but that does not release {them}."
        text = f"Retry {_the(parents)} once all children have completed. A repair waits for that."
        return Words(headline, detail, (Remedy(text=text),), ())
    first = affected.own[0]
    correction = needed_correction(next((job for job in jobs if job.gave_up), first.job))
    if len(first.blocker.keys) == len(jobs):
        remedies, evidence = _remedies_of_blocker(first.blocker, at_least), first.blocker.evidence
    else:
        remedies = _remedies_across_flows(first, correction, _the_failed(len(jobs), at_least))
        evidence = (example_of(error),) if error and error.example != error.message else ()
    # The blocker may blame a worker instead, and then asks for no correction.
    is_needed = any(remedy.fix_first for remedy in remedies)
    detail = sentences(
        correction.why if correction and is_needed else "",
        f"{count(len(parents), 'parent')} failed with a child that has been retried since, and "
        "must be retried too."
        if parents
        else "",
        *_retention_warning(first),
    )
    headline = f"{_subject(jobs, len(jobs), at_least)} {_PREDICATES[cause][0]}"
    return Words(headline + (said or " with no error message"), detail, tuple(remedies), evidence)


def held_words(cause: Cause, held: Sequence[Blocked], number: int) -> Words:
    """For every cause but failures, the server and schedulers. The first job stands for all."""
    first, jobs = held[0], [each.job for each in held]
    blocker = first.blocker
    is_alone = all(each.blocker is blocker for each in held)
    headline, detail = blocker.message, blocker.explanation
    if cause in _PREDICATES:
        headline = f"{_subject(jobs, number)} {_PREDICATES[cause][number > 1]}"
    if cause in _EFFECTS:
        facts = first.analysis.snapshot.facts.of(first.job)[0]
        slips = near_miss_words(facts) if cause == "no-worker" else ()
        detail = sentences(_EFFECTS[cause], *slips)
    elif detail and not is_alone:
        detail = f"For example, {named(first.job)}: {detail}"
    evidence = tuple(fact for fact in blocker.evidence if fact not in detail)
    remedies = blocker.remedies if number == 1 else _for_all(blocker.remedies, number, is_alone)
    return Words(headline, detail, tuple(remedies), evidence)


def factor_remedy(cause: Cause, clear: Factor | None) -> tuple[Remedy, ...]:
    """A retry would meet the same cause, so this goes before it."""
    if clear is None or cause not in _BY_DATA:
        return ()
    text = f"Find out why jobs {_BY_DATA[cause]} when {clear.text}, and fix that first."
    return (Remedy(text=text),)


def totals(problems: Sequence[ProblemSummary], survey: Survey) -> str:
    """Such as "5 problems, blocking 103 flows". It claims no absence that was not shown."""
    where = f" in {queue_words(survey.queue)}" if survey.queue else ""
    is_complete = is_whole(survey.notes)
    if not problems:
        if survey.partial:
            return f"No problems found{where} so far"
        return f"No problems found{where}" + ", but the overview is incomplete" * (not is_complete)
    flows = {root for each in problems if each.status != "unknown" for root in each.roots}
    words = count(len(problems), "problem") + where + " so far" * survey.partial
    if flows:
        more = any(each.roots and each.count > len(each.members) for each in problems)
        words += f", blocking {'at least ' * more}{count(len(flows), 'flow')}"
    return words + " (incomplete)" * (not is_complete)


def size_words(problem: ProblemSummary) -> str:
    """Such as "97 jobs, blocking 12 flows". Empty if the problem has stopped no job yet."""
    if problem.cause == "scheduler":
        return count(problem.count, "scheduler")
    if not problem.count:
        return ""
    jobs = "At least " * problem.at_least + count(problem.count, "job")
    if not problem.roots:
        return jobs
    more = "at least " * (problem.count > len(problem.members))
    how = " in" if problem.status == "unknown" else ", blocking"
    return f"{jobs}{how} {more}{count(len(problem.roots), 'flow')}"


def time_words(problem: ProblemSummary) -> str:
    """Such as "For 12 min, still failing". Empty where the broker does not record when."""
    if problem.first_seen is None or problem.last_seen is None:
        return ""
    first, last = (span(problem.captured_at - at) for at in (problem.first_seen, problem.last_seen))
    if problem.cause not in FAILURES:
        return f"For {first}"
    if first == last:
        return f"Failed {first} ago"
    if problem.ongoing:
        return f"For {first}, still failing"
    return f"First failed {first} ago, last {last} ago"


def problem_lines(problem: ProblemSummary, in_common: Sequence[str] = ()) -> list[str]:
    """All that there is to say, for a notebook's text output."""
    lines = [f"{problem.status.upper()}  {problem.headline}"]
    lines += filter(None, [extent_words(problem), problem.detail])
    lines += [*[f"  - {fact}" for fact in problem.evidence], *in_common]
    lines += ["What to do:"] * bool(problem.remedies)
    return lines + [f"  {n}. {remedy.text}" for n, remedy in enumerate(problem.remedies, 1)]


def extent_words(problem: ProblemSummary) -> str:
    """The sentences under the headline, which do not repeat a count that it has."""
    size = size_words(problem)
    if problem.cause in _PREDICATES and problem.count == len(problem.members):
        size = f"Blocks {count(len(problem.roots), 'flow')}" if problem.roots else ""
    parts = [f"{words}." for words in (size, time_words(problem)) if words]
    return sentences(*parts, expiry_words(problem))


def expiry_words(problem: ProblemSummary) -> str:
    if problem.expires_at is None:
        return ""
    which = "the first of these flows" if problem.roots[1:] else "the flow"
    return f"The broker deletes {which} {time_left(problem.expires_at, problem.captured_at)}."


def _subject(jobs: Sequence[Job], number: int, at_least: bool = False) -> str:
    if number > len(jobs):
        return f"{count(number, 'job')} in {one_line(jobs[0].queue, 60)}"
    return "At least " * (at_least and number > 1) + subject(jobs)


def _the(parents: Sequence[Job]) -> str:
    return f"the {len(parents):,} parents" if parents[1:] else named(parents[0])


def _retention_warning(failed: Blocked) -> list[str]:
    warnings = failed.analysis.verdict.warnings
    if any(each.code == REMOVE_ON_FAIL and failed.job.key in each.keys for each in warnings):
        return ["Later failures will delete these jobs (removeOnFail), so do not wait long."]
    return []


def _the_failed(number: int, at_least: bool) -> str:
    return "the failed jobs" if at_least else f"the {number:,} failed jobs"


def _remedies_of_blocker(blocker: Blocker, at_least: bool) -> list[Remedy]:
    """One remedy stands for the retries of all its jobs, and of their parents."""
    before = list(takewhile(lambda remedy: remedy.action != "retry", blocker.remedies))
    if len(blocker.keys) == 1 or len(before) == len(blocker.remedies):
        return list(blocker.remedies)
    retry = blocker.remedies[len(before)]
    text = retry_words(_the_failed(len(blocker.keys), at_least), retry.fix_first, retry.edit_data)
    return [*before, retry.model_copy(update={"text": text, "action": None, "key": None})]


def _remedies_across_flows(
    first: Blocked, correction: Correction | None, jobs: str
) -> list[Remedy]:
    if not any(remedy.action == "retry" for remedy in first.blocker.remedies):
        return _for_all(first.blocker.remedies, len(first.blocker.keys), is_one_flow=False)
    fix = correction.fix if correction else None
    edit = way_to_edit(first.analysis.snapshot) if fix in ("data", "code") else None
    return [Remedy(text=retry_words(jobs, fix, edit), fix_first=fix, edit_data=edit)]


def _for_all(remedies: Sequence[Remedy], number: int, is_one_flow: bool) -> list[Remedy]:
    """One remedy stands for the same action on each job."""
    merged: dict[str, Remedy] = {}
    for remedy in remedies:
        if template := _FOR_ALL.get(remedy.action or ""):
            text = template.format(jobs=f"the {number:,} jobs", **remedy.arguments)
            merged.setdefault(template, Remedy(text=text))
        elif remedy.replay and not is_one_flow:
            merged[remedy.text] = Remedy(text=f"For each flow: {remedy.text}", replay=True)
        else:
            merged[remedy.text] = remedy
    return list(merged.values())
