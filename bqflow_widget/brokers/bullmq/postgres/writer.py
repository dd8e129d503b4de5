"""The Job methods on BullMQ's PostgreSQL storage."""

import hashlib
import time
from collections.abc import Sequence

from bqflow_widget.actions.editing import RemoveDeduplicationKey, UpdateData
from bqflow_widget.actions.removal import Detach, Remove
from bqflow_widget.brokers.bullmq.postgres import job_writes
from bqflow_widget.brokers.bullmq.postgres.backend import PostgresBackend
from bqflow_widget.brokers.bullmq.postgres.conditional_write import Condition, official, run_if
from bqflow_widget.brokers.bullmq.postgres.connection import Statement
from bqflow_widget.brokers.bullmq.postgres.database import Reads
from bqflow_widget.brokers.bullmq.postgres.queries import THE_JOB, PostgresQueries
from bqflow_widget.brokers.bullmq.postgres.write_rules import POSTGRES_WRITE_RULES
from bqflow_widget.brokers.bullmq.write_rules import (
    just_changed,
    raise_if_declined,
    refine,
)
from bqflow_widget.brokers.bullmq.writing import (
    AtomicWriter,
    before_the_write,
    deduplicated_retries,
    first_refusals,
    updated_data,
    warn_of_duplicate,
)
from bqflow_widget.errors import ActionRefused
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import count, named
from bqflow_widget.protocols.action import ActionPlan, JobAction
from bqflow_widget.protocols.plan_context import PlanContext
from bqflow_widget.protocols.task import Task

MOST_REMOVED = 20_000

_KEY_HOLDER = """
    SELECT job_id FROM dedup WHERE queue = $1 AND dedup_id = $3 AND job_id <> $2
        AND coalesce(expire_at_ms > extract(epoch FROM now()) * 1000, true)
"""
_SAME_DATA = f"SELECT encode(sha256(convert_to(data::text, 'UTF8')), 'hex') = $3 {THE_JOB}"


class PostgresWriter(AtomicWriter):
    """Each write is one transaction."""

    write_rules = POSTGRES_WRITE_RULES

    def __init__(self, backend: PostgresBackend) -> None:
        self._backend = backend

    def refine(self, plan: ActionPlan, context: PlanContext) -> None:
        queries = self._queries()
        refine(plan, context, queries)
        if len(plan.removes) > MOST_REMOVED:
            raise ActionRefused(
                f"Removing {count(len(plan.removes), 'job')} at once would lock their rows for "
                f"too long: the limit is {MOST_REMOVED:,}. Remove some of the children first."
            )
        job = plan.job
        if isinstance(plan.action, Remove) and queries.column("scheduler_id", job):
            raise ActionRefused(
                f"{named(job)} was added by a job scheduler. On PostgreSQL, BullMQ removes such "
                "a job only when its queue is cleaned."
            )
        plan.warnings += [
            f"{named(parent)} runs only after its own delay."
            for parent in plan.releases
            if parent.options.get("delay")
        ]

    def refusals(self, plans: Sequence[ActionPlan], task: Task) -> list[ActionRefused | None]:
        """Tests the write's conditions with plain reads, so that a preview can report them."""
        groups = [job_writes.conditions_for(plan.action, plan.job) for plan in plans]
        conditions = [condition for group in groups for condition in group]
        keyed = deduplicated_retries(plans)
        lookups = [Statement(_KEY_HOLDER, [p.job.queue, p.job.id, key]) for p, key in keyed]
        tests = [Statement(f"SELECT ({each.sql})", each.values) for each in conditions]
        answers = Reads(self._backend.database, task).ask([*tests, *lookups])
        for (plan, _), holders in zip(keyed, answers[len(tests) :], strict=True):
            for (holder,) in holders:
                warn_of_duplicate(plan, holder)
        reasons = (
            None if rows[0][0] else ActionRefused(condition.otherwise)
            for condition, rows in zip(conditions, answers, strict=False)
        )
        return first_refusals(groups, reasons)

    def read(self, job: Job) -> Job:
        reader = self._backend.reader(Task(), payloads=job.has_payloads)
        return reader.read({job.key: None})[job.key]

    def send(self, command: JobAction) -> bool:
        action, job = command
        conditions = job_writes.conditions_for(action, job)
        conditions += job_writes.last_conditions_for(action, job)
        with before_the_write():
            if isinstance(action, UpdateData):
                call, unchanged = self._data_update(action, job)
                calls, conditions = [call], [*conditions, unchanged]
            elif isinstance(action, RemoveDeduplicationKey):
                if not (key := self._queries().column("dedup_id", job)):
                    return False
                now = time.time_ns() // 10**6
                calls = [official("remove_deduplication_key", job.queue, key, job.id, now)]
            else:
                calls = job_writes.calls_for(action, job)
        locks = job_writes.locks_for(action, job)
        rows, *_ = run_if(self._backend.database, locks, conditions, calls)
        if rows and (action.moves_job or isinstance(action, Detach)):
            raise_if_declined(action, rows[0][0])
        return bool(rows) or not isinstance(action, RemoveDeduplicationKey)

    def _data_update(self, action: UpdateData, job: Job) -> tuple[Statement, Condition]:
        stored = self._queries().column("data::text", job) or ""
        call = official("update_data", job.queue, job.id, updated_data(action, job, stored))
        values = [job.queue, job.id, hashlib.sha256(stored.encode()).hexdigest()]
        return call, Condition(_SAME_DATA, values, just_changed(job))

    def _queries(self) -> PostgresQueries:
        return self._backend.reader(Task()).job_queries()
