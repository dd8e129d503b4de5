"""A queue's schedulers are the sorted set `repeat`, scored by when each one's next job is due."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from hashlib import md5
from itertools import islice
from typing import Any

from bqflow_widget.brokers.bullmq.queue_state import EVENTS, stored_time
from bqflow_widget.brokers.bullmq.redis.connection import Command, Refusal, first_refusal
from bqflow_widget.brokers.bullmq.redis.keys import KeyNames
from bqflow_widget.brokers.bullmq.redis.known_queues import KnownQueues
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.brokers.bullmq.rows import SCORES_PER_MILLISECOND
from bqflow_widget.brokers.bullmq.schedulers import (
    FIELDS,
    MOST_SCHEDULERS,
    Ending,
    StoredScheduler,
    ids_meant_by,
)
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.job import State
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.flow.wording import one_line

_PAGE = 2000
_LATEST_JOBS = 500
_JOBS_AFTER_A_RUN = 100
_MOST_RUNS_SOUGHT = 200
_SHORT_RUN_MS = 5000
_ENDS: tuple[State, ...] = ("completed", "failed")


class RedisSchedulers:
    def __init__(self, caller: Caller, names: KeyNames, known: KnownQueues) -> None:
        self._caller, self._names, self._known = caller, names, known

    def schedulers(
        self, queues: Sequence[str], only: str | None
    ) -> tuple[list[StoredScheduler], list[Finding]]:
        keys = {key: self._names.queue_name(key) for key in self._known.keys_of(queues)}
        refused: list[Refusal] = []
        scores = self._named(keys, only, refused) if only else self._all(list(keys), refused)
        due = dict(islice(scores.items(), MOST_SCHEDULERS + 1))
        hashes = self._caller.ask_each([("HMGET", f"{q}:repeat:{n}", *FIELDS) for q, n in due])
        found = []
        for (queue, name), row in zip(due, hashes, strict=True):
            if isinstance(row, Refusal):
                refused.append(row)
            else:
                found.append(_stored(keys[queue], queue, name, due[queue, name], row))
        notes = [
            ReadGap.UNREADABLE.note(f"Some schedulers could not be read: {one_line(str(each))}.")
            for each in refused[:1]
        ]
        return self._with_legacy_jobs(found), notes

    def due_times(self, schedulers: Sequence[StoredScheduler]) -> list[int | None]:
        asked = [("ZSCORE", f"{each.queue_key}:repeat", each.id) for each in schedulers]
        replies = self._caller.ask_each(asked)
        return [None if r is None or isinstance(r, Refusal) else _whole(r) for r in replies]

    def endings(
        self, schedulers: Sequence[StoredScheduler], last_taken: Mapping[str, datetime]
    ) -> Iterator[Ending]:
        """Among each queue's latest, and among those that ended soon after a run was taken."""
        batches = {(each.queue_key, 0): _latest(each.queue_key) for each in schedulers}
        for each in schedulers[:_MOST_RUNS_SOUGHT]:
            taken = last_taken.get(each.job_stem)
            since = round(taken.timestamp() * 1000) if taken else each.due
            batches[each.queue_key, since] = _soon_after(each.queue_key, since)
        for (queue, _), replies in self._caller.ask_grouped(batches).items():
            *sets, events = (reply if isinstance(reply, list) else [] for reply in replies)
            for state, flat in zip(_ENDS, sets, strict=True):
                for job_id, score in zip(flat[::2], flat[1::2], strict=True):
                    if job_id.startswith("repeat:") and (at := stored_time(_whole(score))):
                        yield Ending(at, f"{queue}:{job_id}", state)
            yield from _ended_in(queue, events)

    def _named(
        self, queues: Mapping[str, str], text: str, refused: list[Refusal]
    ) -> dict[tuple[str, str], int]:
        asked = [(q, n) for q, name in queues.items() for n in ids_meant_by(text, name, q)]
        scores = self._caller.ask_each([("ZSCORE", f"{q}:repeat", n) for q, n in asked])
        refused += [score for score in scores if isinstance(score, Refusal)]
        pairs = zip(asked, scores, strict=True)
        return {place: _whole(score) for place, score in pairs if isinstance(score, str)}

    def _all(self, queues: list[str], refused: list[Refusal]) -> dict[tuple[str, str], int]:
        """Pages are by rank. A run moves its scheduler towards the end, so they overlap."""
        due: dict[tuple[str, str], int] = {}
        start = 0
        while queues and len(due) <= MOST_SCHEDULERS:
            last = start + _PAGE - 1
            asked = [("ZRANGE", f"{queue}:repeat", start, last, "WITHSCORES") for queue in queues]
            pages = dict(zip(queues, self._caller.ask_each(asked), strict=True))
            queues, start = [], start + _PAGE - _PAGE // 10
            for queue, flat in pages.items():
                if isinstance(flat, Refusal):
                    refused.append(flat)
                    continue
                pairs = zip(flat[::2], flat[1::2], strict=True)
                due.update(((queue, name), _whole(score)) for name, score in pairs)
                queues += [queue] * (len(flat) == 2 * _PAGE)
        return due

    def _with_legacy_jobs(self, found: list[StoredScheduler]) -> list[StoredScheduler]:
        """With the option `key`, or another hash than MD5, a job's id cannot be guessed."""
        legacy = {n: each for n, each in enumerate(found) if each.is_legacy}
        exists = self._caller.ask_each([("EXISTS", each.job_key) for each in legacy.values()])
        lacking = {
            n: each for (n, each), has in zip(legacy.items(), exists, strict=True) if not has
        }
        places = self._caller.ask_grouped({n: _where_due(each) for n, each in lacking.items()})
        candidates = [
            (n, f"{each.queue_key}:{job_id}")
            for n, each in lacking.items()
            if not first_refusal(places[n])
            for ids in places[n]
            for job_id in ids
            if job_id.startswith("repeat:") and job_id.endswith(f":{each.due}")
        ]
        owners = self._caller.ask_each([("HGET", key, "rjk") for _, key in candidates])
        for (n, key), owner in zip(candidates, owners, strict=True):
            if owner == found[n].id:
                found[n] = found[n]._replace(job_stem=key.rpartition(":")[0])
        return found


def _stored(name: str, queue: str, key: str, due: int, row: Sequence[Any]) -> StoredScheduler:
    fields: dict[str, str | None] = dict(zip(FIELDS, row, strict=True))
    parts = key.split(":", 4)
    if any(row) or len(parts) < 5:
        return StoredScheduler(name, queue, key, due, fields, f"{queue}:repeat:{key}")
    # Before BullMQ 5.10, a repeatable job had no hash, and its options made up its key.
    job_name, job_id, end, zone, schedule = parts
    fields |= {"name": job_name, "endDate": end, "tz": zone or None}
    fields["every" if schedule.isdecimal() else "pattern"] = schedule
    stem = f"{queue}:repeat:{_md5(job_name + job_id + _md5(key))}"
    return StoredScheduler(name, queue, key, due, fields, stem, is_legacy=True)


def _md5(text: str) -> str:
    return md5(text.encode(errors="replace"), usedforsecurity=False).hexdigest()


def _whole(score: str) -> int:
    return int(max(0, min(float(score), 1e14)))


def _where_due(scheduler: StoredScheduler) -> list[Command]:
    queue, score = scheduler.queue_key, scheduler.due * SCORES_PER_MILLISECOND
    return [
        ("ZRANGEBYSCORE", f"{queue}:delayed", score, "+inf", "LIMIT", 0, _LATEST_JOBS),
        *(("LRANGE", f"{queue}:{part}", -_PAGE, -1) for part in ("wait", "paused", "active")),
        ("ZRANGE", f"{queue}:prioritized", 0, _PAGE),
        *(("ZREVRANGE", f"{queue}:{state}", 0, _LATEST_JOBS) for state in _ENDS),
    ]


def _latest(queue: str) -> list[Command]:
    return [
        *(("ZREVRANGE", f"{queue}:{state}", 0, _LATEST_JOBS, "WITHSCORES") for state in _ENDS),
        ("XREVRANGE", f"{queue}:events", "+", "-", "COUNT", EVENTS),
    ]


def _soon_after(queue: str, since: int) -> list[Command]:
    first = ("WITHSCORES", "LIMIT", 0, _JOBS_AFTER_A_RUN)
    return [
        *(("ZRANGEBYSCORE", f"{queue}:{state}", since, "+inf", *first) for state in _ENDS),
        ("XREVRANGE", f"{queue}:events", since + _SHORT_RUN_MS, since, "COUNT", EVENTS),
    ]


def _ended_in(queue: str, entries: Sequence[Any]) -> Iterator[Ending]:
    for entry_id, flat in entries:
        event = dict(zip(flat[::2], flat[1::2], strict=False))
        is_end = event.get("event") in _ENDS and event.get("jobId", "").startswith("repeat:")
        if is_end and (at := stored_time(entry_id.partition("-")[0])):
            yield Ending(at, f"{queue}:{event['jobId']}", event["event"], event.get("failedReason"))
