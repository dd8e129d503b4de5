"""A difference as a picture: the later flow, with what changed marked and what went drawn in."""

from datetime import timedelta

from msgspec.structs import replace

from bqflow_widget.export.svg import Badge, draw_svg
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.diff.compare import Difference, JobChange, change_phrases, sides_of
from bqflow_widget.flow.diff.wording import summarise
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import span
from bqflow_widget.view.folding import first_focus
from bqflow_widget.view.styles import STATES

_UNFOLDED_OF_A_KIND = 4


def draw_diff(difference: Difference) -> str:
    _, after = sides_of(difference)
    jobs = dict(after.graph.jobs)
    if not difference.related:
        return draw_svg(_under_summary(difference, jobs), focus=first_focus(after))
    gone = _restore_gone(difference, jobs)
    matches = difference.matches
    relinked = [link.target for link in difference.links_added] + [
        matches[link.target] for link in difference.links_gone if link.target in matches
    ]
    kinds = [
        {change.key: _badge(change) for change in difference.changed},
        {job.key: Badge("added", "green") for job in difference.added},
        {key: Badge(difference.happened.get(key, ("gone",))[0], "grey") for key in gone},
        dict.fromkeys(relinked, Badge("links changed", "violet")),
    ]
    badges = {key: badge for kind in reversed(kinds) for key, badge in kind.items()}
    focus = [key for kind in kinds for key in list(kind)[:_UNFOLDED_OF_A_KIND]]
    drawn = _under_summary(difference, jobs)
    return draw_svg(drawn, focus=focus or first_focus(after), badges=badges)


def _under_summary(difference: Difference, jobs: dict[str, Job]) -> Analysis:
    after = sides_of(difference)[1]
    drawn = Analysis(after.snapshot.model_copy(update={"jobs": jobs}))
    # The banner describes the later flow, without the restored jobs.
    drawn.complete = after.complete
    summary = summarise(difference)
    headline, _, detail = summary.partition(". ") if difference.related else (summary, "", "")
    words = {"summary": summary, "headline": headline, "detail": detail, "hint": ""}
    drawn.verdict = after.verdict.model_copy(update={**words, "blockers": ()})
    return drawn


def _restore_gone(difference: Difference, jobs: dict[str, Job]) -> list[str]:
    """Puts the jobs that went among `jobs`, linked as they were, and gives their keys there."""
    keys = dict(difference.matches)
    for job in difference.gone:
        key = job.key
        while key in jobs:
            key = f"-{key}"
        keys[job.key] = key
        jobs[key] = job

    def known(old_keys: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(keys[key] for key in old_keys if key in keys)

    gone = [keys[job.key] for job in difference.gone]
    for key in gone:
        job = jobs[key]
        parent = keys.get(job.parent) if job.parent else None
        links = {"children": known(job.children), "depends_on": known(job.depends_on)}
        jobs[key] = replace(job, key=key, parent=parent, **links)
    for source, target, kind in difference.links_gone:
        if kind == "dependency" and source not in difference.matches:
            waiter = jobs[keys[target]]
            needs = (*waiter.depends_on, keys[source])
            jobs[waiter.key] = replace(waiter, depends_on=needs)
    return gone


def _badge(change: JobChange) -> Badge:
    if change.began_failing:
        return Badge("began to fail" if change.after.state == "failed" else "now retried", "red")
    if "created_at" in change.fields:
        return Badge("replaced", "violet")
    if "started_at" in change.fields:
        failed = change.after.state == "failed"
        return Badge("failed again", "red") if failed else Badge("ran again", "violet")
    if "due_at" in change.fields:
        return Badge("rescheduled", "violet")
    if change.slower_by > timedelta():
        return Badge(f"{span(change.slower_by)} slower", "amber")
    if change.slower_by:
        return Badge(f"{span(change.slower_by)} faster", "green")
    if "state" in change.fields:
        return Badge(f"was {STATES[change.before.state].word}", "violet")
    if change.fields == ("depends_on",):
        return Badge("links changed", "violet")
    return Badge(next(change_phrases(change)), "violet")
