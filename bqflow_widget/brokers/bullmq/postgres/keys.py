"""A job's key is `<queue>:<id>`, as BullMQ writes it. Either part may hold colons."""

from collections.abc import Iterable

from bqflow_widget.flow.job import Job

PAIRS = "ROWS FROM (json_array_elements_text($1), json_array_elements_text($2)) wanted (queue, id)"
"""A table of the queues in $1 and the ids in $2."""
PRESENT = f"""
    SELECT wanted.queue || ':' || wanted.id FROM {PAIRS}, LATERAL (
        SELECT FROM job WHERE queue = wanted.queue AND id = wanted.id OFFSET 0
    ) found
"""
"""The keys of those that exist. OFFSET 0 keeps the planner to one look-up in the index for each."""


def pairs_of(keys: Iterable[str]) -> tuple[list[str], list[str]]:
    """For `PAIRS`: every queue and id that each key may stand for."""
    queues, ids = [], []
    for key in keys:
        colon = key.find(":")
        while colon >= 0:
            queues.append(key[:colon])
            ids.append(key[colon + 1 :])
            colon = key.find(":", colon + 1)
    return queues, ids


def pairs_for(jobs: Iterable[Job]) -> tuple[list[str], list[str]]:
    own = list(jobs)
    return [job.queue for job in own], [job.id for job in own]
