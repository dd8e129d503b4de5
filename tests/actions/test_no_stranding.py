"""Random allowed actions on random flows leave nobody stranded, and lose no job unasked."""

import random
from collections import Counter
from functools import partial

import bqflow_widget as bq
from bqflow_widget.actions.catalog import ACTIONS
from bqflow_widget.flow.job import UNSTARTED
from tests.actions.helpers import raw
from tests.support.bunqueue import chain, eventually, node

SEEDS = range(20)
MOVES = 14
RISKY = ["retry", "promote", "remove", "remove_child_dependency", "remove_unprocessed_children"]
POLICIES = [
    *[None] * 4,
    *("failParentOnFailure", "continueParentOnFailure"),
    *("ignoreDependencyOnFailure", "removeDependencyOnFailure"),
]
OPTIONS = [{}, {}, {"ttl": 3_600_000}, {"groupId": "g"}, {"priority": 3, "lifo": True}]
ARGUMENTS = {
    "update_data": {"data": {"edited": True}},
    "update_progress": {"progress": 50},
    "change_delay": {"delay": 60_000},
    "change_priority": {"priority": 2},
    "log": {"message": "seen"},
}


def random_flow(chance, prefix):
    """Each job has a queue of its own, so that the test chooses which one a worker takes."""
    ids = []
    # The broker itself strands a parent that has both a removed and an ignored child.
    tidy = chance.random() < 0.3

    def job(depth, siblings=None):
        key = f"{prefix}-{len(ids)}"
        ids.append(key)
        options = {"delay": 60_000} if chance.random() < 0.15 else {}
        options |= chance.choice(OPTIONS)
        if tidy and chance.random() < 0.4:
            options["removeOnComplete"] = True
        if siblings is not None and (policy := chance.choice(POLICIES[: 5 if tidy else None])):
            options[policy] = True
        after = [chance.choice(siblings)[0]["id"]] if siblings and chance.random() < 0.5 else []
        children = []
        for _ in range(chance.randint(depth == 2, 3) if depth else 0):
            children.append(job(depth - 1, children))
        return node(key, *children, queue=key, after=after, **options)

    return (chain(*[job(0) for _ in range(4)]) if chance.random() < 0.2 else job(2)), ids


class Run:
    def __init__(self, driver, broker, seed):
        self.driver, self.broker = driver, broker
        self.chance = random.Random(seed)
        flow, self.ids = random_flow(self.chance, f"s{seed}")
        driver.push(flow)
        self.completed, self.removed, self.history = set(), set(), []

    def present(self):
        return [job for key in self.ids if (job := raw(self.driver, key))]

    def work(self, job, fail=False, finish=True):
        key = job["id"]
        if job["state"] != "active" and not self.driver.send("PULL", queue=key)["job"]:
            return
        if fail:
            self.driver.send("FAIL", id=key, error="boom")
        elif finish:
            assert key not in self.completed, f"{key} ran twice: {self.history}"
            self.driver.send("ACK", id=key, result=key)
            self.completed.add(key)

    def act(self, key, action):
        job = self.broker.job(key)
        arguments = ARGUMENTS.get(action, {})
        preview = job.preview(action, **arguments)
        if not preview.allowed:
            return
        confirm = {"confirm": True} if ACTIONS[action].needs_confirmation else {}
        try:
            getattr(job, action)(**arguments, **confirm)
        except bq.ActionRefused:  # The broker releases parents in its own time.
            return
        self.history.append((action, key))
        self.removed.update(preview.removes)
        assert all(raw(self.driver, gone) is None for gone in preview.removes)
        for parent in preview.releases:
            eventually(lambda: self.driver.state(parent) != "waiting-children")  # noqa: B023

    def move(self):
        if not (jobs := [job for job in self.present() if job["state"] != "completed"]):
            return
        job = self.chance.choice(jobs)
        if self.chance.random() < 0.45:
            ready = [job for job in jobs if job["state"] in ("waiting", "prioritized", "active")]
            fail, finish = self.chance.random() < 0.4, self.chance.random() < 0.7
            self.work(self.chance.choice(ready or jobs), fail, finish)
        else:
            valid = self.broker.job(job["id"]).valid_actions
            risky = [action for action in valid if action in RISKY]
            self.act(job["id"], self.chance.choice([*valid, *risky * 6]))

    def look(self, broker):
        """Gives removals as they would be confirmed later, each with the keys that it may take."""
        jobs = [broker.job(job["id"]) for job in self.present()]
        removals = [
            (partial(getattr(job, action), confirm=True), preview.removes)
            for job in jobs
            for action in ("remove_unprocessed_children", "remove")
            if (preview := job.preview(action)).allowed
        ]
        removals = self.chance.sample(removals, min(2, len(removals)))
        if jobs:
            flow = broker.flow(jobs[0].key)
            unstarted = [key for key, job in flow.jobs.items() if job.state in UNSTARTED]
            removals.append((partial(broker.remove_flow, flow, confirm=True), unstarted))
        return removals

    def confirm(self, removal, shown):
        before = {job["id"] for job in self.present()}
        try:
            removal()
            outcome = "done"
        except bq.ActionRefused as refusal:
            outcome, shown = type(refusal).__name__, ()
        gone = before - {job["id"] for job in self.present()}
        assert gone <= set(shown), self.history
        self.history.append((outcome, sorted(gone)))
        self.removed |= gone
        return outcome

    def finish(self):
        """With workers that succeed, and our own retry and promote, every job must complete."""

        def all_completed():
            left = [job for job in self.present() if job["state"] != "completed"]
            for job in left:
                if job["state"] in ("failed", "delayed"):
                    self.act(job["id"], "retry" if job["state"] == "failed" else "promote")
                elif (
                    job["state"] == "waiting-children" and job["runAt"] > job["createdAt"] + 50_000
                ):
                    self.driver.attempt("Promote", id=job["id"])  # See test_postgres.py.
                    self.work(job)
                else:
                    self.work(job)
            self.left = [(job["id"], job["state"], job["dependsOn"]) for job in left]
            return not left

        try:
            eventually(all_completed)
        except AssertionError as error:
            raise AssertionError(f"stranded: {self.left} after {self.history}") from error
        assert set(self.ids) == self.completed | self.removed, self.history
        assert not self.completed & self.removed


def test_nobody_is_stranded_and_no_job_is_lost(deployment, connect):
    driver, plain = deployment
    broker = connect(driver, url=plain.address, requests_per_minute=10_000)
    made = Counter()
    for seed in SEEDS:
        run = Run(driver, broker, seed)
        for _ in range(MOVES):
            run.move()
        run.finish()
        made.update(action for action, _ in run.history)
    assert all(made[action] for action in RISKY), made


def test_a_removal_from_a_stale_reading_takes_only_what_was_shown(driver, connect):
    looking, acting = (connect(driver, requests_per_minute=10_000) for _ in range(2))
    outcomes = Counter()
    for seed in SEEDS:
        run = Run(driver, acting, seed)
        for job in run.present():
            if job["state"] in ("waiting", "prioritized") and run.chance.random() < 0.5:
                run.work(job, fail=True)
        removals = run.look(looking)
        for job in run.present():
            if job["state"] == "failed" and run.chance.random() < 0.5:
                run.act(job["id"], "retry")
        run.move()
        outcomes.update(run.confirm(*removal) for removal in removals)
        run.finish()
    assert outcomes["done"], outcomes
    assert outcomes["ConfirmationRequired"], outcomes
