"""Through restarts, roll-backs and deletions, a watch ends up equal to a fresh load."""

import random
import shutil
import sqlite3
from contextlib import ExitStack, closing

import pytest

import bqflow_widget as bq
from bqflow_widget.demo.bullmq import redis_server
from bqflow_widget.demo.process import free_ports
from tests.support import bullmq, bunqueue
from tests.support.outcomes import outcome

LEAVES = {f"R{r}": [f"A{r}{n}" for n in range(4)] for r in range(3)}
IDS = ["P", *LEAVES, *[leaf for leaves in LEAVES.values() for leaf in leaves]]


def tree(node, **options):
    regions = [node(r, *[node(a, **options) for a in LEAVES[r]], **options) for r in LEAVES]
    return node("P", *regions, **options)


class World:
    """A broker with one flow, that can be killed and started from an earlier copy of its data."""

    def __init__(self, folder):
        self.data, self.copy, self.ports = folder / "data", folder / "copy", free_ports(2)
        self.running = ExitStack()
        self.data.mkdir()
        self.start()
        self.add()
        self.save()

    def restart(self, *, empty):
        self.kill()
        shutil.rmtree(self.data)
        self.data.mkdir()
        if not empty:
            shutil.copy(self.copy, self.data / "saved")
        self.start()

    def kill(self):
        self.driver.server.process.kill()
        self.running.close()


class Redis(World):
    flags = ()

    def start(self):
        flags = ("--dir", str(self.data), "--dbfilename", "saved", *self.flags)
        server = self.running.enter_context(redis_server(*flags, port=self.ports[0]))
        self.driver = self.running.enter_context(bullmq.driving(server))

    def key(self, job_id):
        return f"bull:q:{job_id}"

    def add(self):
        self.driver.add(tree(bullmq.node))

    def save(self):
        self.driver.redis.save()
        shutil.copy(self.data / "saved", self.copy)

    def work(self, fail):
        self.driver.drain(errors=dict.fromkeys(IDS, "boom") if fail else {}, most=1 if fail else 3)

    def delete(self, job_id):
        """As an eviction does, with no event."""
        self.driver.redis.delete(self.key(job_id))
        self.driver.redis.lrem("bull:q:wait", 0, job_id)


class RedisWithoutEvents(Redis):
    flags = ("--rename-command", "XREAD", "")


class Bunqueue(World):
    def start(self):
        flags = ["--data-path", str(self.data / "saved")]
        broker = bunqueue.driven_bunqueue(flags=flags, ports=self.ports)
        self.driver = self.running.enter_context(broker)

    def key(self, job_id):
        return job_id

    def add(self):
        self.driver.push(tree(bunqueue.node, durable=True))

    def save(self):
        with (
            closing(sqlite3.connect(self.data / "saved")) as live,
            closing(sqlite3.connect(self.copy)) as copy,
        ):
            live.backup(copy)

    def work(self, fail):
        for job in self.driver.send("PULLB", queue="q", count=1 if fail else 3)["jobs"]:
            self.driver.send("FAIL" if fail else "ACK", id=job["id"], error="boom", result="ok")

    def delete(self, job_id):
        self.driver.attempt("Cancel", id=job_id)


def picture(flow):
    present = {k: (j.state, j.created_at) for k, j in flow.jobs.items() if j.state != "missing"}
    return present, outcome(flow)


def fresh_picture(broker, world, watched):
    """From the top of what the watch shows, unless the flow's own root is there."""
    for key in dict.fromkeys([world.key("P"), watched.root.key, *watched.jobs]):
        try:
            return picture(broker.flow(key))
        except bq.JobNotFound:
            continue
    return {}, ("unknown", ("unknown", watched.root.key))


def catch_up(checks, broker, world, history):
    seen = None
    for update, _ in zip(checks, range(60), strict=False):
        if update.connected:
            seen = picture(update.flow), fresh_picture(broker, world, update.flow)
            if seen[0] == seen[1]:
                return update.flow
    raise AssertionError(f"After {history}, the watch and a fresh load differ: {seen}")


@pytest.fixture(params=[Redis, RedisWithoutEvents, Bunqueue])
def world(request, tmp_path):
    made = request.param(tmp_path)
    with made.running:
        yield made


@pytest.mark.parametrize("seed", range(2))
def test_a_watch_ends_up_equal_to_a_fresh_load(world, connect, seed):
    chance = random.Random(seed)
    moves = {
        "work": lambda: world.work(fail=False),
        "fail": lambda: world.work(fail=True),
        "save": world.save,
        "delete": lambda: world.delete(chance.choice(IDS[:8])),
        "delete the root": lambda: world.delete("P"),
        "roll back": lambda: world.restart(empty=False),
        "renew": lambda: (world.restart(empty=True), world.add()),
    }
    plan = [*moves, "work", "work", "work", "delete"]
    chance.shuffle(plan)
    broker = connect(
        world.driver, **({"requests_per_minute": 10**6} if type(world) is Bunqueue else {})
    )
    with broker.watch(world.key("P"), poll=0.05) as watch:
        checks = watch.checks(timeout=240)
        for done, move in enumerate(plan, 1):
            moves[move]()
            catch_up(checks, broker, world, plan[:done])


def test_lost_work_is_not_left_done_and_a_lost_flow_is_said_to_be_gone(world, connect):
    broker = connect(world.driver)
    slow_poll = 0.05 if type(world) is RedisWithoutEvents else 600
    with broker.watch(world.key("P"), poll=slow_poll) as watch:
        checks = watch.checks(timeout=120)
        next(checks)
        world.work(fail=False)
        assert catch_up(checks, broker, world, "work").why().counts["completed"] == 3
        world.restart(empty=False)
        assert "completed" not in catch_up(checks, broker, world, "a roll-back").why().counts
        world.restart(empty=True)
        gone = catch_up(checks, broker, world, "an empty restart")
        assert (gone.why().status, gone.why().counts) == ("unknown", {"missing": len(IDS)})
        assert "no longer on the broker" in gone.findings[0].message
        world.add()
        assert catch_up(checks, broker, world, "the same ids").why().status == "stuck"
