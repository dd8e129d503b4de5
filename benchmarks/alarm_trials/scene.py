"""What a scenario can do: run its own part of the application, and act as the person on call."""

import itertools
import math
import random
import re
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from benchmarks.alarm_trials.judge import Fault, Page, Trial
from benchmarks.alarm_trials.monitoring import Monitor, until, within
from benchmarks.trials.processes import Server, Workers

# A real message, and the part of it that tells it from the others.
_ERRORS = (
    ("Request failed with status code 503", "status code"),
    ("connect ECONNREFUSED 10.0.3.7:5432", "ECONNREFUSED"),
    ("Cannot read properties of undefined (reading 'email')", "Cannot read properties"),
    ("Your card has insufficient funds.", "insufficient funds"),
    ("Unique constraint failed on the fields: (`invoice_id`)", "Unique constraint"),
)


def seeds_in(page: Page) -> set[int]:
    """Each scenario has queues of its own, which end in its seed."""
    return set(map(int, re.findall(r"\b(?:pay|orders)-s(\d+)\b", f"{page.title}\n{page.body}")))


class Flows(NamedTuple):
    """By their tags. A plain job is a leaf with no root."""

    leaves: list[str]
    roots: list[str]
    root_ids: list[str]


class Scene:
    def __init__(
        self, trial: Trial, server: Server, application: Workers, monitor: Monitor, unit: float
    ) -> None:
        self.trial, self.server, self.monitor, self.unit = trial, server, monitor, unit
        self.ask = application.ask
        self.random = random.Random(trial.seed)
        self.queue = f"pay-s{trial.seed}"
        self.root_queue = self.random.choice([self.queue, f"orders-s{trial.seed}"])
        self.errors = self.random.sample(_ERRORS, 2)
        self.alone = (math.inf, math.inf)
        """When it had the broker to itself, and so owned the messages that name no queue."""
        self._numbers = itertools.count()

    @property
    def queues(self) -> list[str]:
        return sorted({self.queue, self.root_queue})

    def pages(self) -> list[Page]:
        start, end = self.alone
        return [
            page
            for page in list(self.monitor.pages)
            if self.trial.seed in (seeds := seeds_in(page))
            or (not seeds and start <= page.at < end)
        ]

    def start_workers(self, **options: Any) -> None:
        for queue in self.queues:
            self.ask("startWorker", queue, options)

    def stop_workers(self) -> None:
        for queue in self.queues:
            self.ask("stopWorker", queue)

    def add(
        self,
        number: int = 0,
        *,
        children: int | None = None,
        error: str = "",
        data: dict[str, Any] | None = None,
        **options: Any,
    ) -> Flows:
        """Adds a few flows, or plain jobs if `children` is 0. The rest applies to their leaves."""
        number = number or self.random.randint(1, 4)
        children = self.random.randint(1, 2) if children is None else children

        def job(queue: str, data: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
            own = {"tag": f"{self.trial.seed}-{next(self._numbers)}", **data}
            return {
                "name": "job",
                "queueName": queue,
                "data": own,
                "opts": {"attempts": 1} | options,
            }

        leaves = [job(self.queue, data or {}, options) for _ in range(number * max(children, 1))]
        removal = {"removeOnComplete": True} if options.get("removeOnComplete") else {}
        roots = [
            job(self.root_queue, {}, removal) | {"children": leaves[first::number]}
            for first in range(number if children else 0)
        ]
        leaf_tags, root_tags = ([each["data"]["tag"] for each in own] for own in (leaves, roots))
        self.ask("setError", leaf_tags, error)
        return Flows(leaf_tags, root_tags, self.ask("add", roots or leaves))

    def fault(self, words: str = "", jobs: Sequence[str] = ()) -> Fault:
        """Notes that a fault begins now."""
        self.trial.faults.append(fault := Fault(words, time.time(), list(jobs)))
        return fault

    def fail(self, number: int = 0, *, which: int = 0, **options: Any) -> tuple[Fault, Flows]:
        """Adds flows whose leaves fail with one of the scene's errors."""
        error, words = self.errors[which]
        fault = self.fault(words)
        flows = self.add(number, error=error, **options)
        fault.jobs += flows.leaves
        until("the jobs to fail", lambda: all(self.ask("failures", flows.leaves)))
        return fault, flows

    def retry(self, tags: Sequence[str], *, fixed: bool = True) -> None:
        if fixed:
            self.ask("setError", tags, "")
        for job in self.ask("failures", tags):
            place = job["queue"], job["id"]
            until("a job to have failed", lambda place=place: self.ask("state", *place) == "failed")
            self.ask("retry", *place)

    def finish(self, *added: Flows) -> None:
        tags = [tag for flows in added for tag in (*flows.leaves, *flows.roots)]
        until("the flows to finish", lambda: all(self.ask("succeededAt", tags)))

    def gap(self) -> None:
        """Shorter than `patience`, though a busy machine adds to it."""
        time.sleep(self.random.uniform(0.1, 0.7) * self.unit)

    def linger(self) -> None:
        """Gives the monitor time to say something wrong."""
        time.sleep(self.unit / 2)
        self.monitor.await_pass()

    def await_alarm(self, *faults: Fault) -> None:
        within(self.trial.longest_wait, lambda: all(each.alarm(self.pages()) for each in faults))

    def await_all_clear(self, *faults: Fault) -> None:
        self.note_successes()
        within(self.trial.longest_wait, lambda: all(f.is_cleared(self.pages()) for f in faults))

    def note_successes(self) -> None:
        """A fault is over when the last of its jobs' handlers returns."""
        for fault in self.trial.faults:
            if fault.jobs and all(times := self.ask("succeededAt", fault.jobs)):
                fault.over_at = max(times)
