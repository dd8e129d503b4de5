"""One round: many flows on a new broker, from their creation to their repair."""

import signal
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import bqflow_widget as bq
from benchmarks.trials.findings import faults_in_findings
from benchmarks.trials.flows import USUAL_NAME, Flow
from benchmarks.trials.judge import (
    ENDED,
    STARVED_AFTER,
    Diary,
    Reading,
    States,
    has_finished,
    judge,
)
from benchmarks.trials.processes import LONGEST_REQUEST, Server, Workers, worker_process
from benchmarks.trials.remedies import Repair
from benchmarks.trials.results import AT_RANDOM, AT_REST, ONCE_STOPPED, WHILE_WAITING, Results
from benchmarks.trials.setups import LONG_RUNS, SOUND, Queue, Setup

_READERS = 8
_LIKE_JOBS = 6
_SLOTS = 1000
_STILL = 1.2
"""For how long nothing of a flow has moved when it is judged, in units of `patience`."""
_LOCK = 4
"""How long a BullMQ worker's lock lasts, in units of `patience`, as in bullmq.mjs."""


@dataclass(frozen=True)
class Plan:
    setup: Setup
    seeds: Sequence[int]
    patience: float = 1
    restarts: bool = False
    troubles: Sequence[Queue] = ()
    """By default, all that the setup can have."""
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


def _addition(flow: Flow) -> tuple[Any, ...]:
    return "add", flow.method, flow.argument, flow.second_add and flow.second_add[1]


class Round:
    def __init__(self, plan: Plan, stack: ExitStack) -> None:
        self.plan, self.stack = plan, stack
        troubles = plan.troubles or plan.setup.troubles
        self.flows = [Flow(seed, plan.setup, plan.patience, troubles) for seed in plan.seeds]
        self.queues = [*SOUND, *troubles]
        self.results = Results(flows=len(self.flows), follow=plan.follow)
        self.server = Server(plan.setup, plan.project, plan.restarts, stack)
        self.workers = self._worker_process()
        self.readers = stack.enter_context(ThreadPoolExecutor(_READERS))
        self.unit_ms = plan.patience * 1000
        self.added: dict[int, float] = {}
        self.struck = 0.0
        self.unlisted: set[Queue] = set(Queue) if plan.setup is Setup.PYTHON else set()
        self._loaded: list[tuple[Reading, bq.Flow]] = []
        self._own = threading.local()

    def run(self) -> Results:
        self._set_up()
        at_rest = threading.Event()
        with ThreadPoolExecutor(1) as background:
            watching = background.submit(self._read_when_still, at_rest)
            try:
                early = self._read_at_random()
                self.rest()
            finally:
                at_rest.set()
        self._let_evidence_ripen()
        self._judge_unaided(early, watching.result())
        rest = self.states(self.flows)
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

    def _judge_unaided(self, at_random: list[Reading], when_still: list[Reading]) -> None:
        rest, diary = self.states(self.flows), self.diary()
        stopped = {flow for flow in self.flows if not has_finished(flow, rest[flow])}
        last = {reading.flow: reading for reading in when_still if reading.flow in stopped}
        taken = [(AT_RANDOM, reading) for reading in at_random]
        taken += [(ONCE_STOPPED if last.get(r.flow) is r else WHILE_WAITING, r) for r in when_still]
        for when, reading in taken:
            states = rest[reading.flow]
            self.results.add(when, reading, states, *judge(reading, states, diary))
        self.results.stopped += len(stopped)
        self.results.ages += [
            (reading.began - self._still_since(flow, diary.moved)) / self.unit_ms
            for flow, reading in last.items()
        ]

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
        if Queue.OVERTAKEN in self.queues:
            self.workers.ask("addUrgent", Queue.OVERTAKEN, 3)
        self._add("second")
        for blow, (process, _) in victims.items():
            process.signal(blow)
        if self.plan.setup.has_server_fault:
            list(self.readers.map(self._calm, self.flows))
            self.set_server_fault(True)
        if Queue.PAUSED in self.queues:
            self.workers.ask("pause", Queue.PAUSED)
        self.struck = _now()

    def set_server_fault(self, faulty: bool) -> None:
        self.server.set_fault(faulty)
        self.workers.ask("setRefusing", faulty and self.plan.setup.refuses_writes)

    def _restart(self, options: dict[Queue, dict[str, Any]]) -> None:
        # A Bunqueue worker that outlives its broker drops good results along with stale ones, and
        # so goes on to make new faults after the verdict. BullMQ's workers reconnect.
        with_workers = options if self.plan.broker == "bunqueue" else {}
        self._for_each("stop", with_workers)
        self.server.restart()
        self._for_each("work", with_workers)
        started = [queue for queue in options if queue is not Queue.UNSTARTED]
        self.unlisted = set(map(Queue, self.workers.ask("reconnected", started)))
        if self.plan.setup.on_postgres:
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
            Queue.OWN_LIMITER: {"limiter": window | {"max": 1 + jobs[Queue.OWN_LIMITER] // 2}},
            Queue.OVERTAKEN: {"concurrency": 1},
            Queue.NO_LIMITER: {"backsOff": True},
            Queue.UNSTARTED: {"idle": "unstarted"},
            Queue.SUSPENDED: {"idle": "paused"},
            Queue.UNCHECKED: {"skipStalledCheck": True},
            Queue.HANGING: {"lockMs": 3 * self.unit_ms},
            Queue.CLOGGED: {"lockMs": 3 * self.unit_ms, "concurrency": 1},
        }
        # So that an evicted key of the stall check stays away for longer than `patience`.
        checks = {"stalledInterval": 3 * self.unit_ms} if self.plan.setup is Setup.EVICTING else {}
        return {
            queue: {"concurrency": _SLOTS} | checks | special.get(queue, {})
            for queue in self.queues
            if queue not in (Queue.ABSENT, Queue.FROZEN, Queue.KILLED)
        }

    def _add(self, stage: str) -> None:
        flows = [flow for flow in self.flows if flow.stage == stage]
        answers = [self.workers.send(*_addition(flow)) for flow in flows]
        self.added |= {flow.seed: a.result() for flow, a in zip(flows, answers, strict=True)}
        time.sleep(0.2 * self.plan.patience)

    def _read_at_random(self) -> list[Reading]:
        def trial(flow: Flow) -> Reading:
            if flow.stage == "live":
                self.added[flow.seed] = self.workers.ask(*_addition(flow))
                time.sleep(flow.head_start * self.plan.patience)
            return self.read(flow, self._calm(flow))

        started = []
        for flow in sorted(self.flows, key=lambda flow: flow.moment):
            time.sleep(max(0, self.struck + flow.moment * self.unit_ms - _now()) / 1000)
            started.append(self.readers.submit(trial, flow))
        return [future.result() for future in started]

    def _read_when_still(self, at_rest: threading.Event) -> list[Reading]:
        """Judges a flow each time that it has not moved for just over `patience`."""

        def trial(flow: Flow) -> Reading | None:
            states = self._calm(flow)
            return None if has_finished(flow, states) else self.read(flow, states)

        started, judged = [], {}
        with ThreadPoolExecutor(_READERS) as readers:
            while True:
                is_last = at_rest.is_set()
                asked_at = _now()
                moved, at_work = self.workers.ask("movement")
                for flow in self.flows:
                    if flow.seed not in self.added:
                        continue
                    since = self._still_since(flow, moved)
                    if judged.get(flow) == since:
                        continue
                    if flow.seed in at_work or asked_at < since + _STILL * self.unit_ms:
                        is_last = False
                    else:
                        judged[flow] = since
                        started.append(readers.submit(trial, flow))
                if is_last:
                    return [reading for future in started if (reading := future.result())]
                time.sleep(self.plan.patience / 10)

    def _still_since(self, flow: Flow, moved: Mapping[str, float]) -> float:
        due = self.added[flow.seed] + flow.longest_delay
        return max(self.struck, due, moved.get(str(flow.seed), 0))

    def _calm(self, flow: Flow) -> States:
        return self._ask_states("calm", flow.seed, flow=flow)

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
        reading = Reading(flow, states, began, _now(), verdict, after=states)
        if reading.status in ENDED:
            reading.after = self._ask_states("states", flow=flow)
        if both and verdict:
            self.results.compare(reading, ask(not whole), lambda: ask(whole))
        self._loaded += [(reading, loaded) for loaded in loads]
        for reason in faults_in_findings(reading, loads):
            self.results.miss(reading, reason)
        return reading

    def _let_evidence_ripen(self) -> None:
        """So that a verdict at rest has no excuse in time, unless like jobs were very slow."""
        diary = self.diary()
        ripe = [since + 10.2 * self.unit_ms for since in diary.hung.values()]
        ripe += [
            max(self.struck, self.added[flow.seed]) + STARVED_AFTER * self.unit_ms
            for flow in self.flows
            if any(job.queue is Queue.OVERTAKEN for job in flow.jobs.values())
        ]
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
            setup=self.plan.setup,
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
