"""Adds flows with BullMQ's `add_flow`, in one transaction."""

from collections.abc import Callable, Sequence
from typing import Any

from bqflow_widget.brokers.bullmq.addition import Addition, id_taken
from bqflow_widget.brokers.bullmq.dialect import DIALECT
from bqflow_widget.brokers.bullmq.postgres.backend import PostgresBackend
from bqflow_widget.brokers.bullmq.postgres.conditional_write import Condition, official, run_if
from bqflow_widget.brokers.bullmq.postgres.connection import Statement
from bqflow_widget.brokers.bullmq.postgres.database import Reads
from bqflow_widget.brokers.bullmq.postgres.job_writes import LOCK_PARENT
from bqflow_widget.brokers.bullmq.postgres.keys import PRESENT
from bqflow_widget.brokers.bullmq.postgres.queries import STATUS, THE_JOB
from bqflow_widget.brokers.bullmq.postgres.replay_marks import marking, unclaimed
from bqflow_widget.creation.created import Created
from bqflow_widget.creation.plan import CreationPlan, NewJob
from bqflow_widget.creation.problems import quoted
from bqflow_widget.errors import ActionRefused
from bqflow_widget.protocols.writing import Sender

# A lock on the id, so that of two clients that add it, the second sees the first one's jobs.
_TAKE_TURNS = Statement("SELECT pg_advisory_xact_lock(hashtext('bqflow:add'))")
_MOST_ATTEMPTS = 2**31 - 1


class PostgresCreator:
    dialect = DIALECT

    def __init__(self, backend: PostgresBackend) -> None:
        self._backend = backend

    def root_key(self, plan: CreationPlan) -> str:
        return _Addition(self._backend, plan).root_key

    def create(self, plan: CreationPlan, write: Sender) -> Created:
        return _Addition(self._backend, plan).send(write)


class _Addition(Addition):
    def __init__(self, backend: PostgresBackend, plan: CreationPlan) -> None:
        super().__init__(backend, plan)
        self._database = backend.database

    def _qualified(self, queue: str) -> str:
        return queue

    def _prepare(self) -> Callable[[], Sequence[Any]]:
        calls = [official("add_flow", [self._entry(job) for job in self._jobs])]
        named = {self._key(job): job for job in self._jobs if "jobId" in job.opts}
        ids = [job.queue for job in named.values()], [job.id for job in named.values()]
        for (key,) in Reads(self._database).rows(PRESENT, *ids):
            raise ActionRefused(id_taken(named[key]))
        why = "One of the ids was taken just before the write, so nothing was added."
        locks = [_TAKE_TURNS] if named or self._plan.mark else []
        conditions = [Condition(f"NOT EXISTS ({PRESENT})", ids, why)]
        if mark := self._plan.mark:
            conditions.append(unclaimed(mark))
            calls.append(marking(mark))
        for job in self._tops:
            if ref := self._parent_ref(job):
                parent, key = [ref["queue"], ref["id"]], f"{ref['queue']}:{ref['id']}"
                locks.append(Statement(LOCK_PARENT, [key]))
                locks.append(Statement(f"SELECT {THE_JOB} FOR NO KEY UPDATE", parent))
                state, changed = self._parent_state(job, key)
                still = Condition(f"SELECT state::text = $3 {THE_JOB}", [*parent, state], changed)
                unlisted = f"({STATUS}) IS NULL", [job.queue, job.id, key], _still_listed(job, key)
                conditions += [still, Condition(*unlisted)]

        def write() -> list[str | int]:
            rows, *_ = run_if(self._database, locks, conditions, calls)
            return [int(result) if result in ("-5", "-7") else result for (result,) in rows]

        return write

    def _entry(self, job: NewJob) -> dict[str, Any]:
        options = {"attempts": 0, **job.opts}
        if ref := self._parent_ref(job):
            options["parent"] = ref
        return {
            "queue": job.queue,
            "id": job.id,
            "name": job.name,
            "data": self._data(job),
            "opts": options,
            "priority": options.get("priority", 0),
            "delay": options.get("delay", 0),
            "timestamp": options.get("timestamp", self._now),
            "attempts": min(options["attempts"], _MOST_ATTEMPTS),
            "parentQueue": ref and ref["queue"],
            "parentId": ref and ref["id"],
            "parentKey": self._parent_key(job),
            "dedupId": options.get("deduplication", {}).get("id"),
            "lifo": options.get("lifo", False),
            "addToWaitingChildren": job in self._has_children,
        }


def _still_listed(job: NewJob, parent: str) -> str:
    why = (
        f"{quoted(parent)} still lists a child with this id. BullMQ would count the child twice, "
        "and the parent would wait forever. Use a new id, or remove the parent and add the flow "
        "again"
    )
    return str(job.problem(why, "opts", "jobId"))
