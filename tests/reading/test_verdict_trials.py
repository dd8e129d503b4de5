"""The broker itself judges the verdict, on random flows with random policies and failures."""

import random
import time

import pytest

from tests.support.bunqueue import chain, node
from tests.support.outcomes import errors

POLICIES = [
    *[None] * 3,
    "failParentOnFailure",
    "continueParentOnFailure",
    "ignoreDependencyOnFailure",
    "removeDependencyOnFailure",
]
FLOWS = 40


class Trial:
    """One flow on queues of its own. After the set-up, its workers never fail a job."""

    def __init__(self, driver, seed):
        self.driver, self.random, self.seed = driver, random.Random(seed), seed
        self.queues = [f"t{seed}-a", f"t{seed}-b"]
        self.made = 0
        if self.random.random() < 0.25:
            jobs = chain(*[self.tree(0, linked=False) for _ in range(self.random.randint(2, 4))])
            self.last = jobs[-1]["id"]
        else:
            jobs = self.tree(3, linked=False)
            self.last = jobs[0]["id"]
        self.ids = [job["id"] for job in jobs]
        self.served = [queue for queue in self.queues if self.random.random() < 0.9]
        driver.push(jobs)

    def tree(self, depth, linked=True):
        chance = self.random.random
        self.made += 1
        job_id, options = f"t{self.seed}-{self.made}", {}
        width = self.random.randint(0 if linked else 1, 3) if depth else 0
        if linked and (policy := self.random.choice(POLICIES)):
            options[policy] = True
        if linked and chance() < 0.15:
            options["removeOnComplete"] = True
        if chance() < 0.1:
            options["priority"] = 2
        if linked and not width and chance() < 0.05:
            options["delay"] = 7_200_000
        children = [self.tree(depth - 1) for _ in range(width)]
        return node(job_id, *children, queue=self.random.choice(self.queues), **options)

    def step(self):
        job = self.driver.send("PULL", queue=self.random.choice(self.queues))["job"]
        if job and self.random.random() < 0.25:
            self.driver.send("FAIL", id=job["id"], error="boom")
        elif job:
            self.driver.send("ACK", id=job["id"], result=1)

    def finish_set_up(self):
        if self.random.random() < 0.1 and len(self.ids) > 2:
            self.driver.attempt("Cancel", id=self.random.choice(self.ids[1:-1]))
        if self.random.random() < 0.15:
            self.driver.send("Pause", queue=self.random.choice(self.queues))
        self.driver.register_worker(*self.served)

    def work(self):
        return [job for queue in self.served for job in self.driver.drain(queue)]

    def finished(self):
        return self.driver.state(self.last) == "completed"

    def apply(self, remedy, flow):
        if remedy.action == "resume_queue":
            self.driver.send("Resume", queue=flow.jobs[remedy.key].queue)
        else:
            self.driver.send(
                {"retry": "MoveToWait", "promote": "Promote"}[remedy.action], id=remedy.key
            )


def run_until_quiet(trials):
    quiet_rounds = 0
    while quiet_rounds < 3:
        time.sleep(0.05)
        quiet_rounds = 0 if [job for trial in trials for job in trial.work()] else quiet_rounds + 1


@pytest.mark.parametrize("first_seed", [0, 1000])
def test_the_broker_agrees_with_the_verdict(bunqueue, connect, first_seed):
    broker = connect(bunqueue, tcp=True, requests_per_minute=100_000)
    trials = [Trial(bunqueue, seed) for seed in range(first_seed, first_seed + FLOWS)]
    for round_number in range(12):
        for trial in trials:
            if round_number < 2 + trial.seed % 11:
                trial.step()
        time.sleep(0.05)  # Waiters are released between rounds, which keeps a seed's outcome fixed.
    for trial in trials:
        trial.finish_set_up()

    before = {trial: broker.flow(trial.last) for trial in trials}
    run_until_quiet(trials)
    for trial, flow in before.items():
        status = flow.why().status
        assert errors(flow) <= {"missing"}, (trial.seed, flow.findings)
        if status in ("running", "done") and not trial.finished():
            # Only a queue with no worker may stop it, and the verdict warned of that.
            later = broker.flow(trial.last)
            for blocker in later.why().blockers:
                assert blocker.cause == "no-worker", (trial.seed, later.why())
                warned = [w for w in flow.why().warnings if repr(blocker.detail) in w.message]
                assert warned, (trial.seed, flow.why(), later.why())
            assert later.why().status == "stuck"
        elif status in ("stuck", "failed"):
            assert not trial.finished(), (trial.seed, flow.why())
    statuses = [flow.why().status for flow in before.values()]
    assert min(statuses.count("running"), statuses.count("stuck")) >= 5
    assert statuses.count("unknown") <= 2

    applied = 0
    for _ in range(8):
        for trial in trials:
            applied += clear_blockers(trial, broker)
        run_until_quiet(trials)
    assert applied >= 10
    for trial in trials:
        causes = {blocker.cause for blocker in broker.flow(trial.last).why().blockers}
        assert trial.finished() or causes & {"no-worker", "missing", "stranded"}, trial.seed


def clear_blockers(trial, broker):
    if trial.finished():
        return 0
    flow = broker.flow(trial.last)
    due = [
        (blocker.cause, remedy)
        for blocker in flow.why().blockers
        for remedy in blocker.remedies
        if remedy.action and remedy.ready and blocker.needs_person
    ]
    for _, remedy in due:
        trial.apply(remedy, flow)
    left = {(b.cause, key) for b in broker.flow(trial.last).why().blockers for key in b.keys}
    assert not left & {(cause, remedy.key) for cause, remedy in due}, trial.seed
    return len(due)
