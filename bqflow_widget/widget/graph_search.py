"""Finds jobs for the list under the search box, a page at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from bqflow_widget.api.pasted import clean_text
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.query import JobQuery, Match
from bqflow_widget.flow.text_search import fold
from bqflow_widget.flow.wording import one_line, printable
from bqflow_widget.view.cards import job_card
from bqflow_widget.view.styles import STATES, shown_state
from bqflow_widget.widget.messages import Found, JobRow
from bqflow_widget.widget.screen import Screen
from bqflow_widget.widget.session import Session

PAGE = 50
_LONGEST_TEXT = 2048


def answer_searches(session: Session, screen: Screen) -> None:
    def find(request: str, text: str, start: int, group: str | None = None) -> None:
        jobs = matching(_candidates(session, group, text), text)
        words, shown = _words(text), jobs[start : start + PAGE]
        rows = [job_row(job, next(_deeper_matches(job, words), None)) for job in shown]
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
    """Jobs with every word in their key, name, queue, state, error or data.

    An exact id comes first, then the most urgent states.
    """
    wanted, words = _cleaned(text), _words(text)
    found: defaultdict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        if not words or all(_deeper_matches(job, words)):
            found["exact" if wanted in (job.id, job.key) else shown_state(job)].append(job)
    return [job for rank in ("exact", *STATES) for job in found[rank]]


def _cleaned(text: str) -> str:
    text = text[:_LONGEST_TEXT]
    return clean_text(text, "The search") if any(map(str.isalnum, text)) else text.strip()


def _words(text: str) -> list[JobQuery]:
    return [JobQuery(word) for word in fold(printable(_cleaned(text))).split()]


def _deeper_matches(job: Job, words: list[JobQuery]) -> Iterator[Match | None]:
    """For each word that the job's row does not show, where its error or its data has it."""
    state = shown_state(job)
    shown = fold(f"{job.key} {job.name} {job.queue} {state} {STATES[state].word}")
    for word in words:
        if word.text not in shown:
            stored = f"{job.data} {job.error} {job.pending_failure}"
            yield word.match(job) if word.may_match(stored) else None


def job_row(job: Job, match: Match | None = None) -> JobRow:
    card = job_card(job)
    where = [job.queue, job.id if job.id != job.label else ""]
    if match:
        where = [": ".join(match), *where]
    return {
        "key": job.key,
        "name": card.title,
        "where": one_line(" · ".join(filter(None, where)), 120),
        "status": card.status,
        "tone": card.tone,
    }
