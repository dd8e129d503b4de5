"""Seeded flows, and what their handlers will do. Times are in units of `patience`."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from benchmarks.trials.setups import LEAVES_ONLY, LONG_RUNS, SOUND, Queue, Setup

TOLERANT = ("continueParentOnFailure", "ignoreDependencyOnFailure", "removeDependencyOnFailure")
POLICIES = ("failParentOnFailure", *TOLERANT)
SHAPES = {
    "bullmq": ("tree", "tree", "tree", "wide", "deep", "steps", "polling"),
    "bunqueue": ("tree", "tree", "tree", "wide", "deep", "steps", "chain", "fan-in", "fan-out"),
}
_STEP_JOBS = ("steps", "polling")
USUAL_NAME = "resize"
"""Each round first completes some jobs of this name, so that there are like jobs to compare."""
TWO_HOURS_MS = 7_200_000
WINDOW = 4
"""Verdicts are taken over this long, but for some on jobs that run long."""
_DURATIONS = {
    Queue.BACKLOG: 0.1,
    Queue.NO_LIMITER: 0,
    Queue.SLOW: 1.5,
    **dict.fromkeys(LONG_RUNS, 0),
}
_KILLED_OR_FROZEN = (Queue.FROZEN, Queue.KILLED, Queue.RELIEVED, Queue.UNCHECKED)


@dataclass
class Job:
    id: str
    queue: Queue
    name: str = USUAL_NAME
    options: dict[str, Any] = field(default_factory=dict)
    script: dict[str, Any] = field(default_factory=dict)
    """What the handler does: see `handle` in workers.mjs."""
    children: list["Job"] = field(default_factory=list)
    waves: list[list["Job"]] = field(default_factory=list)
    """Children that the handler adds while it runs."""
    after: list["Job"] = field(default_factory=list, repr=False)
    """The step before it, in a Bunqueue chain or tree."""

    @property
    def needs(self) -> list["Job"]:
        return [*self.children, *self.added, *self.after]

    @property
    def added(self) -> list["Job"]:
        return [job for wave in self.waves for job in wave]

    @property
    def is_tolerated(self) -> bool:
        return any(policy in self.options for policy in TOLERANT)

    def node(self, children: Sequence[dict[str, Any]] | None = None) -> dict[str, Any]:
        """As a FlowProducer takes it."""
        waves = [[job.node() for job in wave] for wave in self.waves]
        below = [job.node() for job in self.children] if children is None else children
        return {
            "name": self.name,
            "queueName": self.queue,
            "data": self.script | ({"waves": waves} if waves else {}),
            "opts": {"jobId": self.id, **self.options},
        } | ({"children": below} if below else {})


class Flow:
    """The same seed, broker and settings give the same flow."""

    def __init__(self, seed: int, setup: Setup, patience: float, troubles: Sequence[Queue]) -> None:
        self.seed, self._setup, broker = seed, setup, setup.broker
        self.random = rng = random.Random(f"{broker} {seed}")
        self.jobs: dict[str, Job] = {}
        self._is_plain = setup.has_python_workers or setup is Setup.BULLMQ_5_7
        """No handler adds children or delays its job."""
        self.shape = rng.choice(
            [shape for shape in SHAPES[broker] if not (self._is_plain and shape in _STEP_JOBS)]
        )
        self.stage = rng.choices(["first", "second", "live"], [1, 2, 4])[0]
        """When it is added: before a restart, before the faults, or just before its verdict."""
        if setup.has_server_fault:
            self.stage = "second"
        self.moment = rng.uniform(0, WINDOW)
        self.head_start = rng.uniform(0, 0.3)
        """How long a live flow runs before its verdict."""
        self.broker, self._unit_ms = broker, patience * 1000
        self._troubles = rng.choices(troubles, k=rng.choices([0, 1, 2], [7, 11, 2])[0])
        self._failure_rate = rng.choice([0, 0.3])
        self._removes_all = rng.random() < 0.05
        self.second_add: tuple[str, dict[str, Any]] | None = None
        """The finding that it should earn, and what is added."""
        if broker == "bullmq" and Queue.ABSENT in troubles and rng.random() < 0.03:
            self.shape = "added-twice"
        self.method, self.argument = self._build()
        needed = {other.id for job in self.jobs.values() for other in job.needs}
        self.last = [job for job in self.jobs.values() if job.id not in needed]
        # Any job that is sure to be on the broker, and to lead to the others.
        lasting = [job for job in self._declared() if not _may_vanish(job)]
        intact = not any(map(_may_vanish, self.jobs.values()))
        self.asked = rng.choice(lasting) if intact else self.last[0]
        root = self.last[0]
        if broker == "bullmq" and not (self.second_add or _may_vanish(root)) and rng.random() < 0.1:
            self.second_add = "add-dropped", Job(root.id, root.queue, script={"new": 1}).node()

    @property
    def longest_delay(self) -> int:
        """In ms, of those that the trial waits for."""
        delays = [job.options.get("delay", 0) for job in self.jobs.values()]
        return max(delay % TWO_HOURS_MS for delay in delays)

    def _build(self) -> tuple[str, list[Any]]:
        rng = self.random
        if self.shape == "chain":
            steps = [self._job(first=True)]
            for _ in range(rng.randint(1, 4)):
                steps.append(self._job(after=steps[-1]))
            return "addChain", [[step.node() for step in steps]]
        if self.shape == "fan-in":
            final = self._job()
            final.children = [self._job(child=True, first=True) for _ in range(rng.randint(2, 5))]
            return "addBulkThen", [[job.node() for job in final.children], final.node([])]
        if self.shape == "fan-out":
            start = self._job(first=True)
            later = [self._job(after=start).node() for _ in range(rng.randint(2, 3))]
            return "addTree", [start.node(later)]
        if self.shape == "added-twice":
            return "add", [self._added_twice()]
        if self.shape in _STEP_JOBS:
            return "add", [self._step_job().node()]
        widths = {
            "tree": [(1, 3), (0, 2), (0, 1)],
            "wide": [(6, 14)],
            "deep": [(1, 1)] * rng.randint(2, 6),
        }
        return "add", [self._tree(widths[self.shape]).node()]

    def _tree(self, widths: Sequence[tuple[int, int]], child: bool = False) -> Job:
        width = self.random.randint(*widths[0]) if widths else 0
        job = self._job(child=child, first=not width)
        job.children = [self._tree(widths[1:], child=True) for _ in range(width)]
        if any("continueParentOnFailure" in below.options for below in job.children):
            self._may_start_early(job)
        return job

    def _added_twice(self) -> dict[str, Any]:
        """The root keeps its id, and its children get new ones. They wait for the second add."""
        # PostgreSQL records no second add of a flow, and one more child may well be meant.
        width = self.random.randint(2 if self._setup.on_postgres else 1, 3)
        root = self._job(queue=Queue.HEALTHY)
        root.options.pop("removeOnComplete", None)
        for n in range(2 * width):
            script = {"flow": self.seed, "ms": 1 + n % width}
            made_up = UUID(int=self.random.getrandbits(128), version=4)  # As FlowProducer's are.
            child = Job(str(made_up), Queue.ABSENT, script=script)
            self.jobs[child.id] = child
            root.children.append(child)
        nodes = [child.node() for child in root.children]
        self.second_add = "added-again", root.node(nodes[width:])
        return root.node(nodes[:width])

    def _step_job(self) -> Job:
        rng = self.random
        parent = self._job() if rng.random() < 0.5 else None
        step = self._job(child=parent is not None)
        step.script["polling"] = self.shape == "polling"
        for _ in range(rng.randint(1, 3)):
            leader = self._job(child=True)
            others = [self._job(child=True, queue=leader.queue) for _ in range(rng.randint(0, 2))]
            step.waves.append([leader, *others])
        if parent:
            parent.children = [step]
            if "continueParentOnFailure" in step.options:
                self._may_start_early(parent)
        return parent or step

    def _may_start_early(self, job: Job) -> None:
        job.script["mayStartEarly"] = True
        # There, moveToWaitingChildren does not hold a parent that was released early.
        job.script["polling"] = self._setup.on_postgres

    def _job(
        self,
        child: bool = False,
        first: bool = False,
        after: Job | None = None,
        queue: Queue | None = None,
    ) -> Job:
        """`first` is for a job that waits for no other."""
        rng = self.random
        sound = SOUND if child else SOUND[:2]
        troubled = self._troubles and rng.random() < (0.5 if first else 0.25)
        queue = queue or rng.choice(self._troubles if troubled else sound)
        # A job that is added before its queue has the fault would not show it.
        if queue in LEAVES_ONLY and not (first and child and self.stage != "first"):
            queue = Queue.HEALTHY
        job = Job(f"f{self.seed}-{len(self.jobs)}", queue, after=[after] if after else [])
        self.jobs[job.id] = job
        job.options = self._options(queue, child, removable=child or first)
        duration = 0.4 if queue in _KILLED_OR_FROZEN else rng.uniform(0, 0.2)
        job.script = {"flow": self.seed, "ms": self._ms(_DURATIONS.get(queue, duration))}
        if queue is Queue.CLOGGED:
            job.script["hangs"] = True
        elif queue is Queue.OVERTAKEN:
            # BullMQ takes jobs with no priority first, and Bunqueue takes them last.
            job.options.pop("lifo", None)
            job.options["priority"] = int(self.broker == "bullmq")
        elif queue is Queue.FEW_FAILURES_KEPT:
            job.options = {"removeOnFail": rng.choice([2, {"count": 2}])}
            job.script["fails"] = 99
        elif self.broker == "bunqueue" and child and rng.random() < 0.02:
            self._give_ttl(job, first)
        elif queue in LONG_RUNS and first and self.stage == "second":
            self._run_long(job)
        elif rng.random() < self._failure_rate:
            job.script["fails"] = rng.choice([1, 99, 99])
            job.script["givesUp"] = rng.random() < 0.15
        elif first and queue in SOUND and child and rng.random() < 0.03:
            job.options["delay"] = TWO_HOURS_MS
            # Only on Bunqueue is so long a delay a fault, and the trial cannot wait for it.
            job.script["lost"] = self.broker == "bullmq" or rng.random() < 0.5
        elif first and rng.random() < 0.1:
            job.options["delay"] = self._ms(rng.uniform(0.1, 2))
        elif queue in SOUND and not self._is_plain and rng.random() < 0.05:
            job.script["putsOff"] = rng.randint(1, 3)
        return job

    def _options(self, queue: Queue, child: bool, removable: bool) -> dict[str, Any]:
        rng = self.random
        options: dict[str, Any] = {"attempts": rng.choice([1, 1, 2, 3]), "backoff": self._ms(0.1)}
        if child and rng.random() < 0.5:
            options[rng.choice(self._policies)] = True
        if rng.random() < 0.1:
            options["priority"] = rng.randint(1, 3)
        elif rng.random() < 0.05:
            options["lifo"] = True
        limits = self.broker == "bullmq"
        if self._removes_all or (removable and rng.random() < 0.08):
            options["removeOnComplete"] = True
        elif limits and queue is Queue.TRIMMED:
            options["removeOnComplete"] = rng.choice([5, {"count": 5}, {"age": 1}])
        if removable and rng.random() < 0.08:
            options["removeOnFail"] = rng.choice([True, {"count": 10_000}]) if limits else True
        return options

    @property
    def _policies(self) -> list[str]:
        """A parent that starts early removes its other children, which only newer Node can do."""
        able = not (self._setup.has_old_workers or self._setup.has_python_workers)
        return [policy for policy in POLICIES if able or policy != "continueParentOnFailure"]

    def _give_ttl(self, job: Job, first: bool) -> None:
        """An ample one, or one that ends before the job is due."""
        job.options = {"attempts": 1}
        job.script["ttl"] = TWO_HOURS_MS
        if first and self.random.random() < 0.75:
            job.script |= {"ttl": self._ms(1), "expires": True}
            job.options["delay"] = self._ms(2)

    def _run_long(self, job: Job) -> None:
        rng = self.random
        if job.queue is Queue.CRAWLING:
            job.script |= {"ms": self._ms(12), "reportsProgress": True}
        else:
            job.script["hangs"] = True
            if rng.random() < 0.25:
                job.name = f"only-{job.id}"
        if rng.random() < 0.6:
            self.moment = rng.uniform(10, 11)

    def _declared(self) -> Iterator[Job]:
        added = {other.id for job in self.jobs.values() for other in job.added}
        return (job for job in self.jobs.values() if job.id not in added)

    def _ms(self, units: float) -> int:
        return round(units * self._unit_ms)


def _may_vanish(job: Job) -> bool:
    ways = ("removeOnComplete", "removeOnFail", "continueParentOnFailure")
    return bool(job.script.get("lost") or job.script.get("expires")) or any(
        way in job.options for way in ways
    )
