"""A difference in words."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import islice

from bqflow_widget.flow.diff.change_kinds import ChangeKind
from bqflow_widget.flow.diff.compare import Difference, sides_of
from bqflow_widget.flow.graph import Edge
from bqflow_widget.flow.headings import cause_label
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.timing.own_time import OWN_PHASE_WORDS, is_notably_longer
from bqflow_widget.flow.timing.usual import duration_of
from bqflow_widget.flow.wording import STATE_WORDS, count, listed, named, some_jobs, span

_ROWS_OF_A_KIND = 15
_IN_THE_SUMMARY: dict[ChangeKind, str] = {
    "retried": "Retried",
    "failed-again": "Failed again",
    "promoted": "Promoted",
    "detached": "Detached",
    "removed": "Removed",
    "replaced": "Replaced",
}


def is_empty(difference: Difference) -> bool:
    same_status = difference.verdict_before.status == difference.verdict_after.status
    return same_status and not (
        _amounts(difference) or difference.blockers_added or difference.blockers_gone
    )


def summarise(difference: Difference) -> str:
    before, after = sides_of(difference)
    if not difference.related:
        first, second = (
            f"{named(side.graph.jobs[side.snapshot.root])} "
            f"({side.verdict.status}, {count(len(side.graph.jobs), 'job')})"
            for side in (before, after)
        )
        return f"Unrelated flows, so no jobs are compared: {first} and {second}."
    apart = after.snapshot.captured_at - before.snapshot.captured_at
    when = f"{span(apart)} {'later' if apart >= timedelta() else 'earlier'}"
    subject = f"The same flow, {when}" if difference.same_flow else "Another run"
    old, new = before.verdict.status, after.verdict.status
    sentences = [f"{subject}: " + (f"still {new}." if old == new else f"{old} → {new}.")]
    for happening, words in _IN_THE_SUMMARY.items():
        if jobs := _to_which(difference, happening):
            sentences.append(f"{words}: {some_jobs(jobs, 2)}.")
    if failing := [change.after for change in difference.began_failing]:
        sentences.append(f"Began to fail: {some_jobs(failing, 2)}.")
    sentences += _time_lost(difference)
    amounts = _amounts(difference)
    sentences.append(f"{listed(amounts, len(amounts))}." if amounts else "No job or link differs.")
    if not (before.complete and after.complete):
        sentences.append(
            "Part of a flow was not read, so a job listed as added or gone may be in both."
        )
    return " ".join(sentences)


def change_table(difference: Difference) -> list[list[str]]:
    """A head, then the first few changes of each kind."""
    old, new = (side.graph.jobs for side in sides_of(difference))
    rows = [["change", "what", "detail"]]

    def add(kind: str, number: int, cells: Iterator[tuple[str, str]]) -> None:
        rows.extend([kind, *pair] for pair in islice(cells, _ROWS_OF_A_KIND))
        if number > _ROWS_OF_A_KIND:
            rows.append([kind, f"… {number - _ROWS_OF_A_KIND:,} more", ""])

    def job_cells(job: Job) -> tuple[str, str]:
        return named(job), STATE_WORDS[job.state]

    if not difference.related:
        add("only in the first", len(old), map(job_cells, difference.gone))
        add("only in the second", len(new), map(job_cells, difference.added))
        return rows
    for kind, blockers in (
        ("new blocker", difference.blockers_added),
        ("blocker gone", difference.blockers_gone),
    ):
        add(kind, len(blockers), ((cause_label(each.cause), each.message) for each in blockers))
    changed = difference.changed
    add("changed", len(changed), ((named(each.after), each.description) for each in changed))
    add("added", len(difference.added), map(job_cells, difference.added))
    for kind, jobs in gone_by_cause(difference).items():
        add(kind, len(jobs), ((named(job), _last_seen(difference, job, kind)) for job in jobs))
    for kind, links, known in (
        ("link added", _between_matched(difference.links_added, difference.added), new),
        ("link gone", _between_matched(difference.links_gone, difference.gone), old),
    ):
        cells = ((f"{named(known[a])} → {named(known[b])}", link) for a, b, link in links)
        add(kind, len(links), cells)
    return rows


def _time_lost(difference: Difference) -> Iterator[str]:
    sides = sides_of(difference)
    if not difference.same_flow and all(side.verdict.status == "done" for side in sides):
        was, now = (duration_of(side.snapshot) for side in sides)
        if was is not None and now is not None and is_notably_longer(now, was):
            yield f"It took {span(now)} instead of {span(was)}."
    for slowest in difference.slower[:1]:
        where = OWN_PHASE_WORDS[slowest.phase or "running"]
        yield f"{named(slowest.after)} lost the most time: {span(slowest.slower_by)}, {where}."


def gone_by_cause(difference: Difference) -> dict[ChangeKind, list[Job]]:
    """Under "detached", "removed", or "gone" if the flows do not show which."""
    groups: dict[ChangeKind, list[Job]] = {}
    for job in difference.gone:
        (cause,) = difference.happened.get(job.key, ("gone",))
        groups.setdefault(cause, []).append(job)
    return groups


def _last_seen(difference: Difference, job: Job, cause: str) -> str:
    state = STATE_WORDS[job.state]
    if job.key not in difference.happened:
        return state
    parent = sides_of(difference)[1].graph.jobs.get(job.parent or "")
    if cause == "gone" and "removed" in difference.happened.get(job.parent or "", ()):
        return f"was {state}; its parent has been removed"
    if cause != "gone" or parent is None:
        return f"was {state}"
    let_go = (
        "dropped by removeDependencyOnFailure, "
        if "removeDependencyOnFailure" in job.policies
        else ""
    )
    return f"was {state}; {let_go}detached or removed"


def _to_which(difference: Difference, happening: ChangeKind) -> list[Job]:
    """A job that was removed because it completed is left out: that is no news."""
    jobs = (*(change.after for change in difference.changed), *difference.gone)
    return [
        job
        for job in jobs
        if happening in difference.happened.get(job.key, ())
        and not (happening == "removed" and job.completed_before_removal)
    ]


def _between_matched(links: tuple[Edge, ...], unmatched: tuple[Job, ...]) -> list[Edge]:
    """The links of a job that came or went are no news."""
    keys = {job.key for job in unmatched}
    return [link for link in links if link.source not in keys and link.target not in keys]


def _amounts(difference: Difference) -> list[str]:
    return [
        f"{count(len(items), noun)} {verb}"
        for items, noun, verb in (
            (difference.changed, "job", "changed"),
            (difference.added, "job", "added"),
            *[(jobs, "job", cause) for cause, jobs in gone_by_cause(difference).items()],
            (_between_matched(difference.links_added, difference.added), "link", "added"),
            (_between_matched(difference.links_gone, difference.gone), "link", "gone"),
        )
        if items
    ]
