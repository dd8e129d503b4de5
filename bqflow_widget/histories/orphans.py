"""The jobs that a broker still has of a flow whose root is gone."""

from collections.abc import Collection, Mapping
from datetime import datetime

from msgspec.structs import replace

from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.job import PRESENT, Job
from bqflow_widget.flow.snapshot import Facts, Finding, Snapshot
from bqflow_widget.flow.wording import clock, count, named
from bqflow_widget.histories.entries import (
    JobEvents,
    fingerprint_of,
    identity_of,
    with_removed_jobs,
    without_cut_off,
)
from bqflow_widget.histories.queries import Queries


def left_of(earlier: Snapshot, read: Mapping[str, Job], *, payloads: bool) -> dict[str, Job]:
    """Its jobs among those that were read. With no root, links no longer lead to all of them."""
    left = {}
    for key, old in earlier.jobs.items():
        job = read.get(key)
        if job and identity_of(job) == identity_of(old) and job.parent == old.parent:
            kept = {"data": old.data, "has_payloads": old.has_payloads, "progress_message": None}
            left[key] = job if payloads else replace(job, **kept)
    return left


def without_its_root(
    earlier: Snapshot,
    current: Snapshot | None,
    left: Mapping[str, Job],
    seen: Mapping[str, JobEvents],
    now: datetime,
) -> Snapshot:
    """The flow in its earlier shape, with the jobs that are `left` as they are now."""
    read = {**(current.jobs if current else {}), **left}
    jobs = without_cut_off(with_removed_jobs(earlier, read, seen), earlier, read)
    lost = "its last step" if earlier.root in left else named(earlier.jobs[earlier.root])
    message = f"This flow cannot finish, because the broker no longer has {lost}."
    return Snapshot.model_construct(
        source=earlier.source,
        captured_at=now,
        root=earlier.root,
        start=earlier.root,
        jobs=jobs,
        facts=current.facts if current else Facts(),
        notes=(ReadGap.ROOT_GONE.note(message),),
        replays=earlier.replays,
    )


def last_records(queries: Queries, flows: Collection[int]) -> dict[int, Snapshot]:
    """Each flow as it was last seen whole, unless its jobs have moved on since it lost its root."""
    whole = queries.last_seen(flows)
    later = queries.last_orphans(flows)
    return whole | {
        flow: own for flow, own in later.items() if flow in whole and has_moved(own, whole[flow])
    }


def has_moved(later: Snapshot, whole: Snapshot) -> bool:
    return later.captured_at > whole.captured_at and any(
        job.state in PRESENT and fingerprint_of(job) != fingerprint_of(whole.jobs.get(key, job))
        for key, job in later.jobs.items()
    )


def vanishing_note(at: datetime, orphans: Snapshot | None) -> Finding:
    """`orphans` is the flow's latest version, if the broker still had some of its jobs."""
    message = (
        f"This is the last record of the flow. By {clock(at)} it was gone from the broker, and it "
        "was not seen to finish."
    )
    if orphans:
        left = [job for job in orphans.jobs.values() if job.state in PRESENT and not job.succeeded]
        message = f"By {clock(at)} the broker had lost the job that ends this flow."
        message += (
            f" It still has {count(len(left), 'unfinished job')} of the flow." if left else ""
        )
    return Finding(code="vanished", severity="warning", message=message)
