"""Adds flows. BullMQ's own `add` reports success for much that it did not do, so this checks."""

import json
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgpack
from redis.crc import key_slot

from bqflow_widget.brokers.bullmq.dialect import DIALECT, parents_of
from bqflow_widget.brokers.bullmq.redis.backend import BullMQBackend
from bqflow_widget.brokers.bullmq.redis.conditional_write import (
    Call,
    Condition,
    run_if,
    safe_to_enqueue,
)
from bqflow_widget.brokers.bullmq.redis.keys import QUEUE_PARTS
from bqflow_widget.brokers.bullmq.redis.rows import LONG_OPTION_NAMES, POLICIES
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.creation.created import Created, created_from
from bqflow_widget.creation.plan import CreationPlan, NewJob
from bqflow_widget.creation.problems import Problem, quoted
from bqflow_widget.errors import BqflowError, BrokerError, InvalidInput
from bqflow_widget.flow.job import ABSENT, BLOCKED, Job
from bqflow_widget.flow.wording import listed, one_line
from bqflow_widget.protocols.task import Task
from bqflow_widget.protocols.writing import Sender

_SHORT_OPTION_NAMES = {long: short for short, long in LONG_OPTION_NAMES.items()}
_KEYS = {
    "addParentJob": "meta id delayed waiting-children completed events",
    "addDelayedJob": "marker meta id delayed completed events",
    "addPrioritizedJob": "marker meta id prioritized delayed completed active events pc",
    "addStandardJob": "wait paused meta id completed delayed active events marker",
}
_to_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


def _job_id(value: object) -> object:
    if (job_id := DIALECT.options["jobId"](value)) in QUEUE_PARTS:
        raise Problem(f"{quoted(job_id)} is reserved: it names one of the queue's own keys")
    return job_id


class BullMQCreator:
    dialect = replace(DIALECT, options={**DIALECT.options, "jobId": _job_id})

    def __init__(self, backend: BullMQBackend) -> None:
        self._backend = backend

    def create(self, plan: CreationPlan, write: Sender) -> Created:
        return _Addition(self._backend, plan).send(write)


class _Addition:
    def __init__(self, backend: BullMQBackend, plan: CreationPlan) -> None:
        self._backend = backend
        self._caller = Caller(backend.server)
        self._plan = plan
        self._now = time.time_ns() // 10**6
        self._parents = parents_of(plan)
        self._has_children = set(self._parents.values())
        self._jobs = _parents_first(plan)
        self._tops = [job for job in plan.jobs if job not in self._parents]
        self._script_keys: dict[tuple[str, str], list[str]] = {}

    def send(self, write: Sender) -> Created:
        calls = [self._call(job) for job in self._jobs]
        queues = [self._queue(job) for job in self._jobs]
        queues += [ref["queue"] for job in self._tops if (ref := self._parent_ref(job))]
        queues = list(dict.fromkeys(queues))
        self._refuse_mixed_slots(queues)
        conditions = self._conditions()
        results = write.send(
            lambda: run_if(self._caller, queues, conditions, calls), self._find_out
        )
        twins = [job for job, result in zip(self._jobs, results, strict=True) if result != job.id]
        notes = self._take_results(results) + self._read_back()
        created = created_from(self._plan, self._key, *notes)
        roots, deduplicated = (tuple(map(self._key, jobs)) for jobs in (self._tops, twins))
        return replace(created, roots=roots, deduplicated=deduplicated)

    def _queue(self, job: NewJob) -> str:
        return f"{self._backend.prefix}:{job.queue}"

    def _key(self, job: NewJob) -> str:
        return f"{self._backend.prefix}:{job.queue}:{job.id}"

    def _parent_ref(self, job: NewJob) -> dict[str, str] | None:
        """`opts.parent`, whose queue is a qualified name. A plain one gets our prefix."""
        if parent := self._parents.get(job):
            return {"id": parent.id, "queue": self._queue(parent)}
        ref: dict[str, str] | None = job.opts.get("parent")
        if ref and ":" not in ref["queue"]:
            return {"id": ref["id"], "queue": f"{self._backend.prefix}:{ref['queue']}"}
        return ref

    def _parent_key(self, job: NewJob) -> str | None:
        ref = self._parent_ref(job)
        return f"{ref['queue']}:{ref['id']}" if ref else None

    def _script(self, job: NewJob) -> str:
        if job in self._has_children:
            return "addParentJob"
        if job.opts.get("delay"):
            return "addDelayedJob"
        return "addPrioritizedJob" if job.opts.get("priority") else "addStandardJob"

    def _call(self, job: NewJob) -> Call:
        queue, script, data = self._queue(job), self._script(job), _to_json(job.data)
        if (limit := job.opts.get("sizeLimit")) and (size := len(data.encode())) > limit:
            raise job.problem(f"takes {size:,} bytes, and its sizeLimit is {limit:,}", "data")
        options = {_SHORT_OPTION_NAMES.get(name, name): value for name, value in job.opts.items()}
        options.setdefault("attempts", 0)
        parent: dict[str, Any] | None = None
        parent_key = self._parent_key(job)
        if ref := self._parent_ref(job):
            options["parent"] = ref
            parent = {"id": ref["id"], "queueKey": ref["queue"]}
            parent |= {flag: True for flag in POLICIES if options.get(flag)}
        described = [
            *(f"{queue}:", job.id, job.name, job.opts.get("timestamp", self._now)),
            *(parent_key, parent_key and f"{parent_key}:dependencies", parent, None),
            f"{queue}:de:{options['de']['id']}" if "de" in options else None,
        ]
        if (queue, script) not in self._script_keys:
            self._script_keys[queue, script] = [f"{queue}:{n}" for n in _KEYS[script].split()]
        keys = self._script_keys[queue, script]
        return Call(script, keys, (msgpack.packb(described), data, msgpack.packb(options)))

    def _refuse_mixed_slots(self, queues: Sequence[str]) -> None:
        keys = [f"{queue}:{part}" for queue in queues for part in ("meta", "wait", "events")]
        if self._caller.clustered() and len({key_slot(key.encode()) for key in keys}) > 1:
            raise InvalidInput(
                "On a cluster, all queues of one call must share a hash tag, and "
                f"{listed([one_line(queue) for queue in queues])} do not. Connect with a prefix "
                'such as "{app}", or put the same {tag} in each queue\'s name.'
            )

    def _conditions(self) -> list[Condition]:
        conditions = []
        for job in self._jobs:
            if "jobId" in job.opts:
                key = self._key(job)
                why = f"{quoted(job.id)} is taken in {quoted(job.queue)}, so nothing was added"
                # What an evicted job left behind would hold the new one up.
                command = ("EXISTS", key, f"{key}:dependencies", f"{key}:unsuccessful")
                conditions.append(Condition(command, False, str(job.problem(why, "opts", "jobId"))))
        for job in self._tops:
            conditions += self._parent_conditions(job)
        ready = {job.queue: job for job in self._jobs if self._script(job) == "addStandardJob"}
        version = self._backend.version
        return conditions + [
            safe_to_enqueue(self._queue(j), j.queue, version) for j in ready.values()
        ]

    def _parent_conditions(self, job: NewJob) -> list[Condition]:
        """A parent that is past waiting would fail for its new child, or ignore it."""
        ref = self._parent_ref(job)
        if ref is None:
            return []
        key = f"{ref['queue']}:{ref['id']}"
        state = self._read([key])[key].state
        why = f"{quoted(key)} is {state}; only a blocked or active job can be given a child"
        if state not in (BLOCKED, "active"):
            raise job.problem(why, "opts", "parent")
        changed = str(job.problem(f"{quoted(key)} is no longer {state}", "opts", "parent"))
        if state == "active":
            return [Condition(("EXISTS", f"{key}:lock"), True, changed)]
        return [Condition(("ZSCORE", f"{ref['queue']}:{BLOCKED}", ref["id"]), True, changed)]

    def _read(self, keys: Sequence[str]) -> dict[str, Job]:
        return self._backend.reader(Task(), payloads=False).read(dict.fromkeys(keys))

    def _find_out(self) -> list[str] | None:
        """The script adds the jobs in order, so the last one shows that it ran to its end."""
        last = self._jobs[-1]
        seen = self._read([self._key(last)])[self._key(last)]
        ours = seen.created_at and round(seen.created_at.timestamp() * 1000) == self._now
        unique = seen.state not in ABSENT and "jobId" not in last.opts
        return [job.id for job in self._jobs] if ours or unique else None

    def _take_results(self, results: Sequence[Any]) -> list[str]:
        notes = []
        for job, result in zip(self._jobs, results, strict=True):
            if not isinstance(result, str):
                raise BrokerError(f"BullMQ gave the code {result} for {one_line(self._key(job))}.")
            if result != job.id:
                job.id = result
                notes.append(f"{quoted(job.name)} was deduplicated: its key is the earlier job's.")
        return notes

    def _read_back(self) -> list[str]:
        try:
            found = self._read([self._key(job) for job in self._jobs])
        except BqflowError as error:
            return [f"The jobs were added, but could not be read back. {error}"]
        # Workers may have run some already, and those may have removed themselves.
        wrong = [
            one_line(seen.key)
            for job in self._jobs
            if (seen := found[self._key(job)]).state != "missing"
            if seen.state == "unavailable" or seen.parent != self._parent_key(job)
        ]
        return [f"Read back, {listed(wrong)} did not match what was sent."] if wrong else []


def _parents_first(plan: CreationPlan) -> list[NewJob]:
    if plan.method == "add_bulk_then":
        return [plan.jobs[-1], *plan.jobs[:-1]]
    return list(reversed(plan.jobs) if plan.method in ("add_chain", "add_tree") else plan.jobs)
