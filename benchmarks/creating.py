"""Creating 10,000 jobs on Bunqueue, against the official client under Bun."""

import json
import tempfile
from contextlib import contextmanager

import bqflow_widget as bq
from benchmarks.measuring import medians, no_slower, timed
from tests.support.bunqueue import driven_bunqueue

OFFICIAL_ADD = """
    await producer.add(%s);
    const tree = %s;
    const start = performance.now();
    const made = await producer.add(tree);
    const seconds = (performance.now() - start) / 1000;
    const size = (node) => 1 + (node.children ?? []).reduce((sum, each) => sum + size(each), 0);
    return [seconds, size(made)];
"""


def report(regions):
    """A root, its regions, and 100 jobs below each region."""

    def fetch(shop):
        data = {"shop": shop, "month": "2026-11"}
        return {"name": "fetch", "queueName": "fetch", "data": data, "opts": {"attempts": 5}}

    def region():
        return {"name": "region", "queueName": "regions", "children": list(map(fetch, range(100)))}

    return {
        "name": "report",
        "queueName": "reports",
        "children": [region() for _ in range(regions)],
    }


@contextmanager
def new_broker(on_disk):
    """Each run gets an empty broker, and warms it and its own connection with a small flow."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--data-path", f"{folder}/jobs.db"] if on_disk else []
        with driven_bunqueue(flags=flags) as driver:
            yield driver


def ours(on_disk):
    tree, made = report(99), []
    with (
        new_broker(on_disk) as driver,
        bq.connect(driver.url, tcp=driver.tcp, writable=True) as broker,
    ):
        broker.add(report(1))
        seconds = timed(lambda: made.append(broker.add(tree)))
    assert len(made[0].keys) == 10_000
    assert not made[0].notes
    return seconds


def official(on_disk):
    with new_broker(on_disk) as driver:
        seconds, size = driver.official(
            OFFICIAL_ADD % (json.dumps(report(1)), json.dumps(report(99)))
        )
    assert size == 10_000
    return seconds


def row(storage, on_disk):
    times = medians(lambda: ours(on_disk), lambda: official(on_disk))
    return no_slower(f"Create 10,000 jobs {storage}, against the official `add`", *times, 1.5)


def measure():
    yield row("on SQLite", on_disk=True)
    yield row("in memory", on_disk=False)
