"""Finds the jobs that meet a query, and says what the search did not reach."""

from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from bqflow_widget.errors import BrokerUnavailable
from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.child_failure import failed_child
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.grouping import slices
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.query import CHILD_ERROR, JobQuery, Match
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.flow.text_search import excerpt
from bqflow_widget.flow.verdict.error_groups import error_text
from bqflow_widget.flow.wording import count, some_jobs
from bqflow_widget.protocols.reading import Reader, ScanPage
from bqflow_widget.protocols.task import Task
from bqflow_widget.reading.payloads import read_payloads, with_payloads

LIMIT = 1000
SCAN_LIMIT = 500_000

_JOBS_IN_A_READ = 2000
_LONG_AGO = datetime.min.replace(tzinfo=UTC)


class Found(NamedTuple):
    matches: list[tuple[Job, Match]]
    """Newest first."""
    scanned: int
    notes: list[Finding]


def find_jobs(
    reader: Reader,
    task: Task,
    query: JobQuery,
    limit: int,
    scan_limit: int,
    so_far: Callable[[Found], object] | None,
) -> Found:
    """`so_far` is called whenever there are new matches and the search goes on."""
    matches: dict[str, tuple[Job, Match]] = {}
    unsearched: list[Job] = []
    notes: list[Finding] = []
    page = ScanPage()

    def found(*more: Finding) -> Found:
        newest = sorted(matches.values(), key=lambda pair: _age_order(pair[0]), reverse=True)
        return Found(newest[:limit], page.scanned, [*notes, *more, *_unsearched_notes(unsearched)])

    try:
        for page in reader.scan(query, scan_limit):
            before = len(matches)
            notes += page.notes
            for job in page.jobs:
                if job.state == "unavailable":
                    unsearched.append(job)
                elif job.state != "missing" and (match := query.match(job)):
                    matches[job.key] = job, match
                elif query.reads_data and not job.has_payloads:
                    unsearched.append(job)
            if len(matches) > limit:
                advice = advise("Narrow the search, or raise {limit} to list more.")
                return found(ReadGap.CAP.note(f"More than {count(limit, 'job')} match. " + advice))
            if so_far and len(matches) > before:
                so_far(found(ReadGap.CAP.note("The search is still going on.")))
            task.report("Searching jobs", page.scanned, min(page.total, scan_limit))
    except BrokerUnavailable as error:
        if not matches:
            raise
        notes.append(
            ReadGap.CAP.note(
                f"The search ended after {count(page.scanned, 'job')}. " + error.message
            )
        )
    if scan_limit <= page.scanned < page.total:
        message = (
            f"Searched {page.scanned:,} of {count(page.total, 'job')}, from the newest of "
            "each queue and state. "
            + advise("Give a queue or a state, or raise {scan_limit} to search more.")
        )
        notes.append(ReadGap.CAP.note(message))
    return found(*[note for note in reader.notes() if note.code != "payload-limit"])


def read_again(reader: Reader, task: Task, earlier: Sequence[Job]) -> Found:
    """These jobs as they are now. Only a job that was missing before is listed as missing."""
    jobs = [job for job in earlier if job.state == "missing"]
    for batch in slices([job for job in earlier if job.state != "missing"], _JOBS_IN_A_READ):
        read = reader.read(dict.fromkeys(job.key for job in batch))
        jobs += [job for job in read.values() if job.state != "missing"]
        task.report("Reading jobs", len(jobs), len(earlier))
    notes = [note for note in reader.notes() if note.code != "payload-limit"]
    if gone := len(earlier) - len(jobs):
        message = f"Not listed: {count(gone, 'job')} that the broker has removed since."
        notes.append(Finding(code="removed", severity="info", message=message))
    return Found(newest_first(jobs), len(earlier), notes)


def read_with_data(reader: Reader, earlier: Sequence[Job]) -> Found:
    """These jobs as they were, each with its data if the broker still has the job."""
    read = read_payloads(reader, earlier)
    jobs = with_payloads(earlier, read)
    notes = list(reader.notes())
    bare = [job for job in jobs if not job.has_payloads and job.key in read]
    if unread := [job for job in bare if read[job.key].state == "unavailable"]:
        why = read[unread[0].key].reason
        notes.append(ReadGap.UNREADABLE.note(f"There is no data for {some_jobs(unread)}: {why}."))
    if gone := [job for job in bare if _is_gone(job, read[job.key])]:
        message = f"There is no data for {some_jobs(gone)}, which the broker has removed since."
        notes.append(Finding(code="removed", severity="info", message=message))
    return Found(newest_first(jobs), len(jobs), notes)


def _is_gone(job: Job, now: Job) -> bool:
    return now.state != "unavailable" and now.created_at != job.created_at


def newest_first(jobs: Iterable[Job]) -> list[tuple[Job, Match]]:
    """As the matches of a list that no search made."""
    return [(job, _error_or_state(job)) for job in sorted(jobs, key=_age_order, reverse=True)]


def _error_or_state(job: Job) -> Match:
    if (job.error or job.pending_failure or job.stack) and (error := error_text(job)):
        return Match(CHILD_ERROR if failed_child(job) else "error", excerpt(error))
    return Match("state", job.state)


def _age_order(job: Job) -> tuple[datetime, int, str]:
    """Jobs that were added together share a time, and their ids count up."""
    return job.created_at or _LONG_AGO, len(job.id), job.key


def _unsearched_notes(jobs: list[Job]) -> list[Finding]:
    if not jobs:
        return []
    why = jobs[0].reason or "its data is too large to read"
    message = f"Could not search {some_jobs(jobs)}: {why}."
    keys = tuple(job.key for job in jobs)
    return [ReadGap.UNREADABLE.note(message, keys=keys)]
