"""The diff of two readings says what was done in between, on every broker."""

import random
import time
from collections import Counter
from itertools import count

import pytest

import bqflow_widget as bq
from tests.support import bullmq, bunqueue
from tests.support.bunqueue import driven_bunqueue, eventually
from tests.support.postgres import new_namespace

pytestmark = pytest.mark.slow


class Flows:
    """Each job has a queue of its own, named as the job is, so that a test chooses what runs."""

    def job(self, job_id, *children, **options):
        return self.node(job_id, *children, queue=job_id, name=f"step {job_id}", **options)

    def open(self, job_id):
        return self.broker.flow(self.key(job_id))

    def do(self, job_id, action, **arguments):
        return getattr(self.broker.job(self.key(job_id)), action)(**arguments)

    def refreshed(self, flow, status):
        return eventually(lambda: (new := self.broker.refresh(flow)).why().status == status and new)


class OnBunqueue(Flows):
    node, key = staticmethod(bunqueue.node), staticmethod(str)

    def __init__(self, driver, broker):
        self.driver, self.broker, self.add = driver, broker, driver.push

    def run(self, job_id, error=None):
        self.driver.fail(job_id, error) if error else self.driver.complete(job_id)


class OnBullMQ(Flows):
    node = staticmethod(bullmq.node)

    def __init__(self, driver):
        self.driver, self.broker, self.add = driver, driver.connect(writable=True), driver.add

    def key(self, job_id):
        return f"bull:{job_id}:{job_id}"

    def run(self, job_id, error=None):
        assert self.driver.drain(job_id, {job_id: error} if error else {}, most=1) == [job_id]


@pytest.fixture(params=["bullmq", "memory", "sqlite", "postgres"])
def flows(request, tmp_path):
    if request.param == "bullmq":
        yield OnBullMQ(request.getfixturevalue("bull6"))
        return
    settings = {}
    if request.param == "sqlite":
        settings["flags"] = ["--data-path", str(tmp_path / "jobs.db")]
    elif request.param == "postgres":
        settings["env"] = new_namespace(request.getfixturevalue("postgres"))
    with (
        driven_bunqueue(**settings) as driver,
        bq.connect(
            driver.url,
            tcp=driver.tcp,
            writable=True,
            storage=request.param,
            requests_per_minute=10_000,
        ) as broker,
    ):
        yield OnBunqueue(driver, broker)


def story(before, after):
    jobs = {**before.jobs, **after.jobs}
    return {jobs[key].id: each for key, each in before.diff(after).happened.items()}


def test_refresh_and_watch_stay_with_the_flow_when_its_job_is_detached_or_removed(flows, tmp_path):
    for n, (action, word) in enumerate(
        [("remove_child_dependency", "detached"), ("remove", "removed")]
    ):
        parent, child, sibling = (f"{name}{n}" for name in "PAB")
        flows.add(flows.job(parent, flows.job(child), flows.job(sibling)))
        flows.run(sibling)
        # Bunqueue removes no failed job, and detaches one only on PostgreSQL.
        if isinstance(flows, OnBullMQ) or (flows.driver.env and word == "detached"):
            flows.run(child, "boom")
        before = flows.open(child)
        with flows.broker.watch(before, poll=0.1) as watch:
            checks = watch.checks(timeout=60)
            next(checks)
            flows.do(child, action, confirm=True)
            flows.run(parent)
            watched = next(each.flow for each in checks if each.flow.why().status == "done")
        after = flows.refreshed(before, "done")
        saved = bq.load(flows.broker.refresh(after).save(tmp_path / "after.json"))
        for later in (after, watched, saved):
            assert later.root.id == parent
            assert story(before, later) == {child: (word,), parent: ("released", "completed")}
            diff = before.diff(later)
            assert f"stuck → done. {word.capitalize()}: step {child}" in diff.summary
            assert f">{word}<" in diff.to_svg()
        assert "detached or removed" in repr(before.diff(flows.open(parent)))


def test_a_detached_job_does_not_stand_in_for_a_flow_that_has_gone(flows):
    flows.add(flows.job("P", flows.job("A"), removeOnComplete=True))
    before = flows.open("A")
    flows.do("A", "remove_child_dependency", confirm=True)
    flows.run("P")
    with pytest.raises(bq.JobNotFound, match=r"flow of step P.*no longer on the broker"):
        eventually(lambda: flows.broker.refresh(before).root.id != "P")


def test_a_retry_that_fails_again_and_one_that_succeeds_and_is_removed(flows):
    flows.add(flows.job("P", flows.job("A", removeOnComplete=True)))
    flows.run("A", "boom")
    before = flows.open("A")
    flows.do("A", "retry", confirm=True)
    flows.run("A", "boom")
    again = flows.broker.refresh(before)
    assert story(before, again) == {"A": ("retried", "failed-again")}
    diff = before.diff(again)
    assert [each.description for each in diff.changed] == ["ran again, and failed again: boom"]
    assert 'still stuck. Retried: step A "A". Failed again: step A "A".' in diff.summary

    flows.do("A", "retry", confirm=True)
    flows.run("A"), flows.run("P")
    for after in (flows.refreshed(before, "done"), flows.open("P")):
        assert story(before, after)["A"] == ("retried", "completed", "removed")
        change = before.diff(after).changed[0]
        assert (change.after.name, change.description) == ("step A", "failed → done, then removed")
        assert not after.diff(before).happened


def test_results_that_the_broker_has_evicted_are_no_change():
    with driven_bunqueue() as driver, bq.connect(driver.url) as broker:
        driver.push(bunqueue.node("P", bunqueue.node("A"), queue="p"))
        driver.complete()
        before = broker.flow("P")
        driver.complete("p")
        driver.fill("other", 10_100)
        driver.drain("other")
        after = eventually(lambda: not (new := broker.flow("P")).jobs["A"].has_result and new)
    assert before.jobs["A"].has_result
    assert [change.key for change in before.diff(after).changed] == ["P"]


CONFIRM = {"confirm": True}
ACTIONS = {
    "retry": (CONFIRM, "retried"),
    "promote": ({}, "promoted"),
    "remove": (CONFIRM, "removed"),
    "remove_child_dependency": (CONFIRM, "detached"),
    "update_data": (CONFIRM, "edited"),
    "change_priority": ({}, "reprioritized"),
    "change_delay": ({}, "rescheduled"),
}
BY_A_PERSON = {happening for _, happening in ACTIONS.values()}


def random_flow(flows, chance, seed):
    ids = []

    def job(depth):
        ids.append(job_id := f"s{seed}-{len(ids)}")
        options = {"delay": 600_000} if not depth and chance.random() < 0.3 else {}
        if depth < 2 and chance.random() < 0.2:
            options["failParentOnFailure"] = True
        children = [job(chance.randrange(depth)) for _ in range(3 if depth else 0)]
        return flows.job(job_id, *children, **options)

    flows.add(job(2))
    return flows.open(chance.choice(ids))


def subtree(flow, key):
    keys = [key]
    for each in keys:
        keys += [child for child in flow.jobs[each].children if child in flow.jobs]
    return keys


def act(flows, flow, job, chance, numbers, taken):
    """Takes one allowed action, and gives what it should be said to have done to each job."""
    handle = flows.broker.job(job.key)
    allowed = [name for name in ACTIONS if name in handle.valid_actions]
    if not allowed or job.key == flow.root.key:
        return {}
    action = min(allowed, key=lambda name: taken[ACTIONS[name][1]] + 3 * chance.random())
    arguments = {
        "update_data": {"data": {"n": next(numbers)}},
        "change_priority": {"priority": next(numbers)},
        "change_delay": {"delay": 600_000 + next(numbers) * 1000},
    }.get(action, {})
    preview = handle.preview(action, **arguments)
    if not preview.allowed:
        return {}
    confirm, happening = ACTIONS[action]
    getattr(handle, action)(**arguments, **confirm)
    taken[happening] += 1
    # Where a removal leaves the job's children, they are only out of the flow's reach.
    below = {"detached": "detached", "removed": "gone"}.get(happening)
    said = dict.fromkeys(subtree(flow, job.key) if below else [], below) | {job.key: happening}
    return said | dict.fromkeys(preview.removes, "removed")


def test_the_diff_names_the_actions_that_were_taken_and_no_others(flows):
    taken, numbers = Counter(), count(1)
    for seed in range(5):
        chance = random.Random(seed)
        before = random_flow(flows, chance, seed)
        for _ in range(12):
            if not (jobs := [job for job in before.jobs.values() if not job.succeeded]):
                break
            job = chance.choice(sorted(jobs, key=lambda job: job.key))
            if job.state in ("waiting", "prioritized") and chance.random() < 0.6:
                fails = job.pending_failure or chance.random() < 0.6
                flows.run(job.id, "boom" if fails else None)
                done, ending = {}, "failed" if fails else "completed"
            else:
                done, ending = act(flows, before, job, chance, numbers, taken), None
            after = flows.broker.refresh(before)
            assert after.root.key == before.root.key
            happened = before.diff(after).happened
            said = {(key, one) for key, each in happened.items() for one in each}
            notable = {pair for pair in said if pair[1] in (*BY_A_PERSON, "gone", "added")}
            assert notable == set(done.items()), seed
            assert not ending or (job.key, ending) in said, seed
            before = after
    assert taken.keys() == BY_A_PERSON, taken


def test_a_job_that_is_added_under_a_removed_ones_id_was_not_retried(bull6):
    flows = OnBullMQ(bull6)
    flows.add(flows.job("P", flows.job("A"), flows.job("B")))
    flows.run("A", "boom")
    before = flows.open("P")
    flows.do("A", "remove", confirm=True)
    eventually(lambda: time.time() > before.captured_at.timestamp() + 0.002)
    bull6.on_queue(
        "A", "add", "step A", {}, {"jobId": "A", "parent": {"id": "P", "queue": "bull:P"}}
    )
    after = flows.broker.refresh(before)
    diff = before.diff(after)
    assert story(before, after) == {"A": ("replaced",)}
    assert diff.changed[0].description == "replaced by another job with its id; failed → waiting"
    assert "Replaced: step A" in diff.summary
    assert ">replaced<" in diff.to_svg()


def test_a_job_of_another_flow_is_not_taken_for_the_one_whose_id_it_has(bull6):
    flows = OnBullMQ(bull6)
    flows.add(flows.job("P", flows.job("A", removeOnComplete=True), flows.job("B")))
    before = flows.open("P")
    flows.run("A")
    eventually(lambda: time.time() > before.captured_at.timestamp() + 0.002)
    flows.add(flows.job("other", flows.job("A")))
    flows.run("A", "boom")
    assert story(before, flows.broker.refresh(before)) == {"A": ("completed", "removed")}
