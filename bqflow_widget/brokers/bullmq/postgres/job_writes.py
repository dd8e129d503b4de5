"""The statements for each Job method: what they lock, what must still be true, and what they do."""

import time
from datetime import datetime

from bqflow_widget.actions import editing, retrying
from bqflow_widget.actions.js_json import stringify
from bqflow_widget.actions.removal import Detach, Remove, RemoveUnprocessedChildren
from bqflow_widget.brokers.bullmq.postgres.conditional_write import Condition, official
from bqflow_widget.brokers.bullmq.postgres.connection import Statement
from bqflow_widget.brokers.bullmq.postgres.jobs import STATE
from bqflow_widget.brokers.bullmq.postgres.queries import STATUS, THE_JOB
from bqflow_widget.brokers.bullmq.write_rules import (
    just_changed,
    log_line,
    used_up_starts,
    would_fail_again,
)
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import named
from bqflow_widget.protocols.action import Action

_UNLINKS = (Remove, Detach, RemoveUnprocessedChildren)
_UNSTARTED = "child.state::text IN ('waiting', 'delayed', 'waiting-children')"
# A worker that finishes a child takes this lock before any row's, so we do too.
LOCK_PARENT = "SELECT pg_advisory_xact_lock(hashtext('bullmq:parent:' || $1))"
_SAME_JOB = f"SELECT added_at_ms = $3 {THE_JOB}"
_SAME_RUN = f"""
    SELECT ({STATE}, processed_at_ms, finished_at_ms, parent_queue || ':' || parent_id)
        IS NOT DISTINCT FROM ($3::text, $4::int8, $5::int8, $6::text)
    {THE_JOB}
"""
_NOTHING_UNMET = """
    NOT EXISTS (SELECT FROM job_dependency
        WHERE parent_queue = $1 AND parent_id = $2 AND status IN ('pending', 'failed'))
"""
_COUNTED_ONCE = f"""
    ({STATUS}) IN ('pending', 'failed') OR NOT EXISTS (
        SELECT FROM job child JOIN job parent
            ON (parent.queue, parent.id) = (child.parent_queue, child.parent_id)
        WHERE child.queue = $1 AND child.id = $2 AND parent.state::text = 'waiting-children'
    )
"""


def _below(action: Action, among: str = "true") -> str:
    """The jobs that a removal takes, as its preview lists them, each before its own children."""
    whole = isinstance(action, Remove)
    return f"""
        WITH RECURSIVE tree (queue, id, depth) AS (
            SELECT $1::text, $2::text, 0
            UNION ALL
            SELECT child.*, depth + 1 FROM tree, LATERAL (
                SELECT child.queue, child.id FROM job_dependency link JOIN job child
                    ON (child.queue, child.id) = (child_queue, child_id)
                WHERE (link.parent_queue, link.parent_id) = (tree.queue, tree.id)
                    AND child.parent_queue || ':' || child.parent_id = tree.queue || ':' || tree.id
                    AND (child.queue, child.id) <> ($1, $2) AND {"true" if whole else _UNSTARTED}
                OFFSET 0
            ) child
        )
        SELECT * FROM tree WHERE depth >= {0 if whole else 1} AND {among} ORDER BY depth
    """


def _rows_below(action: Action, locking: str = "") -> str:
    return f"""
        SELECT found.* FROM ({_below(action)}) own, LATERAL (
            SELECT state FROM job WHERE queue = own.queue AND id = own.id OFFSET 0 {locking}
        ) found
    """


def locks_for(action: Action, job: Job) -> list[Statement]:
    parent = job.key if isinstance(action, RemoveUnprocessedChildren) else job.parent
    counts = parent and isinstance(action, (*_UNLINKS, retrying.Retry))
    locks = [Statement(LOCK_PARENT, [parent])] if counts else []
    locks.append(Statement(f"SELECT {THE_JOB} FOR NO KEY UPDATE", [job.queue, job.id]))
    if isinstance(action, Remove | RemoveUnprocessedChildren):
        locks.append(Statement(_rows_below(action, "FOR UPDATE"), [job.queue, job.id]))
    return locks


def conditions_for(action: Action, job: Job) -> list[Condition]:
    """The conditions that a preview reports too."""
    own, changed = [job.queue, job.id], just_changed(job)
    conditions = [Condition(_SAME_JOB, [*own, _stored(job.created_at)], changed)]
    if action.moves_job or isinstance(action, (*_UNLINKS, editing.ChangePriority)):
        run = [job.state, _stored(job.started_at), _stored(job.finished_at), job.parent]
        conditions.append(Condition(_SAME_RUN, [*own, *run], changed))
    if isinstance(action, retrying.Retry):
        conditions.append(Condition(_NOTHING_UNMET, own, would_fail_again(job)))
        if job.parent:
            why = (
                f"The parent of {named(job)} would run before its other children are done: on "
                "PostgreSQL, BullMQ counts a tolerated failure a second time when the job "
                "completes. Try again after the parent has started."
            )
            conditions.append(Condition(_COUNTED_ONCE, [*own, job.parent], why))
    return conditions


def last_conditions_for(action: Action, job: Job) -> list[Condition]:
    """The conditions that planning has checked already, and that may have changed since."""
    own, changed = [job.queue, job.id], just_changed(job)
    if isinstance(action, Detach):
        return [Condition(f"({STATUS}) = 'pending'", [*own, job.parent], changed)]
    if isinstance(action, Remove):
        idle = f"NOT EXISTS (SELECT FROM ({_rows_below(action)}) own WHERE state = 'active')"
        why = f"A worker has just taken a descendant of {named(job)}, so nothing was removed."
        return [Condition(idle, own, why)]
    return []


def calls_for(action: Action, job: Job) -> list[Statement]:
    """Values are in the order that each of BullMQ's statements documents."""
    own, now = (job.queue, job.id), time.time_ns() // 10**6
    match action:
        case retrying.Retry():
            lifo = bool(job.options.get("lifo"))
            return [official("reprocess_job", *own, "failed", lifo, False, used_up_starts(job))]
        case retrying.Promote():
            return [official("promote", *own)]
        case Remove() | RemoveUnprocessedChildren():
            # One by one. With its children, `remove` takes jobs that the parent does not list, and
            # `remove_unprocessed_children` leaves the parent waiting for good.
            planned = "$3::jsonb ? (queue || ':' || id)"
            each = f"SELECT remove(queue, id, false) FROM ({_below(action, planned)} OFFSET 0) own"
            return [Statement(each, (*own, dict.fromkeys(action.only)))]
        case Detach():
            return [official("remove_child_dependency", *own, job.parent, now)]
        case editing.ChangeDelay(delay=delay):
            return [official("change_delay", *own, delay, now)]
        case editing.ChangePriority(priority=priority, lifo=lifo):
            return [official("change_priority", *own, priority, lifo)]
        case editing.UpdateProgress():
            return [official("update_progress", *own, stringify(action.progress))]
        case editing.Log():
            keep = job.options.get("keepLogs")
            trim = [official("clear_logs", *own, keep)] if keep and isinstance(keep, int) else []
            return [official("add_log", *own, log_line(action)), *trim]
        case editing.ClearLogs():
            return [official("clear_logs", *own, action.keep or None)]
        case editing.ResumeQueue():
            return [official("pause", job.queue, False)]
    raise NotImplementedError(action.name)


def _stored(moment: datetime | None) -> int | None:
    return round(moment.timestamp() * 1000) if moment else None
