"""The jobs that a pass compares with its history, also beside a backlog that is past its limit."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.gaps import ReadGap, gap_of, is_whole
from bqflow_widget.flow.overview.facts import Survey
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.histories.entries import present_jobs
from bqflow_widget.histories.writing import Listed
from bqflow_widget.protocols.reading import Reader, Search
from bqflow_widget.reading.pages import collect

_BACKLOG = "backlog"
# A job's end is timed by its worker's clock, and the last pass took time after its listing.
_OVERLAP = timedelta(minutes=5)


def list_members(
    reader: Reader,
    limit: int,
    known: dict[int, Listed],
    passed_at: datetime | None,
    survey: Callable[[], Survey],
) -> Search:
    """`survey` is called only if `limit` left jobs out."""
    if passed_at is None:
        found = collect(reader.member_pages(limit))
    else:
        newest_first = (key for flow in reversed(known.values()) for key in flow.fingerprints)
        found = collect(reader.changed_member_pages(limit, passed_at - _OVERLAP, newest_first))
    if not found.is_capped:
        return found.search
    # Or else their flows would count as changed, and be judged again on every pass.
    awaited = (key for flow in known.values() if not flow.settled for key in flow.awaited)
    if unlisted := [key for key in awaited if key not in found.jobs]:
        found.jobs |= present_jobs(reader.read(dict.fromkeys(unlisted)).values())
    surveyed = survey()
    for flow in surveyed.flows:
        found.jobs |= present_jobs(flow.snapshot.jobs.values())
    if found.total > limit and is_whole(surveyed.notes) and not surveyed.unread:
        found.notes.append(_backlog_note(limit))
    return found.search


def without_backlog_gaps(notes: Sequence[Finding]) -> list[Finding]:
    """A limit that has left out only healthy flows is no gap for whoever looks for trouble."""
    if any(note.code == _BACKLOG for note in notes):
        return [note for note in notes if gap_of(note) is not ReadGap.CAP]
    return list(notes)


def _backlog_note(limit: int) -> Finding:
    message = (
        f"The broker has more jobs than the limit of {limit:,}. Every stuck or failed flow is "
        "recorded, but some healthy flows may not be. " + advise("Raise {limit} to record more.")
    )
    return Finding(code=_BACKLOG, severity="info", message=message)
