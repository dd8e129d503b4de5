"""Finds children that name a parent which does not list them. Every search is bounded."""

from collections.abc import Collection, Mapping
from functools import cached_property

from bqflow_widget.brokers.bullmq.redis.connection import Command
from bqflow_widget.brokers.bullmq.redis.discovery import find_queues
from bqflow_widget.brokers.bullmq.redis.keys import KeyNames, queue_key
from bqflow_widget.brokers.bullmq.redis.member_scan import MemberKeys
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.flow.job import Job

_KEYS_SCANNED = 15_000
_SMALL_DATABASE = 1000
_FAILURES = 2000
_FEWEST_IN_A_QUEUE = 20
_SIBLING_CANDIDATES = 10_000


class UnlistedChildren:
    def __init__(self, caller: Caller, names: KeyNames) -> None:
        self._caller, self._names = caller, names
        self._searched_below: set[str] = set()
        self._searched_failures = False

    def let_go(self, jobs: Mapping[str, Job]) -> list[str]:
        """Failures under `removeDependencyOnFailure`, which leave no trace in the parent."""
        created = [job.created_at for job in jobs.values() if job.created_at]
        if self._searched_failures or not created:
            return []
        self._searched_failures = True
        since = int(min(created).timestamp() * 1000)
        likely = len(jobs) == 1 or any(
            "removeDependencyOnFailure" in job.policies for job in jobs.values()
        )
        queues = self._queues(jobs, search=likely or self._is_database_small())
        share = max(_FEWEST_IN_A_QUEUE, _FAILURES // len(queues))
        commands: list[Command] = [
            ("ZRANGEBYSCORE", f"{queue}:failed", since, "+inf", "LIMIT", 0, share)
            for queue in queues
        ]
        failed = [
            f"{queue}:{job_id}"
            for queue, ids in zip(queues, self._caller.ask_each(commands), strict=True)
            if isinstance(ids, list)
            for job_id in ids
        ]
        if not (others := [key for key in failed if key not in jobs]):
            return []
        return self._children_of({key for key, job in jobs.items() if job.created_at}, others)

    def siblings(self, jobs: Mapping[str, Job]) -> list[str]:
        """The other children of parents that are gone."""
        named = {job.parent for job in jobs.values() if job.parent}
        gone = {key for key in named if key in jobs and jobs[key].state == "missing"}
        if not (gone := gone - self._searched_below):
            return []
        self._searched_below |= gone
        # If another job has taken a parent's id, those that name it are that job's children.
        taken = self._caller.ask_each([("EXISTS", key) for key in sorted(gone)])
        if not (gone := {key for key, n in zip(sorted(gone), taken, strict=True) if n != 1}):
            return []
        queues = self._queues(jobs, search=True)
        rounds = MemberKeys(self._caller, queues, _SIBLING_CANDIDATES).rounds()
        return self._children_of(gone, [key for keys in rounds for key in keys if key not in jobs])

    def _queues(self, jobs: Mapping[str, Job], *, search: bool) -> list[str]:
        """The flow's own queues, and with `search` the others that a short one finds."""
        own = {job.queue: job for job in jobs.values()}
        return sorted({*map(queue_key, own.values()), *(self._known_queues if search else ())})

    def _is_database_small(self) -> bool:
        """Whether a search of all of it costs next to nothing."""
        size = self._caller.keyless("DBSIZE")
        return isinstance(size, int) and size <= _SMALL_DATABASE

    @cached_property
    def _known_queues(self) -> list[str]:
        return find_queues(self._caller, _KEYS_SCANNED).under(self._names.prefix)

    def _children_of(self, parents: Collection[str], keys: list[str]) -> list[str]:
        named = self._caller.ask_each([("HGET", key, "parentKey") for key in keys])
        return [
            k for k, up in zip(keys, named, strict=True) if isinstance(up, str) and up in parents
        ]
