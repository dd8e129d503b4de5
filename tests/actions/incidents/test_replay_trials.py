"""Replays from old readings, among retries and work, repeat nothing unsaid."""

import random
from collections import Counter

import pytest

import bqflow_widget as bq

SEEDS, MOVES = range(8), 10
POLICIES = [None, None, "failParentOnFailure"]


class Trial:
    """A job and its copies share a name. The broker's own client does the work."""

    def __init__(self, site, seed, seen):
        self.site, self.chance, self.seen = site, random.Random(seed), seen
        self.queue, self.root = f"q{seed}", f"s{seed}"
        self.brokers = [site.broker, site.connect()]
        self.names, self.successes, self.copy = {}, Counter(), None
        site.add(self.tree(self.root, 2, None))
        self.old = list(self.names)
        self.work(failing=0.7)
        self.readings = [site.broker.flow(self.root, self.queue)]

    def tree(self, job_id, depth, policy):
        self.names[job_id] = job_id
        number = self.chance.randint(depth == 2, 2) if depth else 0
        below = [
            self.tree(f"{job_id}-{n}", depth - 1, self.chance.choice(POLICIES))
            for n in range(number)
        ]
        return self.site.node(
            job_id, *below, queue=self.queue, **({policy: True} if policy else {})
        )

    def state(self, job_id):
        return self.site.state(job_id, self.queue)

    def work(self, failing=0.3):
        errors = {each: "boom" for each in self.old if self.chance.random() < failing}
        ran = set(self.site.driver.drain(self.queue, errors))
        self.successes.update(self.names[each] for each in ran if self.state(each) == "completed")

    def read(self):
        self.readings.append(self.site.broker.flow(self.root, self.queue))

    def retry(self):
        if not (failed := [each for each in self.old if self.state(each) == "failed"]):
            return
        try:
            job = self.chance.choice(self.brokers).job(failed[-1], self.queue)
            job.retry(confirm=True)
        except bq.ActionRefused:
            self.seen["retry refused"] += bool(self.copy)
        else:
            assert not self.copy, "a job of a replaced flow was retried"
            if self.chance.random() < 0.7:
                self.work()

    def replay(self):
        broker, reading = self.chance.choice(self.brokers), self.chance.choice(self.readings)
        try:
            created = broker.replay(reading, unfinished_only=True, confirm=True)
        except bq.ActionRefused as refusal:
            self.seen["second" if self.copy else "stale"] += "Nothing is left" not in str(refusal)
            return
        assert not self.copy, "the flow was replayed twice"
        copied = {job.name for job in created.jobs}
        assert not copied & set(self.successes), "finished work was copied"
        assert copied <= {job.name for job in reading.jobs.values() if not job.succeeded}
        self.copy = created
        self.names |= {job.id: job.name for job in created.jobs}
        self.seen["made"] += 1

    def run(self):
        self.chance.choice([self.retry, self.read])()
        for _ in range(MOVES):
            self.chance.choice([self.work, self.read, *[self.retry, self.replay] * 2])()
        self.work(failing=0)
        if not (self.copy and any("may still run" in note for note in self.copy.notes)):
            assert max(self.successes.values(), default=0) <= 1, self.successes


@pytest.mark.timeout(600)
def test_no_work_is_repeated_unsaid(site):
    seen = Counter()
    for seed in SEEDS:
        Trial(site, seed, seen).run()
    assert set(+seen) == {"made", "stale", "second", "retry refused"}
