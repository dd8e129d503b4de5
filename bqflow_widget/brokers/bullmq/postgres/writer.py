"""The Job methods on BullMQ's PostgreSQL storage."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import islice

from msgspec.structs import replace

from bqflow_widget.actions.editing import RemoveDeduplicationKey, UpdateData
from bqflow_widget.actions.removal import Detach, Remove
from bqflow_widget.actions.retrying import Retry
from bqflow_widget.brokers.bullmq.postgres import job_writes
from bqflow_widget.brokers.bullmq.postgres.backend import PostgresBackend
from bqflow_widget.brokers.bullmq.postgres.conditional_write import Condition, official, run_if
from bqflow_widget.brokers.bullmq.postgres.connection import Statement
from bqflow_widget.brokers.bullmq.postgres.database import Reads
from bqflow_widget.brokers.bullmq.postgres.queries import THE_JOB, PostgresQueries
from bqflow_widget.brokers.bullmq.rows import parse_result
from bqflow_widget.brokers.bullmq.stored_data import data_to_send
from bqflow_widget.brokers.bullmq.write_rules import (
    WRITE_RULES,
    check,
    just_changed,
    raise_if_declined,
    refine,
    warn_of_twin,
)
from bqflow_widget.errors import ActionRefused, BrokerUnavailable
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import count, named
from bqflow_widget.protocols.action import ActionPlan, JobAction, NeverOffered
from bqflow_widget.protocols.plan_context import PlanContext
from bqflow_widget.protocols.task import Task
from bqflow_widget.protocols.writing import Writer, WriteSession

MOST_REMOVED = 20_000

_PAUSE = NeverOffered(
    "pause", "It stops every flow on the queue. Pause it with the client that your workers use."
)
_RETRY_ERASES = (
    "On PostgreSQL, a retry erases the job's error, all its stack traces and the times of its last "
    "run. To keep them, save a snapshot first."
)
_TWIN = """
    SELECT job_id FROM dedup WHERE queue = $1 AND dedup_id = $3 AND job_id <> $2
        AND coalesce(expire_at_ms > extract(epoch FROM now()) * 1000, true)
"""
_SAME_DATA = f"SELECT encode(sha256(convert_to(data::text, 'UTF8')), 'hex') = $3 {THE_JOB}"


class PostgresWriter(Writer):
    """Is its own session: each write is one transaction, which tests its own conditions."""

    write_rules = WRITE_RULES._replace(
        retry_relinks=lambda child, parent: False,
        retry_erases=_RETRY_ERASES,
        never_offered=(_PAUSE,),
    )
    obstacle = None
    check = staticmethod(check)

    def __init__(self, backend: PostgresBackend) -> None:
        self._backend = backend

    def refine(self, plan: ActionPlan, context: PlanContext) -> None:
        queries = self._queries()
        refine(plan, context, queries)
        if len(plan.removes) > MOST_REMOVED:
            raise ActionRefused(
                f"Removing {count(len(plan.removes), 'job')} at once would hold their locks for "
                f"too long: the limit is {MOST_REMOVED:,}. Start further down the flow."
            )
        job = plan.job
        if isinstance(plan.action, Remove) and queries.column("scheduler_id", job):
            raise ActionRefused(
                f"{named(job)} is a run of a job scheduler. On PostgreSQL, BullMQ removes those "
                "only by cleaning their queue."
            )
        plan.warnings += [
            f"{named(parent)} first waits out its own delay."
            for parent in plan.releases
            if parent.options.get("delay")
        ]

    def refusals(self, plans: Sequence[ActionPlan], task: Task) -> list[ActionRefused | None]:
        """The write tests these itself. Plain reads let a preview tell of them too."""
        groups = [job_writes.conditions_for(plan.action, plan.job) for plan in plans]
        conditions = [condition for group in groups for condition in group]
        keyed = [
            (plan, Statement(_TWIN, [plan.job.queue, plan.job.id, str(option.get("id"))]))
            for plan in plans
            if isinstance(plan.action, Retry)
            if isinstance(option := plan.job.options.get("deduplication"), dict)
        ]
        tests = [Statement(f"SELECT ({each.sql})", each.values) for each in conditions]
        answers = Reads(self._backend.database, task).ask([*tests, *(ask for _, ask in keyed)])
        for (plan, _), holders in zip(keyed, answers[len(tests) :], strict=True):
            for (holder,) in holders:
                warn_of_twin(plan, holder)
        reasons = (
            None if rows[0][0] else ActionRefused(condition.otherwise)
            for condition, rows in zip(conditions, answers, strict=False)
        )
        return [next(filter(None, list(islice(reasons, len(group)))), None) for group in groups]

    def session(self) -> AbstractContextManager[WriteSession]:
        return nullcontext(self)

    def read(self, job: Job) -> Job:
        reader = self._backend.reader(Task(), payloads=job.has_payloads)
        return reader.read({job.key: None})[job.key]

    def send(self, command: JobAction) -> bool:
        action, job = command
        conditions = job_writes.conditions_for(action, job)
        conditions += job_writes.last_conditions_for(action, job)
        try:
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
        except BrokerUnavailable as error:
            raise ActionRefused(f"Nothing was changed. {error}") from error
        locks = job_writes.locks_for(action, job)
        rows, *_ = run_if(self._backend.database, locks, conditions, calls)
        if rows and (action.moves_job or isinstance(action, Detach)):
            raise_if_declined(action, rows[0][0])
        return bool(rows) or not isinstance(action, RemoveDeduplicationKey)

    def _data_update(self, action: UpdateData, job: Job) -> tuple[Statement, Condition]:
        stored = self._queries().column("data::text", job) or ""
        now = replace(job, data=parse_result(stored).get("result", {}))
        if action.conflict(job, now):
            raise ActionRefused(just_changed(job))
        call = official("update_data", job.queue, job.id, data_to_send(action.data, stored))
        values = [job.queue, job.id, hashlib.sha256(stored.encode()).hexdigest()]
        return call, Condition(_SAME_DATA, values, just_changed(job))

    def _queries(self) -> PostgresQueries:
        return self._backend.reader(Task()).job_queries()
