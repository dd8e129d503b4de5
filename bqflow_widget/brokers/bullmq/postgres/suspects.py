"""The jobs that may be wrong. PostgreSQL tells them from the healthy ones, which are never sent."""

from collections.abc import Iterator, Sequence

from bqflow_widget.brokers.bullmq import decoding
from bqflow_widget.brokers.bullmq.postgres import places
from bqflow_widget.brokers.bullmq.postgres.database import Reads
from bqflow_widget.brokers.bullmq.postgres.jobs import Jobs
from bqflow_widget.brokers.bullmq.postgres.walk import Filter, Walk
from bqflow_widget.flow.grouping import slices
from bqflow_widget.flow.job import BLOCKED
from bqflow_widget.protocols.reading import ScanPage, SuspectKind

_FIRST_PAGE = 200
_PAGE = 2000
_CHECKED_AT_ONCE = 40_000
"""Jobs and their links to children: a few tenths of a second."""
_PRIORITIES_COMPARED = 100
_LAST_MILLISECOND = 253_402_300_799_000

_UNREADABLE = f"""
    jsonb_typeof(opts) <> 'object' OR pending_deps > {decoding.MAX_CHILDREN}
    OR added_at_ms NOT BETWEEN 1 AND {_LAST_MILLISECOND}
    OR processed_at_ms NOT BETWEEN 0 AND {_LAST_MILLISECOND}
    OR finished_at_ms NOT BETWEEN 0 AND {_LAST_MILLISECOND}
"""
_LINKS = "SELECT * FROM job_dependency WHERE parent_queue = job.queue AND parent_id = job.id"
# NULL if the job awaits no child. False if a child that it awaits is gone, has completed
# without releasing it, or is another parent's job with the same id. Asking for one status at a
# time lets the index pass over the children that have finished.
_CHILDREN_CAN_RELEASE = f"""(
    SELECT bool_and((
        SELECT child.state <> 'completed'
            AND child.parent_queue = link.parent_queue AND child.parent_id = link.parent_id
        FROM job child WHERE child.queue = link.child_queue AND child.id = link.child_id
    ) IS TRUE)
    FROM (
        {_LINKS} AND status = 'pending'
        UNION ALL {_LINKS} AND status = 'failed' AND job.attempts_started > 0
    ) link
)"""
# A parent is older than its child, which cannot be so all the way round a cycle. So the way up is
# followed only from a job whose parent is not, and a long chain costs one look-up for each step.
_IN_A_CYCLE = """
    job.parent_id IS NOT NULL AND (
        SELECT (parent.added_at_ms, parent.seq) >= (job.added_at_ms, job.seq)
        FROM job parent WHERE parent.queue = job.parent_queue AND parent.id = job.parent_id
    ) IS TRUE AND EXISTS (
        WITH RECURSIVE above (queue, id) AS (
            SELECT job.parent_queue, job.parent_id
            UNION
            SELECT next.* FROM above, LATERAL (
                SELECT up.parent_queue, up.parent_id FROM job up
                WHERE up.queue = above.queue AND up.id = above.id OFFSET 0
            ) next
        )
        SELECT FROM above WHERE above.queue = job.queue AND above.id = job.id
    )
"""
_HAS_LOST_PARENT = """
    job.parent_id IS NOT NULL AND (
        SELECT true FROM job parent
        WHERE parent.queue = job.parent_queue AND parent.id = job.parent_id
    ) IS NULL
"""
_OWN_FAULT = f"deferred_failure IS NOT NULL OR {_UNREADABLE} OR {_HAS_LOST_PARENT}"
_COST = f"1 + least(greatest(pending_deps, 0), {_CHECKED_AT_ONCE})"
# A job that is not blocked has children left only if it counts them, or has run before.
_QUEUED = Filter(
    f"{_OWN_FAULT} OR (pending_deps <> 0 OR attempts_started > 0) AND NOT {_CHILDREN_CAN_RELEASE}",
    cost=_COST,
)
_BROKEN: dict[str, Filter] = {
    BLOCKED: Filter(
        f"{_OWN_FAULT} OR {_CHILDREN_CAN_RELEASE} IS NOT TRUE OR {_IN_A_CYCLE}", cost=_COST
    ),
    "active": _QUEUED,
    "delayed": _QUEUED,
    "prioritized": _QUEUED,
    "waiting": _QUEUED,
}

_READY = "SELECT id FROM job WHERE queue = own AND state = 'waiting'"
# A job that was added with lifo has a negative seq, so the oldest are those on either side of 0.
_REPRESENTATIVES = f"""
    SELECT own || ':' || id FROM json_array_elements_text($1) own, LATERAL (
        ({_READY} ORDER BY priority, seq LIMIT 1)
        UNION ({_READY} ORDER BY priority DESC, seq DESC LIMIT 1)
        UNION ({_READY} AND priority <= 0 ORDER BY priority DESC, seq DESC LIMIT 1)
        UNION ({_READY} AND priority = 0 AND seq < 0 ORDER BY seq DESC LIMIT 1)
        UNION ({_READY} AND priority = 0 AND seq >= 0 ORDER BY seq LIMIT 1)
        UNION ({_READY} AND priority > 0 ORDER BY priority, seq LIMIT 1)
        UNION (
            WITH RECURSIVE head (id, priority, seq) AS (
                SELECT NULL::text, 0, NULL::int8
                UNION ALL
                SELECT next.* FROM head, LATERAL (
                    SELECT id, priority, seq FROM job
                    WHERE queue = own AND state = 'waiting' AND priority > head.priority
                    ORDER BY priority, seq LIMIT 1
                ) next
            )
            SELECT id FROM (SELECT * FROM head LIMIT {_PRIORITIES_COMPARED + 1}) heads
            WHERE id IS NOT NULL ORDER BY abs(seq) LIMIT 1
        )
        UNION (
            SELECT id FROM job WHERE queue = own AND state = 'delayed'
            ORDER BY process_at_ms LIMIT 1
        )
        UNION (
            SELECT id FROM job WHERE queue = own AND state = 'waiting-children' ORDER BY seq LIMIT 1
        )
    ) found
"""


def suspect_pages(
    reads: Reads, jobs: Jobs, queues: Sequence[str], kind: SuspectKind
) -> Iterator[ScanPage]:
    """In one transaction, so no job is passed over as it moves from state to state."""
    with reads.instant():
        for keys, scanned, total in _KEYS[kind](reads, queues):
            if not keys:
                yield ScanPage((), scanned, total)
            for part in slices(keys, _PAGE):
                yield ScanPage(list(jobs.read(dict.fromkeys(part)).values()), scanned, total)


_Keys = Iterator[tuple[list[str], int, int]]
"""Each page's keys, with how many jobs have been looked at, and how many there are."""


def _failed(reads: Reads, queues: Sequence[str]) -> _Keys:
    sizes = places.sizes_of(reads, queues, ["failed"])
    walk = Walk(reads, sizes, {"failed": Filter()}, newest_first=["failed"])
    while walk.left:
        yield walk.in_turns(_PAGE if walk.passed else _FIRST_PAGE), walk.passed, sum(sizes.values())


def _pending(reads: Reads, queues: Sequence[str]) -> _Keys:
    sizes = places.sizes_of(reads, queues, ["active"])
    chosen = [key for (key,) in reads.rows(_REPRESENTATIVES, list(queues))]
    total = len(chosen) + sum(sizes.values())
    yield chosen, len(chosen), total
    walk = Walk(reads, sizes, {"active": Filter()})
    for keys in walk.in_order(_PAGE):
        yield keys, len(chosen) + walk.passed, total


def _broken(reads: Reads, queues: Sequence[str]) -> _Keys:
    sizes = places.sizes_of(reads, queues, _BROKEN)
    walk = Walk(reads, sizes, _BROKEN)
    while walk.left:
        yield walk.in_turns(_CHECKED_AT_ONCE), walk.passed, sum(sizes.values())


_KEYS = {"failed": _failed, "pending": _pending, "broken": _broken}
