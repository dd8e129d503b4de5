"""Finds jobs for the list under the search box, a page at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from bqflow_widget.api.job_query import job_query
from bqflow_widget.api.pasted import clean_text
from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.query import JobQuery, Match
from bqflow_widget.flow.references import reference_in
from bqflow_widget.flow.text_search import fold
from bqflow_widget.flow.wording import one_line, printable
from bqflow_widget.view.cards import job_card
from bqflow_widget.view.styles import STATES, shown_state
from bqflow_widget.widget.conditions import conditions
from bqflow_widget.widget.messages import Found, JobRow
from bqflow_widget.widget.screen import Screen
from bqflow_widget.widget.session import Session

PAGE = 50
_LONGEST_TEXT = 2048


class _Search(NamedTuple):
    ids: set[str]
    """The text as it was typed, and without what a ticket puts around an id."""
    words: list[JobQuery]
    conditions: JobQuery | None = None


def answer_searches(session: Session, screen: Screen) -> None:
    def find(request: str, text: str, start: int, group: str | None = None) -> None:
        search = _search(text)
        jobs = _matching(_candidates(session, group, text), search)
        shown = jobs[start : start + PAGE]
        rows = [job_row(job, next(_deeper_matches(job, search), None)) for job in shown]
        page = Found(request=request, rows=rows, start=start, total=len(jobs), page_size=PAGE)
        screen.tell(found=page)

    screen.on(find=find)


def _candidates(session: Session, group: str | None, text: str) -> Iterable[Job]:
    """The siblings that are folded into a group and, for a search, their descendants too."""
    if session.flow is None or session.folded is None:
        return ()
    jobs = session.flow.jobs
    if (node := next((one for one in session.folded.nodes if one.id == group), None)) is None:
        return jobs.values()
    return [jobs[key] for key in (node.members if text or len(node.heads) == 1 else node.heads)]


def matching(jobs: Iterable[Job], text: str) -> list[Job]:
    return _matching(jobs, _search(text))


def _matching(jobs: Iterable[Job], search: _Search) -> list[Job]:
    """Jobs that meet the conditions, with every word in their key, name, state, error or data.

    An exact id comes first, then the most urgent states.
    """
    found: defaultdict[str, list[Job]] = defaultdict(list)
    is_narrowed = bool(search.words or search.conditions)
    for job in jobs:
        if job.id in search.ids or job.key in search.ids:
            if not search.conditions or search.conditions.match(job):
                found["exact"].append(job)
        elif not is_narrowed or all(_deeper_matches(job, search)):
            found[shown_state(job)].append(job)
    return [job for rank in ("exact", *STATES) for job in found[rank]]


def _search(typed: str) -> _Search:
    text = typed[:_LONGEST_TEXT]
    text = clean_text(text, "The search") if any(map(str.isalnum, text)) else text.strip()
    try:
        asked = conditions(text)
        rest = asked.pop("text", "")
        narrowed = job_query(**asked) if asked else None
    except InvalidInput:  # Such as `state:fai`, while it is being typed.
        rest, narrowed = text, None
    reference = reference_in(rest)
    labels = () if reference.stands_alone else reference.labels
    words = fold(printable(" ".join([reference.text, *labels]))).split()
    ids = {rest} if labels else {rest, reference.text}
    return _Search(ids, [JobQuery(word) for word in words], narrowed)


def _deeper_matches(job: Job, search: _Search) -> Iterator[Match | None]:
    """Where the job has each word that its row does not show, and then the conditions."""
    state = shown_state(job)
    shown = fold(f"{job.key} {job.name} {job.queue} {state} {STATES[state].word}")
    for word in search.words:
        if word.text not in shown:
            stored = f"{job.data} {job.error} {job.pending_failure} {job.trace_id}"
            yield word.match(job) if word.may_match(stored) else None
    if search.conditions:
        match = search.conditions.match(job)
        if not match or match.field not in ("state", "queue", "name"):
            yield match


def job_row(job: Job, match: Match | None = None) -> JobRow:
    card = job_card(job)
    where = [each for each in (job.queue, job.id) if each != card.title]
    if match:
        where = [": ".join(match), *where]
    return {
        "key": job.key,
        "name": card.title,
        "where": one_line(" · ".join(filter(None, where)), 120),
        "status": card.status,
        "tone": card.tone,
    }
