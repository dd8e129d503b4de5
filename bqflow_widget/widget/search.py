"""Finds jobs for the list under the search box, a page at a time."""

from collections import defaultdict
from collections.abc import Iterable

from bqflow_widget.api.pasted import clean_text
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import one_line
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
        rows = [job_row(job) for job in jobs[start : start + PAGE]]
        page = Found(request=request, rows=rows, start=start, total=len(jobs), page_size=PAGE)
        screen.tell(found=page)

    screen.commands(find=find)


def _candidates(session: Session, group: str | None, text: str) -> Iterable[Job]:
    """A group lists the siblings that it stands for, and a search looks below them too."""
    if session.flow is None or session.folded is None:
        return ()
    jobs = session.flow.jobs
    if (node := next((one for one in session.folded.nodes if one.id == group), None)) is None:
        return jobs.values()
    return [jobs[key] for key in (node.members if text or len(node.heads) == 1 else node.heads)]


def matching(jobs: Iterable[Job], text: str) -> list[Job]:
    """Jobs with every word in their key, name, queue, state or error.

    An exact id comes first, then the most urgent states.
    """
    text = text[:_LONGEST_TEXT]
    wanted = clean_text(text, "The search") if any(map(str.isalnum, text)) else text.strip()
    words = wanted.casefold().split()
    found: defaultdict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        state = shown_state(job)
        if words:
            error = (job.error or "")[:_LONGEST_TEXT]
            about = f"{job.key} {job.name} {job.queue} {state} {STATES[state].word} {error}"
            if not all(map(about.casefold().__contains__, words)):
                continue
        found["exact" if wanted in (job.id, job.key) else state].append(job)
    return [job for rank in ("exact", *STATES) for job in found[rank]]


def job_row(job: Job) -> JobRow:
    card = job_card(job)
    where = [job.queue, job.id if job.id != job.label else ""]
    return {
        "key": job.key,
        "name": card.title,
        "where": one_line(" · ".join(filter(None, where)), 120),
        "status": card.status,
        "tone": card.tone,
    }
