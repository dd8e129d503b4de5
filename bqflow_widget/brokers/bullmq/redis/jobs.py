"""Reads jobs by key: with the script where possible, and otherwise with a pipeline."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from importlib.resources import files
from typing import Any

import msgpack
from pydantic import ValidationError

from bqflow_widget.brokers.bullmq.redis.connection import Command, NodeConnection, Refusal
from bqflow_widget.brokers.bullmq.redis.keys import KeyNames
from bqflow_widget.brokers.bullmq.redis.pipeline_reads import (
    MAX_CHILDREN,
    MAX_PAYLOAD_BYTES,
    Outcome,
    PipelineRead,
    TooManyChildren,
)
from bqflow_widget.brokers.bullmq.redis.rows import (
    FIELDS,
    LIGHT_FIELDS,
    BadField,
    Row,
    job_from,
    parse_result,
)
from bqflow_widget.brokers.bullmq.redis.server import Caller, slices
from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.job import Job, missing_job, unavailable_job
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.flow.wording import count, one_line
from bqflow_widget.reading.prefetch import gc_paused

MAX_LOAD_BYTES = 2**30
SLICE = 250
"""Jobs in one run of the script, which then holds Redis for about two milliseconds."""
WINDOW = 20 * SLICE
"""Jobs in one round trip. It bounds what Redis must buffer for us."""

_SCRIPT = files(__package__).joinpath("read_jobs.lua").read_bytes()
_NARROW_LEVELS = 6
"""After this many small reads in a row, the flow is taken to be a chain, and read ahead."""


class Jobs:
    def __init__(self, caller: Caller, names: KeyNames, *, payloads: bool, finished: bool) -> None:
        self._caller = caller
        self._names = names
        self._payloads = payloads
        self._finished = finished
        self._fields = msgpack.packb(FIELDS if payloads else LIGHT_FIELDS)
        self._read_ahead: dict[str, Row] = {}
        self._returned: set[str] = set()
        self._narrow_levels = 0
        self._bytes = 0
        self._oversized: list[str] = []

    def read(self, wanted: Mapping[str, Job | None]) -> dict[str, Job]:
        queues = self._names.split(wanted)
        no_key = "it is linked to, but is not the key of a job"
        jobs = {
            key: unavailable_job(key, key, "malformed", no_key) for key in wanted if not queues[key]
        }

        @gc_paused()
        def take(rows: Mapping[str, Outcome], size: int = 0) -> None:
            self._spend(size)
            for key, row in rows.items():
                if key in wanted:
                    jobs[key] = self._job(key, queues[key], row)
                elif key not in self._returned and isinstance(row, list):
                    self._read_ahead[key] = row

        # The script takes the id to be what follows the last colon.
        plain = [key for key, queue in queues.items() if key.rfind(":") == len(queue)]
        if self._read_ahead:
            take({key: self._read_ahead.pop(key) for key in plain if key in self._read_ahead})
        unread = [key for key in plain if key not in jobs]
        prefetch = self._prefetch_arguments(unread, wanted)
        for group in self._caller.by_slot(unread):
            for window in slices(group, WINDOW):
                if self._caller.server.runs_scripts:
                    self._run_script(window, prefetch, take)
        pipeline = PipelineRead(
            self._caller, queues, payloads=self._payloads, finished=self._finished
        )
        for group in self._caller.by_slot(key for key in wanted if key not in jobs):
            for window in slices(group, WINDOW):
                take(pipeline.read(window, self._spend))
        self._returned.update(jobs)
        self._ask_parents(jobs, wanted)
        return {key: jobs[key] for key in wanted}

    def notes(self) -> list[Finding]:
        if not self._oversized:
            return []
        keys = tuple(dict.fromkeys(self._oversized))
        message = (
            f"Data and results over {MAX_PAYLOAD_BYTES >> 20} MiB were left out, "
            f"for {count(len(keys), 'job')}."
        )
        return [Finding(code="payload-limit", severity="info", message=message, keys=keys)]

    def _run_script(
        self, keys: Sequence[str], prefetch: Command, take: Callable[..., None]
    ) -> None:
        """Gives `take` each slice's rows and their size, while Redis works on the next slice.

        The keys share a slot. Jobs that are large, or that the script fails on, are left out.
        """
        commands: list[Command] = [
            ("EVAL_RO", _SCRIPT, len(part), *part, self._fields, int(self._finished), *prefetch)
            for part in slices(keys, SLICE)
        ]

        def run(connection: NodeConnection) -> None:
            connection.send(commands)
            for _ in commands:
                reply = connection.reply(as_bytes=True)
                if not isinstance(reply, Refusal):
                    take(msgpack.unpackb(reply, unicode_errors="replace") or {}, len(reply))
                elif reply.code != "WRONGTYPE":
                    self._caller.server.runs_scripts = False

        self._caller.run_for_key(keys[0], run)

    def _prefetch_arguments(self, keys: Sequence[str], wanted: Mapping[str, Job | None]) -> Command:
        """How many linked jobs the script is to read ahead, then the keys that it may skip."""
        if not keys:
            return (0,)
        self._narrow_levels = self._narrow_levels + 1 if len(keys) < SLICE // 4 else 0
        referrers = [referrer.key for key in keys if (referrer := wanted[key])]
        traversing = len(referrers) == len(keys) and self._returned.isdisjoint(keys)
        return (SLICE, *referrers) if traversing and self._narrow_levels > _NARROW_LEVELS else (0,)

    def _spend(self, size: int) -> None:
        self._bytes += size
        if self._bytes > MAX_LOAD_BYTES:
            raise InvalidInput(
                f"These jobs hold more than {MAX_LOAD_BYTES >> 20:,} MiB, which is the limit for "
                "one load. Load the flow with payloads=False, or with a lower max_jobs."
            )

    def _job(self, key: str, queue: str, row: Outcome) -> Job:
        job_id, name = key[len(queue) + 1 :], self._names.queue_name(queue)
        if isinstance(row, list) and any(row[:-3]):
            try:
                job = job_from(key, job_id, name, row)
            except ValueError as error:
                absent = unavailable_job(key, job_id, "malformed", _fault(error))
            else:
                if self._payloads and not job.has_payloads:
                    self._oversized.append(key)
                return job
        elif isinstance(row, TooManyChildren):
            reason = f"it has {row.number:,} children, and the limit is {MAX_CHILDREN:,}"
            absent = unavailable_job(key, job_id, "cap", reason)
        elif not isinstance(row, Refusal):
            absent = missing_job(key, job_id)
        elif row.code == "WRONGTYPE":
            reason = "its key, or one that belongs to it, holds the wrong type of value"
            absent = unavailable_job(key, job_id, "malformed", reason)
        else:
            absent = unavailable_job(key, job_id, "unreadable", f"Redis said: {one_line(str(row))}")
        return absent.model_copy(update={"queue": name})

    def _ask_parents(self, jobs: dict[str, Job], wanted: Mapping[str, Job | None]) -> None:
        """A parent keeps the result, or the tolerated error, of a child that was removed."""
        gone = defaultdict(list)
        for key, job in jobs.items():
            referrer = wanted[key]
            if referrer is None or job.parent == referrer.key or referrer.parent == key:
                continue
            # A job that does not name its parent may have the id of a child that was removed.
            if job.state != "unavailable":
                gone[referrer.key].append(key)
        groups = [(parent, part) for parent, keys in gone.items() for part in slices(keys, SLICE)]
        commands: list[Command] = [
            ("HMGET", f"{parent}:{collection}", *keys)
            for parent, keys in groups
            for collection in ("processed", "failed")
        ]
        replies = self._caller.ask_each(commands)
        for (parent, keys), results, errors in zip(
            groups, replies[::2], replies[1::2], strict=True
        ):
            if isinstance(results, list) and isinstance(errors, list):
                for key, result, error in zip(keys, results, errors, strict=True):
                    if remains := self._remains(parent, result, error):
                        job = jobs[key]
                        remains["queue"] = job.queue
                        jobs[key] = missing_job(key, job.id).model_copy(update=remains)

    def _remains(self, parent: str, result: str | None, error: str | None) -> dict[str, Any]:
        if result is not None:
            kept = parse_result(result) if self._payloads else {"has_payloads": False}
            reason = "it was removed after it completed"
            return {"parent": parent, "completed_before_removal": True, "reason": reason, **kept}
        if error is not None:
            reason = "it was removed after it failed, and its parent tolerates that failure"
            return {"parent": parent, "error": error, "reason": reason}
        return {}


def _fault(error: ValueError) -> str:
    if isinstance(error, ValidationError):
        return f"its {error.errors()[0]['loc'][0]} is out of range"
    said = one_line(str(error))
    return said if isinstance(error, BadField) else f"a number in its hash is not one ({said})"
