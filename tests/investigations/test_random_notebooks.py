"""Whatever a notebook does, Run All tells the same story and sends nothing."""

import random
from functools import partial

import pytest

import bqflow_widget as bq
from tests.support.investigations import Kernel, attempt, facts, fail

NOTEBOOKS, CELLS = 3, 7

READS = {
    "flow": lambda broker, key: broker.flow(key),
    "why": lambda broker, key: broker.why(key),
    "details": lambda broker, key: broker.details(key),
    "find": lambda broker, key: broker.find(key[-3:]).flows(),
    "missing": lambda broker, key: broker.flow(key + "-none"),
    "refresh": lambda broker, key: broker.refresh(broker.flow(key)),
    "state": lambda broker, key: broker.job(key).get_state(),
    "preview": lambda broker, key: broker.job(key).preview("retry"),
}
WRITES = {
    "retry": lambda broker, key: broker.job(key).retry(confirm=True),
    "unconfirmed": lambda broker, key: broker.job(key).retry(),
    "log": lambda broker, key: broker.job(key).log("looked at"),
    "repair": lambda broker, key: broker.repair(broker.flow(key)).run(confirm=True, rate=None),
    "add": lambda broker, key: broker.add_chain([{"name": "step", "queueName": "added"}] * 2),
}
STEPS = READS | WRITES


def random_cells(chance, keys):
    def step():
        return chance.choice(list(chance.choice([READS, READS, WRITES]))), chance.choice(keys)

    return {f"cell {n}": [step() for _ in range(chance.choice([1, 1, 2, 3]))] for n in range(CELLS)}


def run(kernel, broker, name, steps):
    def cell():
        return [attempt(partial(STEPS[step], broker, key)) for step, key in steps]

    return facts(kernel.run(name, cell, code=repr(steps)))


def run_all(kernel, broker, cells):
    return {name: run(kernel, broker, name, steps) for name, steps in cells.items()}


def writes_in(path):
    return [entry for entry in bq.investigation(path).entries if entry.is_write]


def can_be_run_twice(steps, front_end, was_refused):
    """With cell ids, only a refresh or a refusal is new when repeated. With none, any write is."""
    names = {name for name, _ in steps}
    if front_end != "lab":
        return len(steps) == 1 and names <= READS.keys() - {"refresh", "state"}
    return not was_refused and not names & {"refresh", "state"}


@pytest.mark.parametrize("front_end", Kernel.FRONT_ENDS)
def test_run_all_gives_the_same_and_sends_nothing(site, kernel, tmp_path, front_end):
    for seed in range(NOTEBOOKS):
        chance, path = random.Random(f"{front_end} {seed}"), tmp_path / f"{seed}.bqflow"
        ids = [f"A-{seed}", f"B-{seed}"]
        cells = random_cells(chance, fail(site, *ids))
        online = partial(site.connect, investigation=path)
        offline = partial(bq.connect, investigation=path)

        kernel.front_end, live, story = front_end, online(), {}
        for name, steps in cells.items():
            story[name] = run(kernel, live, name, steps)
            again = chance.choice(list(story)) if front_end == "lab" else name
            refused = {e.cell.id for e in live.investigation.entries if e.outcome == "refused"}
            if can_be_run_twice(cells[again], front_end, again in refused):
                assert run(kernel, live, again, cells[again]) == story[again], (again, cells)
        record, writes = list(live.record), writes_in(path)

        site.driver.drain("q", dict.fromkeys(ids, "a new incident"))
        logs = [site.broker.details(site.key(each)).logs for each in ids]
        for broker in (offline(), online()):
            assert run_all(kernel, broker, cells) == story, cells
            assert list(broker.record) == record

        if front_end == "lab":
            kernel.front_end = "nbclient"
            assert run_all(kernel, offline(), cells) == story, cells
            kernel.front_end = "lab"

        broker = online()
        run(kernel, broker, "added", [(name, site.key(ids[0])) for name in ("flow", "details")])
        if front_end != "script":
            run(kernel, broker, "added too", [("refresh", site.key(ids[1]))])
        assert run_all(kernel, broker, cells) == story, cells

        for left_out, steps in cells.items():
            rest = {name: cells[name] for name in cells if name != left_out}
            told = run_all(kernel, offline(), rest)
            if front_end != "script" and len(steps) == 1 and steps[0][0] in READS:
                assert told == {name: story[name] for name in rest}, (left_out, cells)
        run_all(kernel, online(), dict(chance.sample(list(cells.items()), CELLS - 1)))

        assert writes_in(path) == writes, cells
        assert [site.broker.details(site.key(each)).logs for each in ids] == logs
        assert [site.state(each) for each in ids] == ["failed", "failed"]
