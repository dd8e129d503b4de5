"""Reads the server's state for flows that have lost a job or a link, as an eviction can cause."""

from collections.abc import Sequence

from bqflow_widget.flow.job import BLOCKED
from bqflow_widget.flow.snapshot import Facts
from bqflow_widget.protocols.reading import Reader
from bqflow_widget.reading.confirmation import TracedFlow


def with_server_facts(facts: Facts, traced: Sequence[TracedFlow], reader: Reader) -> Facts:
    """Such a flow may have no pending job, so that no queue of it has been read."""
    roots = {
        root.queue: root
        for each in traced
        if any(job.state in ("missing", BLOCKED) for job in each.blocking)
        and facts.of(root := each.flow.jobs[each.flow.root])[0].server is None
    }
    if not roots:
        return facts
    read = reader.facts([], list(roots.values()))
    queues = {
        name: facts.of(root)[0].model_copy(update={"server": read.of(root)[0].server})
        for name, root in roots.items()
    }
    return facts.model_copy(update={"queues": facts.queues | queues})
