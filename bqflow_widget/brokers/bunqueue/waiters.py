"""Finds who waits for a job. No command tells, so every queue's blocked jobs are listed."""

from bqflow_widget.brokers.bunqueue.listing import Listings, Window
from bqflow_widget.brokers.bunqueue.requests import Requests
from bqflow_widget.brokers.bunqueue.wire import parse_job
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.job import BLOCKED, Job
from bqflow_widget.protocols.reading import Search

MOST_BLOCKED_JOBS = 100_000


def find_blocked_jobs(requests: Requests, key: str) -> Search:
    if not requests.transport_selected:  # TCP spares the shared HTTP budget a request per queue.
        requests.select_transport(requests.jobs([key])[key])
    queues = requests.queues()
    listings = Listings(requests, payloads=False)
    counts = zip(queues, requests.side_by_side(listings.counts, queues), strict=True)
    sizes = {queue: states[BLOCKED] for queue, states in counts if BLOCKED in states}
    if (blocked := sum(sizes.values())) > MOST_BLOCKED_JOBS:
        message = f"{blocked:,} jobs are blocked; the limit is {MOST_BLOCKED_JOBS:,}."
        return Search(notes=[ReadGap.CAP.note(message)])

    def blocked_in(queue: str) -> list[Job]:
        size = sizes[queue]
        pages = listings.scan(queue, BLOCKED, size, Window(), most=MOST_BLOCKED_JOBS, expected=size)
        return [parse_job(stored, stored.id, payloads=False) for page in pages for stored in page]

    found = listings.across(blocked_in, list(sizes), lambda queue: (queue, sizes[queue]))
    jobs = [job for own in found for job in own]
    if requests.down:
        raise requests.down
    if listings.gaps or any(job.state == "unavailable" for job in jobs):
        return Search(jobs, [ReadGap.CAP.note("Some of them could not be read.")])
    return Search(jobs)
