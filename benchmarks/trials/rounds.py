"""One round: many flows on a new broker, from their creation to their repair."""

import signal
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import bqflow_widget as bq
from benchmarks.trials.flows import LONG_RUNS, SOUND, TROUBLES, USUAL_NAME, Flow, Queue, Setup
from benchmarks.trials.judge import (
    Diary,
    Reading,
    States,
    has_finished,
    judge,
)
from benchmarks.trials.processes import LONGEST_REQUEST, Server, Workers, worker_process
from benchmarks.trials.remedies import Repair
from benchmarks.trials.results import AT_RANDOM, AT_REST, Results

_READERS = 8
_LIKE_JOBS = 6
_SLOTS = 1000
_LOCK = 4
"""How long a BullMQ worker's lock lasts, in units of `patience`, as in bullmq.mjs."""


@dataclass(frozen=True)
class Plan:
    setup: Setup
    seeds: Sequence[int]
    patience: float = 1
    restarts: bool = False
    troubles: Sequence[Queue] = TROUBLES
    project: Path | None = None
    """The npm project with the broker's package, if not the demo's."""
    repair_every: int = 1
    """Of the flows that were rightly called stuck or failed, only one in so many is repaired."""
    follow: int | None = None
    """A seed whose story is told even if nothing goes wrong."""

    @property
    def broker(self) -> str:
        return self.setup.broker


def run_round(plan: Plan) -> Results:
    with ExitStack() as stack:
        return Round(plan, stack).run()


def _now() -> float:
    return time.time() * 1000


class Round:
    def __init__(self, plan: Plan, stack: ExitStack) -> None:
        self.plan, self.stack = plan, stack
        self.flows = [Flow(seed, plan.setup, plan.patience, plan.troubles) for seed in plan.seeds]
        self.queues = [*SOUND, *plan.troubles]
        self.results = Results(flows=len(self.flows), follow=plan.follow)
        self.server = Server(plan.setup, plan.project, plan.restarts, stack)
        self.workers = self._worker_process()
        self.readers = stack.enter_context(ThreadPoolExecutor(_READERS))
        self.unit_ms = plan.patience * 1000
        self.added: dict[int, float] = {}
        self.struck = 0.0
        self.unlisted: set[Queue] = set()
        self._loaded: list[tuple[Reading, bq.Flow]] = []
        self._own = threading.local()

    def run(self) -> Results:
        self._set_up()
        early = self._read_at_random()
        self.rest()
        self._let_evidence_ripen()
        rest, diary = self.states(self.flows), self.diary()
        for reading in early:
            states = rest[reading.flow]
            self.results.add(AT_RANDOM, reading, states, *judge(reading, states, diary))
        unfinished = [
            reading.flow
            for reading in early
            if not has_finished(reading.flow, rest[reading.flow]) and self._is_followed_up(reading)
        ]
        late = list(
            self.readers.map(lambda flow: self.read(flow, rest[flow], both=True), unfinished)
        )
        rest, diary = self.states(unfinished), self.diary()
        for reading in late:
            states = rest[reading.flow]
            self.results.add(AT_REST, reading, states, *judge(reading, states, diary))
        Repair(self).run(late)
        self._reopen_saved_flows()
        return self.results

    def _reopen_saved_flows(self) -> None:
        """Last of all, so that it holds up no verdict."""
        path = Path(self.stack.enter_context(tempfile.TemporaryDirectory()), "flow.json")
        for reading, flow in self._loaded:
            try:
                if bq.load(flow.save(path)).why() != flow.why():
                    self.results.miss(reading, "its saved file gives another verdict")
            except bq.BqflowError as error:
                self.results.miss(reading, f"it cannot be saved and opened: {error}")

    def _is_followed_up(self, reading: Reading) -> bool:
        # Seeds decide other things by their last digits, so the sample goes by tens.
        sampled = reading.flow.seed // 10 % self.plan.repair_every == 0
        return sampled or reading.status not in ("stuck", "failed")

    def _set_up(self) -> None:
        """Starts workers and flows, restarts the broker, and then makes all the faults at once."""
        doomed = {
            signal.SIGSTOP: {Queue.FROZEN},
            signal.SIGKILL: {Queue.KILLED, Queue.RELIEVED, Queue.UNCHECKED},
        }
        victims = {
            blow: (self._worker_process(), own)
            for blow, queues in doomed.items()
            if (own := queues.intersection(self.queues))
        }
        options = self._worker_options()
        self._for_each("work", options)
        for queue in set(LONG_RUNS).intersection(self.queues):
            self.workers.ask("fill", queue, [{"name": USUAL_NAME, "data": {}}] * _LIKE_JOBS)
        self.rest()
        self._add("first")
        if self.plan.restarts:
            self._restart(options)
        short_lock = {"concurrency": 2 + len(self.flows) // 50, "lockMs": self.unit_ms}
        for process, queues in victims.values():
            for queue in queues:
                process.ask("work", queue, short_lock | {"skipStalledCheck": True})
                options[queue] = short_lock
        self._for_each("configure", options)
        self._add("second")
        for blow, (process, _) in victims.items():
            process.process.send_signal(blow)
        if Queue.PAUSED in self.queues:
            self.workers.ask("pause", Queue.PAUSED)
        self.struck = _now()

    def _restart(self, options: dict[Queue, dict[str, Any]]) -> None:
        # A Bunqueue worker that outlives its broker drops good results along with stale ones, and
        # so goes on to make new faults after the verdict. BullMQ's workers reconnect.
        with_workers = options if self.plan.broker == "bunqueue" else {}
        self._for_each("stop", with_workers)
        self.server.restart()
        self._for_each("work", with_workers)
        started = [queue for queue in options if queue is not Queue.UNSTARTED]
        self.unlisted = set(map(Queue, self.workers.ask("reconnected", started)))
        if self.plan.setup is Setup.BULLMQ_POSTGRES:
            # A worker drops a job whose result the server missed, and only its lock's end shows it.
            back = _now()
            time.sleep(_LOCK * self.plan.patience)
            self.workers.ask("forgetFailuresBefore", back)

    def _for_each(self, request: str, options: dict[Queue, dict[str, Any]]) -> None:
        for answer in [self.workers.send(request, queue, own) for queue, own in options.items()]:
            answer.result(LONGEST_REQUEST)

    def _worker_options(self) -> dict[Queue, dict[str, Any]]:
        """Limits grow with the round, so that its queues drain in the same time."""
        early = [flow for flow in self.flows if flow.stage != "live"]
        jobs = Counter(job.queue for flow in early for job in flow.jobs.values())
        # On PostgreSQL a job that polls keeps its place in line, and could take every turn.
        polling = Counter(
            job.queue
            for flow in self.flows
            for job in flow.jobs.values()
            if job.script.get("polling")
        )
        most = 1 + jobs[Queue.LIMITED] // 3 + polling[Queue.LIMITED]
        window = {"max": most, "duration": 1.5 * self.unit_ms}
        special = {
            Queue.BACKLOG: {"concurrency": 1 + jobs[Queue.BACKLOG] // 30},
            Queue.SLOW: {"concurrency": 1 + jobs[Queue.SLOW] // 2},
            Queue.LIMITED: {"limit": window},
            Queue.UNSTARTED: {"idle": "unstarted"},
            Queue.SUSPENDED: {"idle": "paused"},
            Queue.UNCHECKED: {"skipStalledCheck": True},
            Queue.HANGING: {"lockMs": 3 * self.unit_ms},
            Queue.CLOGGED: {"lockMs": 3 * self.unit_ms, "concurrency": 1},
        }
        return {
            queue: {"concurrency": _SLOTS} | special.get(queue, {})
            for queue in self.queues
            if queue not in (Queue.ABSENT, Queue.FROZEN, Queue.KILLED)
        }

    def _add(self, stage: str) -> None:
        flows = [flow for flow in self.flows if flow.stage == stage]
        answers = [self.workers.send("add", flow.method, flow.argument) for flow in flows]
        self.added |= {flow.seed: a.result() for flow, a in zip(flows, answers, strict=True)}
        time.sleep(0.2 * self.plan.patience)

    def _read_at_random(self) -> list[Reading]:
        def trial(flow: Flow) -> Reading:
            if flow.stage == "live":
                self.added[flow.seed] = self.workers.ask("add", flow.method, flow.argument)
                time.sleep(flow.head_start * self.plan.patience)
            return self.read(flow, self._ask_states("calm", flow.seed, flow=flow))

        started = []
        for flow in sorted(self.flows, key=lambda flow: flow.moment):
            time.sleep(max(0, self.struck + flow.moment * self.unit_ms - _now()) / 1000)
            started.append(self.readers.submit(trial, flow))
        return [future.result() for future in started]

    def read(self, flow: Flow, states: States, both: bool = False) -> Reading:
        """Half of the verdicts come from `why`, and half from a full load."""
        broker = self.broker()
        loads: list[bq.Flow] = []

        def ask(whole: bool) -> bq.Verdict | None:
            # As the error advises, a job that has removed itself is followed by another.
            for job in [flow.asked, *(last for last in flow.last if last is not flow.asked)]:
                with suppress(bq.JobNotFound):
                    if not whole:
                        return broker.why(job.id, job.queue)
                    loads.append(broker.flow(job.id, job.queue))
                    return loads[-1].why()
            return None

        began, whole = _now(), flow.seed % 2 == 1
        verdict = ask(whole)
        reading = Reading(flow, states, began, _now(), verdict)
        if both and verdict:
            self.results.compare(reading, ask(not whole), lambda: ask(whole))
        self._loaded += [(reading, loaded) for loaded in loads]
        errors = {f.code for loaded in loads for f in loaded.findings if f.severity == "error"}
        if unfounded := errors - {"missing"}:
            self.results.miss(reading, f"its links are sound, but it has findings: {unfounded}")
        return reading

    def _let_evidence_ripen(self) -> None:
        """So that a verdict at rest has no excuse in time, unless like jobs were very slow."""
        diary = self.diary()
        ripe = [since + 10.2 * self.unit_ms for since in diary.hung.values()]
        time.sleep(max([_now() + 1.2 * self.unit_ms, *ripe]) / 1000 - time.time())

    def rest(self) -> None:
        try:
            self.workers.ask("rest", self.queues)
        except TimeoutError:
            busy = self.workers.ask("restless", self.queues)
            raise RuntimeError(f"These queues never came to rest: {busy}") from None

    def states(self, flows: Iterable[Flow]) -> dict[Flow, States]:
        return {flow: self._ask_states("states", flow=flow) for flow in flows}

    def _ask_states(self, *request: Any, flow: Flow) -> States:
        jobs = [(job.queue, job.id) for job in flow.jobs.values()]
        return dict(zip(flow.jobs, self.workers.ask(*request, jobs), strict=True))

    def diary(self) -> Diary:
        return Diary(
            broker=self.plan.broker,
            patience=self.unit_ms,
            struck=self.struck,
            unlisted=self.unlisted,
            added=self.added,
            slowest={queue: self.workers.ask("slowest", queue) for queue in LONG_RUNS},
            **self.workers.ask("diary"),
        )

    def _worker_process(self) -> Workers:
        return self.stack.enter_context(worker_process(self.server, self.plan.patience))

    def broker(self, writable: bool = False) -> bq.Broker:
        """This thread's own connection."""
        opened = vars(self._own)
        if (name := "writer" if writable else "reader") not in opened:
            broker = self.server.connect(self.plan.patience, writable)
            opened[name] = self.stack.enter_context(broker)
        return opened[name]
