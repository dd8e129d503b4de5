"""Adds jobs that belong to no flow."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from bqflow_widget.actions.guard import Write, with_polling
from bqflow_widget.brokers.bunqueue import dialect
from bqflow_widget.brokers.bunqueue.admin.base import Duration, Routes, given, parsed
from bqflow_widget.brokers.bunqueue.replies import Reply, refusal
from bqflow_widget.brokers.bunqueue.tcp import Tcp
from bqflow_widget.brokers.bunqueue.unique_keys import KeyHolders
from bqflow_widget.creation import checks
from bqflow_widget.creation.data import DataReader
from bqflow_widget.creation.json_text import parse_json
from bqflow_widget.creation.problems import Problem, quoted
from bqflow_widget.errors import ActionRefused, MalformedReply
from bqflow_widget.flow.grouping import slices
from bqflow_widget.flow.wording import count, listed, one_line
from bqflow_widget.protocols.calls import public_call

MAX_JOBS = 10_000
# Each costs a request, out of the 10,000 a minute that a connection may make.
MAX_CUSTOM_IDS = 1_000
_PIPELINE = 200
_MOST_TO_LOOK_FOR = 20


def _tags(value: object) -> list[str]:
    tags = checks.items(value, 100, "tags")
    return [checks.checked(checks.text(256), tag, index) for index, tag in enumerate(tags)]


_OPTIONS: dict[str, checks.Check] = {
    **dialect.JOB_OPTIONS,
    "ttl": checks.milliseconds(dialect.YEAR),
    "uniqueKey": checks.text(1024),
    "tags": _tags,
}


class SingleJobs(Routes):
    @public_call("write")
    def add_job(
        self,
        queue: str,
        data: Any = None,
        *,
        name: str = "default",
        job_id: str | None = None,
        priority: int | None = None,
        delay: Duration | None = None,
        attempts: int | None = None,
        backoff: Duration | Mapping[str, Any] | None = None,
        timeout: Duration | None = None,
        ttl: Duration | None = None,
        unique_key: str | None = None,
        tags: Sequence[str] | None = None,
        lifo: bool | None = None,
        durable: bool | None = None,
        remove_on_complete: bool | None = None,
        remove_on_fail: bool | None = None,
    ) -> str:
        """Adds one job, and gives its key. `data` is any JSON.

        While a pending job has the same `unique_key`, nothing is added and its key is given.
        """
        with self._writing("add_job", queue) as write:
            opts = given(_OPTIONS, locals())
            job = _wire_job(_job_reader()({"name": name, "data": data}) | {"opts": opts})
            write.arguments = f"name={job['name']!r}"
            return self._push(write, [job])[0]

    @public_call("write")
    def add_jobs(self, queue: str, jobs: Iterable[Mapping[str, Any]] | str) -> list[str]:
        """Adds jobs as `Queue.addBulk` takes them, each `{"name", "data", "opts"}`.

        Gives a key for each. The options are those of `add_job`, in camelCase.
        """
        with self._writing("add_jobs", queue) as write:
            listing = parse_json(jobs) if isinstance(jobs, str) else jobs
            items = checks.checked(lambda value: checks.items(value, MAX_JOBS), listing, "jobs")
            read = _job_reader()
            batch = [
                checks.checked(lambda value: _wire_job(read(value)), item, "jobs", index)
                for index, item in enumerate(items)
            ]
            _check_custom_ids(batch)
            write.arguments = count(len(batch), "job")
            if not batch:
                write.message = "The list was empty, so nothing was sent."
                return []
            return self._push(write, batch)

    def _push(self, write: Write, batch: list[Reply]) -> list[str]:
        custom = [job["customId"] for job in batch if "customId" in job]
        can_look = len(custom) == len(batch) <= _MOST_TO_LOOK_FOR

        def send() -> list[str]:
            keys = parsed(list[str], tcp.call("PUSHB", queue=write.target, jobs=batch), "ids")
            if len(keys) != len(batch):
                raise MalformedReply("The broker's reply does not list the jobs that were sent.")
            return keys

        def find_out() -> list[str] | None:
            states = (self._get(str, "/jobs/{id}/state", "state", id=key) for key in custom)
            return None if "unknown" in states else custom

        with self._writes.verified() as tcp:
            _refuse_taken(tcp, custom)
            holders = _key_holders(tcp, write.target, batch, self._requests().now())
            keys = write.send(send, with_polling(find_out) if can_look else None)
        write.message = _outcome(keys, holders)
        return keys


def data_reader() -> DataReader:
    return DataReader(dialect.DIALECT.max_data_size, dialect.DIALECT.max_total_data_size)


def _job_reader() -> checks.Check:
    return checks.fields(
        {"name": dialect.job_name, "data": data_reader(), "opts": checks.fields(_OPTIONS)},
        options=_OPTIONS,
    )


def _wire_job(job: Reply) -> Reply:
    dialect.refuse_link_keys(job.get("data"))
    opts = {dialect.WIRE_NAMES.get(key, key): value for key, value in job.get("opts", {}).items()}
    if "ttl" in opts and opts.get("delay", 0) >= opts["ttl"]:
        raise Problem(
            "ends before the job is due, so the broker would delete the job before it runs", "ttl"
        )
    return {"name": job.get("name", "default"), "data": job.get("data", {}), **opts}


def _check_custom_ids(batch: Sequence[Reply]) -> None:
    first: dict[str, int] = {}
    for index, job in enumerate(batch):
        if (key := job.get("customId")) is None:
            continue
        path = ("jobs", index, "opts", "jobId")
        if first.setdefault(key, index) != index:
            raise Problem(f"{quoted(key)} is also the id of jobs[{first[key]}]", *path)
        if len(first) > MAX_CUSTOM_IDS:
            raise Problem(f"one call can choose at most {MAX_CUSTOM_IDS:,} ids; split it", *path)


def _refuse_taken(tcp: Tcp, ids: Sequence[str]) -> None:
    """The broker would drop the new job for a pending one, and delete a finished one for it."""
    for some in slices(ids, _PIPELINE):
        replies = tcp.call_many([{"cmd": "GetState", "id": key} for key in some])
        for key, reply in zip(some, replies, strict=True):
            if reply.get("ok") is not True:
                raise refusal(reply, "GetState")
            if (state := parsed(str, reply, "state")) != "unknown":
                raise ActionRefused(
                    f"A job with the id {quoted(key)} already exists ({one_line(state, 20)}). "
                    "Nothing was added; choose another id, or leave it out."
                )


def _key_holders(
    tcp: Tcp, queue: str, batch: Sequence[Reply], now: datetime
) -> set[str | None] | None:
    """The jobs that the broker will give in place of new ones. None if too many to ask."""
    keys = list({job["uniqueKey"] for job in batch if "uniqueKey" in job})
    if len(keys) > MAX_CUSTOM_IDS:
        return None
    holders = KeyHolders(lambda command: tcp.call_many([command])[0], now)
    return {holders.of(queue, key) for key in keys}


def _outcome(keys: Sequence[str], holders: set[str | None] | None) -> str:
    distinct = list(dict.fromkeys(keys))
    if holders is None:
        return f"Added, or found by uniqueKey, {listed(distinct)}."
    added = [key for key in distinct if key not in holders]
    said = f"Added {listed(added) or 'nothing'}."
    if dropped := len(keys) - len(added):
        said += f" Deduplicated {count(dropped, 'job')}: another has the same uniqueKey."
    return said
