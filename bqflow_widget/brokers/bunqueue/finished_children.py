"""Tells which of a parent's children have succeeded, without reading each of them."""

from msgspec.structs import replace

from bqflow_widget.brokers.bunqueue.requests import FAILED_READ, Requests
from bqflow_widget.flow.job import Job

_FEWEST_CHILDREN = 3
# With more unfinished parents than this, listing their children takes fewer requests.
_MOST_PARENTS = 32


def without_finished_children(requests: Requests, jobs: dict[str, Job]) -> dict[str, Job]:
    """A child that has a result has succeeded. One that returned nothing cannot be told so."""
    parents = [j for j in jobs.values() if len(j.children) >= _FEWEST_CHILDREN and not j.succeeded]
    if len(parents) > _MOST_PARENTS:
        return jobs

    def pruned(parent: Job) -> Job:
        try:
            finished = {name.rpartition(":")[2] for name in requests.children_values(parent.key)}
        except FAILED_READ:
            return parent
        if finished.issuperset(parent.children):
            # With no child left, it would pass for a job outside any flow.
            finished.remove(parent.children[0])
        finished.intersection_update(parent.children)
        children = tuple(key for key in parent.children if key not in finished)
        needs = tuple(key for key in parent.depends_on if key not in finished)
        return replace(parent, children=children, depends_on=needs)

    return jobs | {job.key: job for job in requests.side_by_side(pruned, parents)}
