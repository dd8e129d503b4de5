"""Random repairs, with faults in the middle, strand no job, lose none and run none twice."""

import random
import threading
from collections import Counter
from contextlib import suppress

import pytest

from tests.support.bunqueue import eventually

SEEDS = range(4)
FLOWS, ROUNDS = 3, 4
POLICIES = [None, None, *["failParentOnFailure"] * 3, "ignoreDependencyOnFailure"]
FAULTS = ["cancel", "interrupt", "drop", "lose-reply", "cut-reply", "dead", "rival", "work"]


class Trial:
    def __init__(self, site, seed, faults):
        self.site, self.chance, self.faults = site, random.Random(seed), faults
        self.queue = f"q{seed}"
        self.children, self.tolerated, self.completed = {}, set(), set()
        self.runs, self.retries, self.history = Counter(), Counter(), []
        self.roots = [f"s{seed}-{number}" for number in range(FLOWS)]
        site.add(*[self.tree(root, 2, None) for root in self.roots])
        self.wire, self.broker = site.wired()

    def tree(self, job_id, depth, policy):
        number = self.chance.randint(depth == 2, 2) if depth else 0
        self.children[job_id] = ids = [f"{job_id}-{n}" for n in range(number)]
        # A tolerated failure is left failed, so only a leaf may have one.
        if policy == "ignoreDependencyOnFailure":
            self.tolerated.add(job_id)
            ids.clear()
        below = [self.tree(each, depth - 1, self.chance.choice(POLICIES)) for each in ids]
        return self.site.node(
            job_id, *below, queue=self.queue, **({policy: True} if policy else {})
        )

    def state(self, job_id):
        return self.site.state(job_id, self.queue)

    def work(self, failing=0.0):
        errors = {each: "boom" for each in self.children if self.chance.random() < failing}
        for job_id in self.site.driver.drain(self.queue, errors):
            assert job_id not in self.completed, f"{job_id} ran again: {self.history}"
            self.runs[job_id] += 1
            # BullMQ fails a marked parent when a worker takes it, without running it.
            if self.state(job_id) == "completed":
                needed = set(self.children[job_id]) - self.tolerated
                assert needed <= self.completed, f"{job_id} ran too early: {self.history}"
                self.completed.add(job_id)

    def plan(self, broker):
        return broker.repair(broker.flows(queue=self.queue))

    def run(self, repair, **how):
        with suppress(KeyboardInterrupt):
            repair.run(confirm=True, rate=None, timeout=0, **how)
        steps = repair.result.steps
        self.history.append([(step.key, step.outcome) for step in steps])
        self.retries.update(self.site.ids(s.key for s in steps if s.outcome in ("done", "unknown")))
        self.retries.update(self.site.ids(s.key for s in steps if "A first retry" in s.message))

    def faulty_repair(self):
        self.work(failing=0.6)
        repair, rival = self.plan(self.broker), self.plan(self.site.broker)
        if not repair.steps:
            return
        at, cancel, struck = self.chance.randrange(len(repair.steps)), threading.Event(), []

        def strike(progress):
            if progress.stage in ("Sending", "Finished") and progress.done >= at and not struck:
                struck.append(fault := FAULTS[self.faults.total() % len(FAULTS)])
                self.faults[fault] += 1
                self.history.append(fault)
                self.inject(fault, cancel, rival)

        self.run(repair, progress=strike, cancel=cancel)
        self.wire.on_request = lambda data: None

    def inject(self, fault, cancel, rival):
        match fault:
            case "cancel":
                cancel.set()
            case "interrupt":
                raise KeyboardInterrupt
            case "dead":
                self.wire.on_request = lambda data: "drop"
                self.wire.disconnect()
            case "rival":
                self.run(rival)
                self.work(failing=0.5)
            case "work":
                self.work(failing=0.5)
            case _:
                self.wire.fault_once(fault, self.site.RETRY)

    def finish(self):
        def repaired():
            self.work()
            self.run(self.plan(self.site.broker))
            return self.completed.issuperset(self.roots)

        try:
            eventually(repaired, 60)
        except AssertionError as error:
            states = {each: self.state(each) for each in self.children}
            raise AssertionError(f"stranded: {states} after {self.history}") from error
        assert all(self.state(each) == "failed" for each in self.children.keys() - self.completed)
        assert self.children.keys() - self.completed <= self.tolerated
        assert all(self.runs[each] <= 1 + self.retries[each] for each in self.children)


@pytest.mark.timeout(600)
def test_no_job_is_stranded_lost_or_run_twice(every_site):
    faults = Counter()
    for seed in SEEDS:
        trial = Trial(every_site, seed, faults)
        for _ in range(ROUNDS):
            trial.faulty_repair()
        trial.finish()
    assert set(faults) == set(FAULTS)
