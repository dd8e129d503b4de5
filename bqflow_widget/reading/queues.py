"""Reads the queues for an overview."""

from collections.abc import Collection, Sequence

from bqflow_widget.flow.job import READY, Job
from bqflow_widget.flow.overview.queues import QueueOverview, with_oldest_ready
from bqflow_widget.protocols.reading import Reader

_MOST_CHILDREN = 5000


def read_queues(
    reader: Reader, names: Sequence[str], representatives: Collection[Job]
) -> tuple[QueueOverview, ...]:
    """By name. The oldest ready job of each is among the `representatives`."""
    # A parent became ready when its last child ended, and BullMQ keeps no other time for that.
    parents = [j for j in representatives if j.state in READY and j.depends_on and not j.timeline]
    each = max(1, _MOST_CHILDREN // max(1, len(parents)))
    wanted = {key: parent for parent in parents for key in parent.depends_on[-each:]}
    children = reader.read(wanted).values() if wanted else ()
    return with_oldest_ready(reader.queue_summaries(sorted(names)), [*children, *representatives])
