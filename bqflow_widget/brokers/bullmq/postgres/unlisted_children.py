"""Finds children that name a parent which does not list them, by the index on their parent."""

from collections import defaultdict
from collections.abc import Mapping

from bqflow_widget.brokers.bullmq.postgres.database import Reads
from bqflow_widget.brokers.bullmq.postgres.keys import PAIRS, pairs_of
from bqflow_widget.flow.job import Job

_MOST = 100_000

# One that failed before the flow began belonged to an earlier parent with the same id.
_LET_GO = f"""
    SELECT child.* FROM json_each($1) own (queue, ids), LATERAL (
        SELECT queue || ':' || id FROM job
        WHERE parent_queue = own.queue
            AND parent_id = ANY (ARRAY(SELECT json_array_elements_text(own.ids)))
            AND opts ? 'removeDependencyOnFailure' AND state::text = 'failed'
            AND finished_at_ms >= $2
        OFFSET 0
    ) child LIMIT {_MOST}
"""
# If another job has taken a parent's id, those that name it are that job's children.
_ORPHANS = f"""
    SELECT child.* FROM {PAIRS}, LATERAL (
        SELECT queue || ':' || id FROM job
        WHERE parent_queue = wanted.queue AND parent_id = wanted.id OFFSET 0
    ) child
    WHERE NOT EXISTS (SELECT FROM job WHERE queue = wanted.queue AND id = wanted.id OFFSET 0)
    LIMIT {_MOST}
"""


class UnlistedChildren:
    def __init__(self, reads: Reads, *, let_go: bool) -> None:
        self._reads = reads
        self._searched_below: set[str] = set()
        self._seeks_let_go = let_go

    def of(self, jobs: Mapping[str, Job]) -> list[str]:
        return [key for key in (*self._orphans(jobs), *self._let_go(jobs)) if key not in jobs]

    def _let_go(self, jobs: Mapping[str, Job]) -> list[str]:
        """Failures under `removeDependencyOnFailure`, which leave no trace in the parent."""
        created = [job.created_at for job in jobs.values() if job.created_at]
        if not (self._seeks_let_go and created):
            return []
        self._seeks_let_go = False
        ids = defaultdict(list)
        for job in jobs.values():
            if job.created_at:
                ids[job.queue].append(job.id)
        since = round(min(created).timestamp() * 1000)
        return [key for (key,) in self._reads.rows(_LET_GO, ids, since)]

    def _orphans(self, jobs: Mapping[str, Job]) -> list[str]:
        """The other children of parents that are gone."""
        named = {job.parent for job in jobs.values() if job.parent}
        gone = {key for key in named if key in jobs and jobs[key].state == "missing"}
        if not (gone := gone - self._searched_below):
            return []
        self._searched_below |= gone
        return [key for (key,) in self._reads.rows(_ORPHANS, *pairs_of(sorted(gone)))]
