"""Adds flows with BullMQ's scripts, in one write."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import msgpack
from redis.crc import key_slot

from bqflow_widget.brokers.bullmq.addition import Addition, id_taken
from bqflow_widget.brokers.bullmq.dialect import DIALECT
from bqflow_widget.brokers.bullmq.redis.backend import BullMQBackend
from bqflow_widget.brokers.bullmq.redis.client_versions import review_for_workers
from bqflow_widget.brokers.bullmq.redis.conditional_write import (
    Call,
    Condition,
    run_if,
    safe_to_enqueue,
)
from bqflow_widget.brokers.bullmq.redis.keys import QUEUE_PARTS
from bqflow_widget.brokers.bullmq.redis.replay_marks import mark_write
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.brokers.bullmq.rows import LONG_OPTION_NAMES, POLICIES
from bqflow_widget.creation.created import Created
from bqflow_widget.creation.plan import CreationPlan, NewJob
from bqflow_widget.creation.problems import Problem, quoted
from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.job import BLOCKED
from bqflow_widget.flow.wording import listed, one_line
from bqflow_widget.protocols.writing import Sender

_SHORT_OPTION_NAMES = {long: short for short, long in LONG_OPTION_NAMES.items()}
_KEYS = {
    "addParentJob": "meta id delayed waiting-children completed events",
    "addDelayedJob": "marker meta id delayed completed events",
    "addPrioritizedJob": "marker meta id prioritized delayed completed active events pc",
    "addStandardJob": "wait paused meta id completed delayed active events marker",
}


def _job_id(value: object) -> object:
    if (job_id := DIALECT.options["jobId"](value)) in QUEUE_PARTS:
        raise Problem(f"{quoted(job_id)} is reserved: it names one of the queue's own keys")
    return job_id


class BullMQCreator:
    dialect = replace(DIALECT, options={**DIALECT.options, "jobId": _job_id})

    def __init__(self, backend: BullMQBackend) -> None:
        self._backend = backend

    def root_key(self, plan: CreationPlan) -> str:
        return _Addition(self._backend, plan).root_key

    def create(self, plan: CreationPlan, write: Sender) -> Created:
        backend = self._backend
        if backend.version != 6:
            notes = review_for_workers(plan, backend.prefix, Caller(backend.server))
            plan = replace(plan, notes=(*plan.notes, *notes))
        return _Addition(backend, plan).send(write)


class _Addition(Addition):
    def __init__(self, backend: BullMQBackend, plan: CreationPlan) -> None:
        super().__init__(backend, plan)
        self._prefix, self._version = backend.prefix, backend.version
        self._caller = Caller(backend.server)
        self._script_keys: dict[tuple[str, str], list[str]] = {}

    def _qualified(self, queue: str) -> str:
        return queue if ":" in queue else f"{self._prefix}:{queue}"

    def _prepare(self) -> Callable[[], Sequence[Any]]:
        calls = [self._call(job) for job in self._jobs]
        queues = [self._queue(job) for job in self._jobs]
        queues += [ref["queue"] for job in self._tops if (ref := self._parent_ref(job))]
        queues = list(dict.fromkeys(queues))
        self._refuse_mixed_slots(queues)
        conditions = self._conditions()
        if mark := self._plan.mark:
            slot = key_slot(f"{queues[0]}:meta".encode()) if self._caller.clustered() else None
            unclaimed, marking = mark_write(mark, self._prefix, slot)
            conditions, calls = [*unclaimed, *conditions], [*calls, *marking]
        return lambda: run_if(self._caller, queues, conditions, calls)[: len(self._jobs)]

    def _script(self, job: NewJob) -> str:
        if job in self._has_children:
            return "addParentJob"
        if job.opts.get("delay"):
            return "addDelayedJob"
        return "addPrioritizedJob" if job.opts.get("priority") else "addStandardJob"

    def _call(self, job: NewJob) -> Call:
        queue, script, data = self._queue(job), self._script(job), self._data(job)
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
                # What an evicted job left behind would hold the new one up.
                command = ("EXISTS", key, f"{key}:dependencies", f"{key}:unsuccessful")
                conditions.append(Condition(command, False, id_taken(job)))
        for job in self._tops:
            conditions += self._parent_conditions(job)
        ready = {job.queue: job for job in self._jobs if self._script(job) == "addStandardJob"}
        return conditions + [
            safe_to_enqueue(self._queue(j), j.queue, self._version) for j in ready.values()
        ]

    def _parent_conditions(self, job: NewJob) -> list[Condition]:
        ref = self._parent_ref(job)
        if ref is None:
            return []
        key = f"{ref['queue']}:{ref['id']}"
        state, changed = self._parent_state(job, key)
        if state == "active":
            return [Condition(("EXISTS", f"{key}:lock"), True, changed)]
        return [Condition(("ZSCORE", f"{ref['queue']}:{BLOCKED}", ref["id"]), True, changed)]
