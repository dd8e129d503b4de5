"""Phrases that findings, verdicts and views share."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from bqflow_widget.flow.job import Job
from bqflow_widget.flow.masking import mask_credentials
from bqflow_widget.flow.snapshot import Snapshot

# Control characters move a terminal's cursor, and direction marks reorder the text around them.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_GENERIC_NAMES = frozenset({"", "job", "default", "__default__", "task", "process", "run", "work"})
_GENERATED_ID = re.compile(r"\d+|[0-9a-fA-F-]{16,}|(?=.*\d)[0-9A-Za-z]{20,}")
_PLAIN_QUEUE = re.compile(r"[\w.:/{}-]+")
STATE_WORDS = {
    "completed": "done",
    "failed": "failed",
    "active": "active",
    "waiting": "waiting",
    "prioritized": "prioritized",
    "delayed": "delayed",
    "waiting-children": "blocked",
    "missing": "missing",
    "unavailable": "unavailable",
}


def printable(text: str) -> str:
    """Other people's text, with nothing left in it that a terminal or XML would act on."""
    return _UNPRINTABLE.sub("\ufffd", text.replace("\r\n", "\n"))


def shareable(text: str) -> str:
    """Other people's text as it may be shown, stored or sent: printable, with no credentials."""
    return printable(mask_credentials(text))


def one_line(text: str, width: int = 200) -> str:
    """As `shareable`, and cut to `width`."""
    line = printable(" ".join(mask_credentials(text)[: width * 4].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def span(length: timedelta) -> str:
    """A length of time, to the precision that a person would say it."""
    seconds = abs(length.total_seconds())
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    if seconds < 59.5:
        return f"{seconds:.0f} s"
    if seconds < 5 * 60 and round(seconds) % 60:
        return "{} min {} s".format(*divmod(round(seconds), 60))
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours >= 48:
        return f"{hours // 24} days"
    if not hours:
        return f"{minutes} min"
    return f"{hours} h {minutes} min" if minutes else f"{hours} h"


def clock(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def named(job: Job) -> str:
    """The job's name, with enough of its id to tell it from its namesakes."""
    name = _telling_name(job)
    if name == job.id:
        return one_line(name, 60)
    # Generated ids begin with the time, so it is their ends that differ.
    short_id = job.id if len(job.id) <= 24 else "…" + job.id[-8:]
    return f'{one_line(name or f"{job.queue} job", 60)} "{one_line(short_id)}"'


def called(job: Job) -> str:
    """Without its id, for the middle of a sentence about one job."""
    if name := _telling_name(job):
        return one_line(name, 60)
    return f"the {one_line(job.queue, 60)} job" if job.queue else named(job)


def subject(jobs: Sequence[Job]) -> str:
    """Starts a sentence: "charge", "A job in transcode", "8 charge jobs" or "8 jobs in mail"."""
    queues = {job.queue for job in jobs}
    where = f" in {one_line(jobs[0].queue, 60)}" if len(queues) == 1 and jobs[0].queue else ""
    name = one_line(_telling_name(jobs[0]), 60)
    if len(jobs) == 1:
        return name or (f"A job{where}" if where else capitalised(named(jobs[0])))
    # A name that starts with a digit would read as part of the count.
    is_shared = name[:1].isalpha() and {job.name for job in jobs} == {_telling_name(jobs[0])}
    return count(len(jobs), f"{name} job") if is_shared else count(len(jobs), "job") + where


def title_of(job: Job) -> str:
    """For a card or a row: the job's name, or its queue if the name says nothing."""
    return _telling_name(job) or job.queue or job.label


def _telling_name(job: Job) -> str:
    """Its name, or else an id that a person chose. Empty if neither says what the job is."""
    if job.name != job.id and job.name.lower() not in _GENERIC_NAMES:
        return job.name
    return "" if _GENERATED_ID.fullmatch(job.id) else job.id


def queue_words(queue: str) -> str:
    name = one_line(queue, 60)
    return f"queue {name if _PLAIN_QUEUE.fullmatch(name) else repr(name)}"


def broker_name(snapshot: Snapshot) -> str:
    return one_line(snapshot.source.kind, 40)


def capitalised(words: str) -> str:
    """For our own words only: a job's name keeps its case."""
    return words[:1].upper() + words[1:]


def sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))


def state_word(job: Job) -> str:
    """For a sentence. It is the state's own name, except where the graph says "blocked"."""
    return "blocked" if job.state == "waiting-children" else job.state


def listed(names: Sequence[str], most: int = 3) -> str:
    if len(names) > most:
        return f"{', '.join(names[:most])} and {len(names) - most:,} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def some_jobs(jobs: Sequence[Job], most: int = 3) -> str:
    return listed([named(job) for job in jobs[:most]] + [""] * (len(jobs) - most), most)


def count_states(jobs: Iterable[Job]) -> dict[str, int]:
    """Jobs by state. One that was removed counts by how it ended, if that is known."""
    counts: Counter[str] = Counter(
        "completed"
        if job.completed_before_removal
        else "failed"
        if job.failed_before_removal
        else job.state
        for job in jobs
    )
    return {state: counts[state] for state in STATE_WORDS if state in counts}


def tally(counts: Mapping[str, int], separator: str = ", ") -> str:
    """Such as "9,999 done, 1 failed"."""
    return separator.join(f"{number:,} {STATE_WORDS[state]}" for state, number in counts.items())
