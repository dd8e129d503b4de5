"""The script calls for each Job method, and what must still be true when they run."""

import time
from datetime import datetime

import msgpack

from bqflow_widget.actions import editing, retrying
from bqflow_widget.actions.js_json import stringify
from bqflow_widget.actions.removal import Detach, Remove, RemoveUnprocessedChildren
from bqflow_widget.brokers.bullmq.redis.conditional_write import (
    CLEAR_LOGS,
    Call,
    Condition,
    safe_to_enqueue,
)
from bqflow_widget.brokers.bullmq.redis.keys import SORTED_STATES, queue_key
from bqflow_widget.brokers.bullmq.redis.retried_children import Settled, nothing_unmet
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.brokers.bullmq.write_rules import (
    just_changed,
    log_line,
    retry_relinks,
    used_up_starts,
)
from bqflow_widget.flow.job import ABSENT, BLOCKED, FINISHED, Job
from bqflow_widget.flow.wording import named
from bqflow_widget.protocols.action import Action

_ENQUEUES = (retrying.Retry, retrying.Promote, editing.ChangePriority, RemoveUnprocessedChildren)
_UNLINKS = (Remove, Detach)
_RESUMED_PER_CALL = 7000


def conditions_for(
    action: Action, job: Job, parent: Job | None, version: int | None, settled: Settled
) -> list[Condition]:
    queue = queue_key(job)
    moves = action.moves_job or isinstance(action, _UNLINKS + _ENQUEUES)
    changed = just_changed(job)
    conditions = [Condition(("HGET", job.key, "timestamp"), _stored(job.created_at), changed)]
    if moves and job.state in SORTED_STATES:
        conditions.append(Condition(("ZSCORE", f"{queue}:{job.state}", job.id), True, changed))
    elif moves:
        conditions += [
            Condition(("HGET", job.key, "processedOn"), _stored(job.started_at), changed),
            Condition(("HGET", job.key, "finishedOn"), _stored(job.finished_at), changed),
        ]
    if isinstance(action, retrying.Retry):
        conditions += nothing_unmet(job, settled)
        # Someone else may have retried it since it was read, and it may have failed again.
        ended = ("HGET", job.key, "finishedOn")
        conditions.append(Condition(ended, _stored(job.finished_at), changed))
    if isinstance(action, _ENQUEUES):
        conditions.append(safe_to_enqueue(queue, job.queue, version))
    if parent and parent.state not in ABSENT:
        conditions += _on_parent(action, job, parent, version)
    return conditions


def _on_parent(action: Action, job: Job, parent: Job, version: int | None) -> list[Condition]:
    if isinstance(action, _UNLINKS) and not job.succeeded and parent.state not in FINISHED:
        return [safe_to_enqueue(queue_key(parent), parent.queue, version)]
    if (
        isinstance(action, retrying.Retry)
        and retry_relinks(job, parent)
        and not parent.pending_failure
    ):
        why = (
            f"A retry would make {named(parent)} fail: it no longer waits, and BullMQ would "
            f"count {named(job)} as pending again. Wait until the parent has finished."
        )
        safe = parent.state if parent.state in FINISHED else BLOCKED
        return [Condition(("ZSCORE", f"{queue_key(parent)}:{safe}", parent.id), True, why)]
    return []


def calls_for(action: Action, job: Job, caller: Caller) -> list[Call]:  # noqa: C901
    """Keys and arguments are in the order that each of BullMQ's scripts documents."""
    prefix = f"{queue_key(job)}:"
    places = {"job": job.key, "logs": f"{job.key}:logs", "prefix": prefix}

    def call(script: str, key_names: str, *arguments: object) -> list[Call]:
        keys = [places.get(name) or prefix + name for name in key_names.split()]
        texts = [value if isinstance(value, bytes) else str(value) for value in arguments]
        return [Call(script, keys, texts)]

    match action:
        case retrying.Retry():
            keys = "job events failed wait meta active marker prioritized pc"
            push = "RPUSH" if job.options.get("lifo") else "LPUSH"
            resets = 0, int(used_up_starts(job))
            return call("reprocessJob", keys, job.id, push, "failedReason", "failed", *resets)
        case retrying.Promote():
            keys = "delayed wait paused meta prioritized active pc events marker"
            return call("promote", keys, prefix, job.id)
        case Remove():
            return call("removeJob", "job repeat", job.id, 1, prefix, _packed(action.only))
        case Detach():
            return call("removeChildDependency", "prefix", job.key, job.parent)
        case RemoveUnprocessedChildren():
            return call(
                "removeUnprocessedChildren", "job meta", prefix, job.id, _packed(action.only)
            )
        case editing.ChangeDelay(delay=delay):
            now = time.time_ns() // 10**6
            return call("changeDelay", "delayed meta marker events", delay, now, job.id, job.key)
        case editing.ChangePriority(priority=priority, lifo=lifo):
            keys = "wait paused meta prioritized active pc marker"
            return call("changePriority", keys, priority, prefix, job.id, 1 if lifo else 0)
        case editing.UpdateProgress():
            return call("updateProgress", "job events meta", job.id, stringify(action.progress))
        case editing.Log():
            keep = job.options.get("keepLogs") or ""
            return call("addLog", "job logs", job.id, log_line(action), keep)
        case editing.ClearLogs():
            return call(CLEAR_LOGS, "logs", action.keep)
        case editing.RemoveDeduplicationKey():
            key = caller.one("HGET", job.key, "deid")
            return [Call("removeDeduplicationKey", [f"{prefix}de:{key}"], [job.id])] if key else []
        case editing.ResumeQueue():
            keys = "paused wait meta prioritized events delayed marker"
            # Each call moves so many jobs out of BullMQ 5's list. One more covers late arrivals.
            more: int = caller.one("LLEN", f"{prefix}paused") // _RESUMED_PER_CALL + 1
            return call("pause", keys, "resumed", 1) + call("pause", keys, "resumed", 0) * more
    raise NotImplementedError(action.name)


def _packed(keys: tuple[str, ...]) -> bytes:
    packed: bytes = msgpack.packb(keys)
    return packed


def _stored(moment: datetime | None) -> str | bool:
    return str(round(moment.timestamp() * 1000)) if moment else False
