"""Looks for the later steps that a search by creation time passes over.

A step may have its own `timestamp`, and a job with `dependsOn` may be added at any time.
"""

from collections.abc import Collection, Iterable, Mapping

from bqflow_widget.brokers.bunqueue.job_fields import StoredJob, stored_job
from bqflow_widget.brokers.bunqueue.listing import Listings, Window
from bqflow_widget.brokers.bunqueue.requests import Requests
from bqflow_widget.brokers.bunqueue.wire import is_chain_step
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.job import BLOCKED, Job
from bqflow_widget.flow.snapshot import Finding

MOST_LISTED = 5000
_MOST_READ_SINGLY = 50
# A creation time this far from the first entry of the timeline was set by the producer.
_OWN_TIMESTAMP_MS = 5000
# A later step that needs a person is in one of the first of these.
_UNFINISHED = (BLOCKED, "failed", "active", "delayed", "paused", "prioritized", "waiting")


def list_unfinished(listings: Listings, *, only_blocked: bool) -> tuple[list[StoredJob], bool]:
    """The jobs of the states that were listed only in part, and whether that is all of them."""
    states = _UNFINISHED[:1] if only_blocked else _UNFINISHED
    parts = [(q, state, n) for (q, state), n in listings.partly_listed.items() if state in states]
    chosen, room, gaps = [], MOST_LISTED, listings.gaps
    for queue, state, size in sorted(parts, key=lambda part: (states.index(part[1]), part[2])):
        if size <= room:
            chosen.append((queue, state, size))
            room -= size

    def waiters_in(part: tuple[str, str, int]) -> list[StoredJob]:
        pages = listings.scan(*part, Window(), most=MOST_LISTED, expected=part[2])
        return [stored for page in pages for stored in page if stored.depends_on]

    found = listings.across(waiters_in, chosen, lambda part: (part[0], part[2]))
    jobs = [stored for own in found for stored in own]
    return jobs, len(chosen) == len(parts) and listings.gaps == gaps


def read_steps_between(
    requests: Requests, candidates: Mapping[str, StoredJob], known: Collection[str], window: Window
) -> dict[str, StoredJob]:
    """The completed steps that may link unfinished candidates to the `known` jobs."""
    found: dict[str, StoredJob] = {}
    asked: set[str] = set()
    level = [
        stored
        for key, stored in candidates.items()
        if key not in known and stored.state != "completed" and _may_follow(stored, window)
    ]
    while level:
        needed = (k for step in level for k in step.depends_on if k not in step.children_ids)
        unread = {k for k in needed if k not in candidates and k not in known} - asked
        keys = sorted(unread)[: _MOST_READ_SINGLY - len(asked)]
        asked.update(keys)
        raws = requests.jobs(keys).values()
        level = [stored_job(raw) for raw in raws if raw and isinstance(raw, dict | StoredJob)]
        found.update((stored.id, stored) for stored in level)
    return found


def _may_follow(stored: StoredJob, window: Window) -> bool:
    added = stored.timeline[0].timestamp if stored.timeline else stored.created_at
    if abs(added - stored.created_at) > _OWN_TIMESTAMP_MS:
        return True
    return window.first <= stored.created_at and (
        stored.created_at <= window.last or not is_chain_step(stored)
    )


def unsearched_note(jobs: Iterable[Job]) -> Finding:
    """It leaves the status open only where the chain is known to set timestamps."""
    sets_timestamps = any(
        abs(job.timeline[0].at - job.created_at).total_seconds() * 1000 > _OWN_TIMESTAMP_MS
        for job in jobs
        if job.timeline and job.created_at
    )
    message = (
        "The broker has too many unfinished jobs to search them all. A later step with its own "
        "timestamp, or one that was added afterwards with dependsOn, would be missing here. To be "
        "sure, open the flow from its last step."
    )
    return ReadGap.LATER_STEPS.note(message, severity="warning" if sets_timestamps else "info")
