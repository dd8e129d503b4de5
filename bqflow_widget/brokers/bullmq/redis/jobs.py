"""Reads jobs by key: with the script where possible, and otherwise with a pipeline."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.resources import files
from itertools import compress, filterfalse

import msgpack
from msgspec.structs import replace

from bqflow_widget.brokers.bullmq.decoding import (
    Decoder,
    maybe_removed,
    missing,
    overfull,
    unavailable,
)
from bqflow_widget.brokers.bullmq.redis.connection import Command, NodeConnection, Refusal
from bqflow_widget.brokers.bullmq.redis.keys import KeyNames
from bqflow_widget.brokers.bullmq.redis.pipeline_reads import (
    PipelineRead,
    RowOrError,
    TooManyChildren,
)
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.brokers.bullmq.rows import (
    FIELDS,
    LIGHT_FIELDS,
    POLICIES,
    Row,
)
from bqflow_widget.flow.grouping import slices
from bqflow_widget.flow.job import Job, unavailable_job
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.flow.wording import one_line
from bqflow_widget.reading.gc_tuning import gc_paused

SLICE = 250
"""Jobs in one run of the script, which then holds Redis for about two milliseconds."""
WINDOW = 20 * SLICE
"""Jobs in one round trip. It bounds what Redis must buffer for us."""

_SCRIPT = files(__package__).joinpath("read_jobs.lua").read_bytes()
_IGNORE = POLICIES["idof"]
_REMOVES_DEPENDENCY = '"rdof":true'
_SHORT_SLICE = 20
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
        self._decoder = Decoder(payloads=payloads)

    def read(self, wanted: Mapping[str, Job | None]) -> dict[str, Job]:
        queues = self._names.split(wanted)
        names = {queue: self._names.queue_name(queue) for queue in set(queues.values())}
        no_key = "it is linked to, but is not the key of a job"
        keyless = [key for key in wanted if not queues[key]] if "" in names else []
        jobs = {key: unavailable_job(key, key, "malformed", no_key) for key in keyless}

        unsuccessful: dict[str, list[str]] = {}

        @gc_paused()
        def take(rows: Iterable[tuple[str, RowOrError]], size: int = 0) -> None:
            self._decoder.spend(size)
            for key, row in rows:
                if (queue := queues.get(key)) is None:
                    if key not in self._returned and isinstance(row, list):
                        self._read_ahead[key] = row
                elif isinstance(row, list) and (row[0] or any(row[:-3])):
                    jobs[key] = self._decoder.job(key, key[len(queue) + 1 :], names[queue], row)
                    if row[-1] and row[-1][-1]:
                        unsuccessful[key] = row[-1][-1]
                else:
                    jobs[key] = _absent(key, key[len(queue) + 1 :], names[queue], row)

        self._fetch(wanted, queues, jobs, take)
        self._returned.update(jobs)
        self._ask_parents(jobs, wanted)
        self._add_ignored_policies(jobs)
        self._drop_released_children(jobs, unsuccessful)
        return {key: jobs[key] for key in wanted}

    def notes(self) -> list[Finding]:
        return self._decoder.notes()

    def _fetch(
        self,
        wanted: Mapping[str, Job | None],
        queues: Mapping[str, str],
        done: Mapping[str, Job],
        take: Callable[..., None],
    ) -> None:
        """Gives `take` a row for each key, from the cheapest source. `take` adds it to `done`."""
        # The script takes the id to be what follows the last colon.
        plain = [key for key, queue in queues.items() if key.rfind(":") == len(queue)]
        if self._read_ahead:
            take((key, self._read_ahead.pop(key)) for key in plain if key in self._read_ahead)
        unread = [key for key in plain if key not in done] if done else plain
        prefetch = self._prefetch_arguments(unread, wanted)
        for group in self._caller.by_slot(unread):
            for window in slices(group, WINDOW):
                if self._caller.server.runs_scripts:
                    self._run_script(window, prefetch, take)
        pipeline = PipelineRead(
            self._caller, queues, payloads=self._payloads, finished=self._finished
        )
        for group in self._caller.by_slot(filterfalse(done.__contains__, wanted)):
            for window in slices(group, WINDOW):
                take(pipeline.read(window, self._decoder.spend).items())

    def _run_script(
        self, keys: Sequence[str], prefetch: Command, take: Callable[..., None]
    ) -> None:
        """Gives `take` each slice's rows and their size, while Redis works on the next slice.

        The keys share a slot. Jobs that are large, or that the script fails on, are left out.
        """
        # A level of few jobs may be one of parents, whose children take long to list.
        is_reading_ahead = prefetch[0]
        size = SLICE if is_reading_ahead else min(SLICE, max(_SHORT_SLICE, len(keys) // 8))
        parts = list(slices(keys, size))
        arguments = (self._fields, int(self._finished), *prefetch)

        def run(connection: NodeConnection) -> None:
            connection.send(("EVAL_RO", _SCRIPT, len(part), *part, *arguments) for part in parts)
            for part in parts:
                reply = connection.reply(as_bytes=True)
                if not isinstance(reply, Refusal):
                    rows, linked = msgpack.unpackb(reply, unicode_errors="replace")
                    take(compress(zip([*part, *linked], rows, strict=False), rows), len(reply))
                elif reply.code != "WRONGTYPE":
                    self._caller.server.runs_scripts = False

        self._caller.run_for_key(keys[0], run)

    def _prefetch_arguments(self, keys: Sequence[str], wanted: Mapping[str, Job | None]) -> Command:
        """How many linked jobs the script is to read ahead, then the keys that it may skip."""
        if not keys:
            return (0,)
        self._narrow_levels = self._narrow_levels + 1 if len(keys) < SLICE // 4 else 0
        if self._narrow_levels <= _NARROW_LEVELS:
            return (0,)
        referrers = [referrer.key for key in keys if (referrer := wanted[key])]
        traversing = len(referrers) == len(keys) and self._returned.isdisjoint(keys)
        return (SLICE, *referrers) if traversing else (0,)

    def _ask_parents(self, jobs: dict[str, Job], wanted: Mapping[str, Job | None]) -> None:
        gone = maybe_removed(jobs, wanted)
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
                    jobs[key] = self._decoder.remains(jobs[key], parent, result, error)

    def _add_ignored_policies(self, jobs: dict[str, Job]) -> None:
        """BullMQ 5.2 to 5.11 keep ignoreDependencyOnFailure only in a job's options.

        Their workers apply it and later ones do not, so only the parent shows if it was in force.
        """
        unsure = [job for job in jobs.values() if job.options.get(_IGNORE) and job.parent]
        asked = [("HEXISTS", f"{job.parent}:failed", job.key) for job in unsure]
        for job, ignored in zip(unsure, self._caller.ask_each(asked), strict=True):
            if ignored == 1:
                options = {name: value for name, value in job.options.items() if name != _IGNORE}
                jobs[job.key] = replace(job, policies=(_IGNORE,), options=options)

    def _drop_released_children(
        self, jobs: dict[str, Job], unsuccessful: Mapping[str, list[str]]
    ) -> None:
        """BullMQ 5.42 to 5.46 list a child as unsuccessful despite removeDependencyOnFailure."""
        pairs = [
            (key, child)
            for key, children in unsuccessful.items()
            if jobs[key].state != "failed" and not jobs[key].pending_failure
            for child in children
        ]
        links = self._caller.ask_each([("HGET", child, "parent") for _, child in pairs])
        for (key, child), link in zip(pairs, links, strict=True):
            if isinstance(link, str) and _REMOVES_DEPENDENCY in link:
                job = jobs[key]
                children = tuple(filter(child.__ne__, job.children))
                needed = tuple(filter(child.__ne__, job.depends_on))
                jobs[key] = replace(job, children=children, depends_on=needed)


def _absent(key: str, job_id: str, queue: str, answer: RowOrError) -> Job:
    if isinstance(answer, TooManyChildren):
        return overfull(key, job_id, queue, answer.number)
    if not isinstance(answer, Refusal):
        return missing(key, job_id, queue)
    if answer.code == "WRONGTYPE":
        reason = "its key, or one that belongs to it, holds the wrong type of value"
        return unavailable(key, job_id, queue, "malformed", reason)
    return unavailable(key, job_id, queue, "unreadable", f"Redis said: {one_line(str(answer))}")
