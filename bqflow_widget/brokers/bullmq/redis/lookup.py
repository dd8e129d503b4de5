"""From what a user typed to one job's key, or to an error that says where else to look."""

import re
from collections.abc import Sequence

from bqflow_widget.brokers.bullmq.absent_ids import AbsentIds
from bqflow_widget.brokers.bullmq.lookup import (
    ambiguous,
    check_name,
    explained,
    likely_removed,
    quoted,
    some,
)
from bqflow_widget.brokers.bullmq.redis.connection import Refusal
from bqflow_widget.brokers.bullmq.redis.discovery import Queues, find_queues
from bqflow_widget.brokers.bullmq.redis.keys import JOB_PARTS, QUEUE_PARTS, KeyNames
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.errors import AuthError, InvalidInput, JobNotFound
from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.flow.wording import listed, one_line

_SCHEDULER = ":repeat:"


class Lookup:
    def __init__(self, caller: Caller, names: KeyNames, absent: AbsentIds) -> None:
        self._caller = caller
        self._names = names
        self._absent = absent
        self._denied: Refusal | None = None

    def key_of(self, job_id: str, queue: str | None) -> str:
        """`job_id` may be a whole key, `queue:id`, or an id with or without its `queue`."""
        check_name("job id", job_id)
        as_key = [job_id, f"{self._names.prefix}:{job_id}"] if ":" in job_id else []
        guesses = as_key
        if queue:
            check_name("queue name", queue)
            queue_keys = self._names.queue_keys(queue)
            guesses = [f"{key}:{job_id}" for key in queue_keys]
            starts = tuple(f"{key}:" for key in queue_keys)
            guesses += [key for key in as_key if key.startswith(starts)]
        if found := self._jobs_among(guesses):
            return found[0]
        self._refuse_other_keys(guesses)
        queues = find_queues(self._caller)
        holders = self._jobs_among([f"{key}:{job_id}" for key in queues.keys])
        ours = [key for key in holders if key.startswith(f"{self._names.prefix}:")]
        if queue or not ours:
            raise self._not_found(job_id, queue, queues, holders)
        if len(ours) > 1:
            raise ambiguous(job_id, ours)
        if queues.gap and job_id.isdecimal():  # Every queue numbers its jobs from 1.
            raise InvalidInput(
                f"{queues.gap} Other queues may have this id too. "
                f"If you mean {one_line(ours[0])}, give that key."
            )
        return ours[0]

    def _jobs_among(self, keys: Sequence[str]) -> list[str]:
        replies = self._caller.ask_each([("HMGET", key, "name", "timestamp") for key in keys])
        for reply in replies:
            if isinstance(reply, Refusal) and reply.code != "WRONGTYPE":
                self._denied = reply
        pairs = zip(keys, replies, strict=True)
        found = {key: reply for key, reply in pairs if isinstance(reply, list) and any(reply)}
        # A scheduler's hash has a name too.
        return [key for key, (_, created) in found.items() if created or _SCHEDULER not in key]

    def _refuse_other_keys(self, keys: Sequence[str]) -> None:
        kinds = self._caller.ask_each([("TYPE", key) for key in keys])
        for key, kind in zip(keys, kinds, strict=True):
            if isinstance(kind, Refusal) or kind == "none" or (kind == "hash" and self._denied):
                continue
            if kind == "hash" and _SCHEDULER in key:
                continue
            owner, _, part = key.rpartition(":")
            if part in JOB_PARTS and self._jobs_among([owner]):
                advice = f"It belongs to the job {one_line(owner)}: give that key."
            elif part in QUEUE_PARTS:
                advice = f"It belongs to the queue {one_line(owner)}; flows() lists its flows."
            else:
                advice = "A job is a hash with a name and a timestamp, at prefix:queue:id."
            raise InvalidInput(f"The key {quoted(key)} holds a {kind} that is not a job. {advice}")

    def _not_found(
        self, job_id: str, queue: str | None, queues: Queues, holders: Sequence[str]
    ) -> Exception:
        place = f"the queue {quoted(queue)} of " if queue else ""
        head = (
            f"No job {quoted(job_id)} is in {place}{self._caller.server.address} "
            f"under the prefix {quoted(self._names.prefix)}."
        )
        ours = queues.under(prefix := self._names.prefix)
        searched = self._names.queue_keys(queue) if queue else ours
        # A job that this user may not read is not gone, whatever its events say.
        if reason := "" if self._denied else self._absent.explain(job_id, searched, prefix):
            return explained(head, reason, self._elsewhere(job_id, holders) if holders else "")
        if holders:
            return JobNotFound(f"{head} " + self._elsewhere(job_id, holders))
        if self._denied:
            return AuthError(
                f"The job {quoted(job_id)} is not among the keys that this user may read. "
                f"Redis said: {one_line(str(self._denied))}."
            )
        namesakes = [key for key in queues.keys if queue and key.endswith(f":{queue}")]
        if queue and namesakes and not set(namesakes) & set(self._names.queue_keys(queue)):
            advice = _other_prefix("That queue is", [k[: -len(queue) - 1] for k in namesakes])
        elif not ours and not queues.gap:
            advice = no_queues_note(self._caller, queues).message
        elif queue and not namesakes and not queues.gap:
            names = [self._names.queue_name(key) for key in ours]
            advice = f"There is no such queue. The queues are {some(names, 10)}."
        else:
            advice = likely_removed(None if queue else len(ours))
        if queues.gap and not queue:
            advice = f"{queues.gap} Give the queue too, or the whole key."
        return JobNotFound(f"{head} " + advice)

    def _elsewhere(self, job_id: str, holders: Sequence[str]) -> str:
        if ours := [key for key in holders if key.startswith(f"{self._names.prefix}:")]:
            return f"Another queue has that id: {some(ours)}."
        prefixes = [key[: -len(job_id) - 1].rpartition(":")[0] for key in holders]
        return _other_prefix(f"It is at {some(holders)},", prefixes)


def no_queues_note(caller: Caller, queues: Queues) -> Finding:
    """Where to look when the prefix has no queue. A warning if the jobs may be elsewhere."""
    if queues.keys:
        prefixes = sorted(key.rpartition(":")[0] for key in queues.keys)
        advice = _other_prefix("That prefix has no queues; there are some", prefixes)
        return ReadGap.NO_QUEUES.note(advice)
    keyspace = caller.keyless("INFO", "keyspace")
    used = re.findall(r"^db(\d+):", keyspace, re.MULTILINE) if isinstance(keyspace, str) else []
    own = str(caller.server.address.db)
    advice = f"Database {own} has no BullMQ queues."
    if others := [number for number in used if number != own]:
        advice += f" There are keys in database {listed(others, 8)}: end the URL with /{others[0]}."
    else:
        advice += " Check the host, the port, and the database number that ends the URL."
    return ReadGap.NO_QUEUES.note(advice, severity="warning" if others else "info")


def _other_prefix(start: str, prefixes: Sequence[str]) -> str:
    shown = [quoted(prefix) for prefix in dict.fromkeys(prefixes)]
    return f"{start} under the prefix {listed(shown, 5)}: " + advise(
        "connect with {prefix}.", prefix=shown[0]
    )
