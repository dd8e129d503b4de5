"""What each node of a folded view says, on the canvas and in pictures alike."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import count, one_line, span, title_of
from bqflow_widget.view.folding import Node, name_pattern
from bqflow_widget.view.styles import STATES, Tone, shown_state

_WIDTH = 60
_SUBTITLE_WIDTH = 24
_SHORTEST_ID = 6
_RANDOM_END = re.compile(r"[0-9a-fA-F]{12}$")


class Card(NamedTuple):
    title: str
    badge: str
    """Beside the title, and never cut: how many siblings a group stands for."""
    subtitle: str
    status: str
    tone: Tone
    counts: Mapping[str, int]
    """Jobs by state, the most urgent first."""
    description: str
    """All of it in a sentence, for tooltips and screen readers."""


def card_of(node: Node, jobs: Mapping[str, Job]) -> Card:
    return _group_card(node, jobs) if node.is_group else job_card(jobs[node.id])


def job_card(job: Job) -> Card:
    state = shown_state(job)
    look = STATES[state]
    status = _joined(look.word, _measure(job))
    title = one_line(title_of(job), _WIDTH)
    return Card(
        title=title,
        badge="",
        subtitle=_subtitle(job),
        status=f"{look.symbol} {status}",
        tone=look.tone,
        counts={state: 1},
        description=_joined(title, status, job.queue and f"queue {job.queue}", f"id {job.id}"),
    )


def identity_of(job: Job) -> str:
    """The name, with the queue and the whole id."""
    where = ", ".join(filter(None, [job.queue and f"queue {job.queue}", f"id {job.id}"]))
    return f"{one_line(job.label, _WIDTH)} ({one_line(where, 2 * _WIDTH)})"


def aside_of(job: Job) -> str:
    """Where there is no room for the subtitle: the id, or the queue if the id is the title."""
    return one_line(job.queue if title_of(job) == job.id else _short_id(job), _WIDTH)


def _subtitle(job: Job) -> str:
    """The queue and the id, unless the title is one of them."""
    if title_of(job) == job.id:
        return _joined(job.queue)
    if title_of(job) == job.queue:
        return _joined(f"id {_short_id(job)}")
    return _joined(job.queue, _short_id(job))


def _short_id(job: Job) -> str:
    """As much of its end as fits beside the queue: it is their ends that tell ids apart."""
    room = max(_SHORTEST_ID + 1, _SUBTITLE_WIDTH - len(job.queue) - 3)
    if len(job.id) <= room:
        return job.id
    if _RANDOM_END.search(job.id):  # The same eight characters as in a verdict.
        return "…" + job.id[-8:]
    whole_words = re.search(r"[-_:./](.+)", job.id[-room:])
    return "…" + (whole_words[1] if whole_words else job.id[-_SHORTEST_ID:])


def _measure(job: Job) -> str:
    if job.completed_before_removal:
        return "removed"
    if job.failed_before_removal:
        return "deleted"
    if job.duration is not None:
        return span(job.duration)
    if job.state == "active" and job.progress:
        return f"{job.progress:.0f}%"
    if job.attempts and job.state != "completed":
        return f"tried {job.attempts} of {job.max_attempts}"
    return ""


def _group_card(node: Node, jobs: Mapping[str, Job]) -> Card:
    members = [jobs[key] for key in node.members]
    found = Counter(map(shown_state, members))
    counts = {state: found[state] for state in STATES if state in found}
    heads = members[: len(node.heads)]
    if len(heads) > 1:
        title, badge = _common_name(heads), f"×{len(heads):,}"
    else:
        title, badge = title_of(heads[0]), f"+{len(node.members) - 1:,}"
    queues = {job.queue for job in members} - {""}
    where = count(len(queues), "queue") if len(queues) > 1 else "".join(queues)
    size = count(len(node.members), "job")
    words = [f"{number:,} {STATES[state].word}" for state, number in counts.items()]
    worst = STATES[next(iter(counts))]
    symbols = "  ".join(f"{STATES[state].symbol} {number:,}" for state, number in counts.items())
    title = one_line(title, _WIDTH)
    # The badge gives the size, unless the members have jobs below them.
    subtitle = _joined(size if len(members) > len(heads) else "", where if where != title else "")
    return Card(
        title=title,
        badge=badge,
        subtitle=subtitle,
        status=f"{worst.symbol} {words[0]}" if len(counts) == 1 else symbols,
        tone=worst.tone,
        counts=counts,
        description=f"Group {title} {badge}, {size}: {', '.join(words)}",
    )


def _common_name(jobs: list[Job]) -> str:
    names = set(map(title_of, jobs))
    if len(names) > 1:
        names = set(map(name_pattern, names))
    return names.pop() if len(names) == 1 else "other jobs"


def _joined(*parts: str) -> str:
    return " · ".join(one_line(part, _WIDTH) for part in parts if part)
