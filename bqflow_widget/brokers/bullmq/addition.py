"""Adds flows. BullMQ's own `add` reports success for much that it did not do, so this checks."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from bqflow_widget.brokers.bullmq.dialect import parents_of
from bqflow_widget.creation.created import Created, created_from
from bqflow_widget.creation.plan import CreationPlan, NewJob
from bqflow_widget.creation.problems import quoted
from bqflow_widget.errors import BqflowError, BrokerError
from bqflow_widget.flow.job import ABSENT, BLOCKED, Job, State
from bqflow_widget.flow.wording import listed, one_line
from bqflow_widget.protocols.reading import Backend
from bqflow_widget.protocols.task import Task
from bqflow_widget.protocols.writing import Sender

_to_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


class Addition(ABC):
    def __init__(self, backend: Backend, plan: CreationPlan) -> None:
        self._backend = backend
        self._plan = plan
        self._now = time.time_ns() // 10**6
        self._parents = parents_of(plan)
        self._has_children = set(self._parents.values())
        self._jobs = _parents_first(plan)
        self._tops = [job for job in plan.jobs if job not in self._parents]

    @property
    def root_key(self) -> str:
        return self._key(self._tops[0])

    def send(self, write: Sender) -> Created:
        results = write.send(self._prepare(), self._find_out)
        duplicates = [
            job for job, result in zip(self._jobs, results, strict=True) if result != job.id
        ]
        notes = self._take_results(results) + self._read_back()
        created = created_from(self._plan, self._key, *notes)
        roots, deduplicated = (tuple(map(self._key, jobs)) for jobs in (self._tops, duplicates))
        return replace(created, roots=roots, deduplicated=deduplicated)

    @abstractmethod
    def _qualified(self, queue: str) -> str:
        """What the keys of this queue's jobs begin with."""

    @abstractmethod
    def _prepare(self) -> Callable[[], Sequence[Any]]:
        """The write, which gives each job's id or else BullMQ's code for why it was not added."""

    def _queue(self, job: NewJob) -> str:
        return self._qualified(job.queue)

    def _key(self, job: NewJob) -> str:
        return f"{self._queue(job)}:{job.id}"

    def _data(self, job: NewJob) -> str:
        data = _to_json(job.data)
        if (limit := job.opts.get("sizeLimit")) and (size := len(data.encode())) > limit:
            raise job.problem(f"takes {size:,} bytes, and its sizeLimit is {limit:,}", "data")
        return data

    def _parent_ref(self, job: NewJob) -> dict[str, str] | None:
        """`opts.parent`, whose queue is a qualified name."""
        if parent := self._parents.get(job):
            return {"id": parent.id, "queue": self._queue(parent)}
        ref = job.opts.get("parent")
        return {"id": ref["id"], "queue": self._qualified(ref["queue"])} if ref else None

    def _parent_key(self, job: NewJob) -> str | None:
        ref = self._parent_ref(job)
        return f"{ref['queue']}:{ref['id']}" if ref else None

    def _parent_state(self, job: NewJob, key: str) -> tuple[State, str]:
        """The state of a parent that exists already, and what to say if it leaves that state.

        A parent that is past waiting would fail for its new child, or ignore it.
        """
        state = self._read([key])[key].state
        why = f"{quoted(key)} is {state}; only a blocked or active job can be given a child"
        if state not in (BLOCKED, "active"):
            raise job.problem(why, "opts", "parent")
        return state, str(job.problem(f"{quoted(key)} is no longer {state}", "opts", "parent"))

    def _read(self, keys: Sequence[str]) -> dict[str, Job]:
        return self._backend.reader(Task(), payloads=False).read(dict.fromkeys(keys))

    def _find_out(self) -> Sequence[Any] | None:
        """The jobs are added in order, so the last one shows that the write ran to its end."""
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
            return ["The jobs were added, but could not be read back. " + error.message]
        # Workers may have run some already, and those may have removed themselves.
        wrong = [
            one_line(seen.key)
            for job in self._jobs
            if (seen := found[self._key(job)]).state != "missing"
            if seen.state == "unavailable" or seen.parent != self._parent_key(job)
        ]
        return [f"Read back, {listed(wrong)} did not match what was sent."] if wrong else []


def id_taken(job: NewJob) -> str:
    why = f"{quoted(job.id)} is taken in {quoted(job.queue)}, so nothing was added"
    return str(job.problem(why, "opts", "jobId"))


def _parents_first(plan: CreationPlan) -> list[NewJob]:
    if plan.method == "add_bulk_then":
        return [plan.jobs[-1], *plan.jobs[:-1]]
    return list(reversed(plan.jobs) if plan.method in ("add_chain", "add_tree") else plan.jobs)
