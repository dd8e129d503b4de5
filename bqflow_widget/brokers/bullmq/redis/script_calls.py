"""The script calls for each Job method, and what must still be true when they run."""

import time
from collections.abc import Callable, Mapping
from datetime import datetime

from bqflow_widget.actions.js_json import stringify
from bqflow_widget.actions.writer import Command
from bqflow_widget.brokers.bullmq.redis.conditional_write import CLEAR_LOGS, Call, Condition
from bqflow_widget.brokers.bullmq.redis.keys import SORTED_STATES, queue_key
from bqflow_widget.brokers.bullmq.redis.pausing import safe_to_enqueue
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.flow.job import ABSENT, BLOCKED, FINISHED, Job
from bqflow_widget.flow.wording import named

_ENQUEUES = ("retry", "promote", "change_priority")
_UNLINKS = ("remove", "remove_child_dependency")
_MOVES = (*_ENQUEUES, *_UNLINKS, "change_delay", "remove_unprocessed_children")
_RESUMED_PER_CALL = 7000


def conditions_for(step: Command, parent: Job | None, version: int | None) -> list[Condition]:
    job, queue = step.job, queue_key(step.job)
    changed = (
        f"{named(job)} changed just before the write, so nothing was done. "
        "Look at it again, with job.refresh(), and then decide."
    )
    conditions = [Condition(("HGET", job.key, "timestamp"), _stored(job.created_at), changed)]
    if step.action in _MOVES and job.state in SORTED_STATES:
        conditions.append(Condition(("ZSCORE", f"{queue}:{job.state}", job.id), True, changed))
    elif step.action in _MOVES:
        conditions += [
            Condition(("HGET", job.key, "processedOn"), _stored(job.started_at), changed),
            Condition(("HGET", job.key, "finishedOn"), _stored(job.finished_at), changed),
        ]
    if step.action == "retry":
        conditions.append(
            Condition(
                ("EXISTS", f"{job.key}:dependencies", f"{job.key}:unsuccessful"),
                False,
                f"BullMQ still counts a child of {named(job)} as pending or failed, so it would "
                "run and then fail again. If that child is gone, remove this job and submit its "
                "work anew.",
            )
        )
    if step.action in (*_ENQUEUES, "remove_unprocessed_children"):
        conditions.append(safe_to_enqueue(queue, job.queue, version))
    if parent and parent.state not in ABSENT | FINISHED:
        conditions += _sparing(parent, step, version)
    return conditions


def needs_parent(step: Command) -> bool:
    return step.action in ("retry", *_UNLINKS)


def is_tolerated(child: Job, parent: Job) -> bool:
    return child.key in parent.children and child.key not in parent.depends_on


def _sparing(parent: Job, step: Command, version: int | None) -> list[Condition]:
    if step.action in _UNLINKS and not step.job.succeeded:
        return [safe_to_enqueue(queue_key(parent), parent.queue, version)]
    if step.action == "retry" and is_tolerated(step.job, parent) and not parent.pending_failure:
        why = (
            f"That would make {named(parent)} fail: it no longer waits, and BullMQ would count "
            f"{named(step.job)} as pending again. Wait until the parent has finished."
        )
        return [Condition(("ZSCORE", f"{queue_key(parent)}:{BLOCKED}", parent.id), True, why)]
    return []


def calls_for(step: Command, caller: Caller) -> list[Call]:
    job, queue = step.job, queue_key(step.job)
    if step.action == "remove_deduplication_key":
        key = caller.one("HGET", job.key, "deid")
        return [Call("removeDeduplicationKey", [f"{queue}:de:{key}"], [job.id])] if key else []
    if step.action == "resume_queue":
        parts = ("paused", "wait", "meta", "prioritized", "events", "delayed", "marker")
        keys = [f"{queue}:{part}" for part in parts]
        # Each call moves so many jobs out of BullMQ 5's list. One more covers late arrivals.
        more = caller.one("LLEN", keys[0]) // _RESUMED_PER_CALL + 1
        return [Call("pause", keys, ["resumed", announce]) for announce in "1" + "0" * more]
    script, key_names, arguments = _SCRIPTS[step.action]
    places = {"job": job.key, "logs": f"{job.key}:logs", "prefix": f"{queue}:"}
    keys = [places.get(name) or f"{queue}:{name}" for name in key_names.split()]
    return [Call(script, keys, [str(value) for value in arguments(job, f"{queue}:", step)])]


def log_line(step: Command) -> str:
    """BullMQ's log lines have no level."""
    level, message = step.arguments["level"], step.arguments["message"]
    return f"{message}" if level == "info" else f"[{level}] {message}"


def _stored(moment: datetime | None) -> str | bool:
    return str(round(moment.timestamp() * 1000)) if moment else False


_Arguments = Callable[[Job, str, Command], list[object]]
_SCRIPTS: Mapping[str, tuple[str, str, _Arguments]] = {
    "retry": (
        "reprocessJob",
        "job events failed wait meta active marker prioritized pc",
        lambda job, prefix, step: [
            *(job.id, "RPUSH" if job.options.get("lifo") else "LPUSH"),
            *("failedReason", "failed", 0, 0),
        ],
    ),
    "promote": (
        "promote",
        "delayed wait paused meta prioritized active pc events marker",
        lambda job, prefix, step: [prefix, job.id],
    ),
    "change_delay": (
        "changeDelay",
        "delayed meta marker events",
        lambda job, prefix, step: [
            step.arguments["delay"],
            time.time_ns() // 10**6,
            job.id,
            job.key,
        ],
    ),
    "change_priority": (
        "changePriority",
        "wait paused meta prioritized active pc marker",
        lambda job, prefix, step: [
            *(step.arguments["priority"], prefix, job.id),
            1 if step.arguments["lifo"] else 0,
        ],
    ),
    "remove": ("removeJob", "job repeat", lambda job, prefix, step: [job.id, 1, prefix]),
    "remove_child_dependency": (
        "removeChildDependency",
        "prefix",
        lambda job, prefix, step: [job.key, job.parent],
    ),
    "remove_unprocessed_children": (
        "removeUnprocessedChildren",
        "job meta",
        lambda job, prefix, step: [prefix, job.id],
    ),
    "update_data": (
        "updateData",
        "job",
        lambda job, prefix, step: [stringify(step.arguments["data"])],
    ),
    "update_progress": (
        "updateProgress",
        "job events meta",
        lambda job, prefix, step: [job.id, stringify(step.arguments["progress"])],
    ),
    "log": (
        "addLog",
        "job logs",
        lambda job, prefix, step: [job.id, log_line(step), job.options.get("keepLogs") or ""],
    ),
    "clear_logs": (CLEAR_LOGS, "logs", lambda job, prefix, step: [step.arguments["keep"]]),
}
