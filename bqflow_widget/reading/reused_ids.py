"""Keeps apart the flows that have used the same id."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from bqflow_widget.flow.graph import connected
from bqflow_widget.flow.identity import as_linked, has_taken_id, predecessor
from bqflow_widget.flow.job import Job
from bqflow_widget.protocols.reading import Reader


def separate_flows(jobs: Mapping[str, Job], reader: Reader) -> Iterator[dict[str, Job]]:
    """Each flow has, under a shared key, the job that its own links meant."""
    meant: defaultdict[str, dict[str, Job]] = defaultdict(dict)
    for referrer, other in _doubtful_links(jobs):
        if referrer.state == "completed" or other.key not in referrer.children:
            if other.state == "missing" or has_taken_id(other, referrer):
                meant[referrer.key][other.key] = predecessor(other, referrer)
            continue
        # Whether it had its child's result decides an unfinished parent's verdict.
        wanted = {other.key: referrer}
        own = as_linked(reader.read(wanted), wanted)[other.key]
        if "missing" in (own.state, other.state):
            meant[referrer.key][other.key] = own
    for flow in connected(jobs, ignoring=meant):
        for key in meant.keys() & flow.keys() if meant else ():
            flow.update({k: job for k, job in meant[key].items() if k not in flow})
        yield flow


def continuations(found: Sequence[Job], flow: Mapping[str, Job]) -> Sequence[Job]:
    """Of the jobs that depend on the flow's ids, those that meant the flow's jobs."""
    jobs = {**flow, **{job.key: job for job in found}}
    stale = {
        job.key: keys
        for job in found
        if (keys := [k for k in job.depends_on if k in flow and has_taken_id(flow[k], job)])
    }
    if not stale:
        return found
    own = {key for part in connected(jobs, stale) if part.keys() & flow.keys() for key in part}
    return [job for job in found if job.key in own]


def _doubtful_links(jobs: Mapping[str, Job]) -> Iterator[tuple[Job, Job]]:
    """Each job, with another that it links to and may not have meant."""
    parents = Counter(key for job in jobs.values() for key in job.children)
    agreed = set()
    for job in (job for job in jobs.values() if job.children or job.depends_on):
        for key in {*job.children, *job.depends_on}:
            if (other := jobs.get(key)) is None:
                continue
            if other.parent == job.key:
                agreed.add(key)
            elif other.state == "missing":
                if parents[key] > 1 and key in job.children:
                    yield job, other
            elif has_taken_id(other, job) or key in job.children:
                yield job, other
    for key, job in jobs.items():
        parent = None if key in agreed else jobs.get(job.parent or "")
        if parent and has_taken_id(parent, job):
            yield job, parent
