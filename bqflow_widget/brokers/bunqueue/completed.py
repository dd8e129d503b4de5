"""Samples a queue's completed jobs, whose listing is sorted by when each was created."""

from bqflow_widget.brokers.bunqueue.job_fields import StoredJob
from bqflow_widget.brokers.bunqueue.listing import SHORT_PAGE, Listings, Window
from bqflow_widget.brokers.bunqueue.requests import Requests
from bqflow_widget.brokers.bunqueue.wire import parse_job
from bqflow_widget.brokers.sampling import sample_of
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.protocols.reading import SampleRequest, Search

# Jobs on one page were added together and are alike, so more are listed than are kept.
_LISTED_PER_KEPT = 3
_SOME_UNLISTED = ReadGap.UNREADABLE.note("Some of the completed jobs could not be listed.")


def completed_sample(requests: Requests, listings: Listings, request: SampleRequest) -> Search:
    queue, gaps = request.like.queue, listings.gaps

    def page(offset: int) -> list[StoredJob]:
        # `pages` asks for one job more than it is told to.
        return next(listings.pages(queue, "completed", offset, SHORT_PAGE - 1), [])

    listed: dict[str, StoredJob] = {}
    if size := listings.counts(queue).get("completed", 0):
        requests.select_transport_by_queue(queue, "completed")
        first, after = (
            listings.seek(queue, "completed", size, Window(time), SHORT_PAGE)
            for time in (request.start_ms, request.end_ms + 1)
        )
        end = min(size, after + SHORT_PAGE + request.neighbours)
        offsets = range(max(0, first - request.neighbours), end, SHORT_PAGE)
        chosen = sample_of(offsets, _LISTED_PER_KEPT * request.most // SHORT_PAGE)
        for found in listings.across(page, chosen, lambda _: (queue, SHORT_PAGE)):
            listed |= {stored.id: stored for stored in found}
    if requests.down:
        raise requests.down
    jobs = [parse_job(each, each.id) for each in sample_of(list(listed.values()), request.most)]
    return Search(jobs, [_SOME_UNLISTED] if listings.gaps > gaps else [])
