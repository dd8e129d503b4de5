"""Each action against each option, in each state. The broker is the judge of the preview.

A cell sets up one job, previews and makes one action, and then lets a worker run all there is.
"""

import re
from itertools import count, product
from pathlib import Path

import pytest

import bqflow_widget as bq
from bqflow_widget.actions.catalog import ACTIONS
from bqflow_widget.brokers.bullmq import write_rules
from bqflow_widget.brokers.bunqueue import job_fields
from bqflow_widget.demo import npm
from tests.actions.helpers import raw
from tests.support import bullmq
from tests.support.bunqueue import RUNTIMES, eventually, node

HOUR = 3_600_000
STATES = ("waiting", "delayed", "blocked", "active", "failed")
ARGUMENTS = {
    "update_data": {"data": {"v": 2}},
    "update_progress": {"progress": 50},
    "change_delay": {"delay": 60_000},
    "change_priority": {"priority": 3},
    "log": {"message": "seen"},
}
POLICIES = [
    {"failParentOnFailure": True},
    {"continueParentOnFailure": True},
    {"ignoreDependencyOnFailure": True},
    {"removeDependencyOnFailure": True},
]
# Options that bear on no action share a row.
INERT = {"priority": 1, "lifo": True, "stackTraceLimit": 3, "keepLogs": 1, "sizeLimit": 1000}
BUNQUEUE_IN_FLOWS = [
    INERT
    | {"backoff": {"type": "fixed", "delay": 5}, "durable": True, "tags": ["t"]}
    | {"timeout": HOUR, "stallTimeout": HOUR},
    {"ttl": HOUR},
    {"removeOnComplete": True},
    {"groupId": "g"},
    *POLICIES,
]
BUNQUEUE_ALONE = [
    {"uniqueKey": "u", "dedup": {"ttl": HOUR, "extend": True, "replace": True}},
    {"uniqueKey": "u", "debounceId": "d", "debounceTtl": HOUR},
    {"repeat": {"every": HOUR}},
    {"repeat": {"every": HOUR, "limit": 1, "count": 1}},
    {"removeOnFail": True, "groupId": "g", "groupMaxSize": 5},
]
BULLMQ_IN_FLOWS = [
    INERT | {"backoff": {"type": "fixed", "delay": 5}, "telemetry": {"metadata": "m"}},
    {"removeOnComplete": True, "removeOnFail": {"count": 5}},
    *POLICIES,
]
BULLMQ_ALONE = [{"deduplication": {"id": "u", "ttl": HOUR}}, {"deduplication": {"id": "u"}}]
SET_BY_THE_CELL = {
    *("name", "data", "delay", "timestamp", "attempts", "maxAttempts", "jobId", "customId"),
    *("parent", "parentId", "dependsOn", "childrenIds"),
}
numbers = count()


def cells(in_flows, alone):
    for options, state in product([*in_flows, *alone], STATES):
        if state != "blocked" or options in in_flows:
            yield options, state, options in in_flows


def judge(cell, action):
    """Gives whether the action was made."""
    job = cell.handle
    preview = job.preview(action, **ARGUMENTS.get(action, {}))
    said = f"{cell.options}, {cell.state}: {preview}"
    assert "does not know" not in said
    confirm = {"confirm": True} if ACTIONS[action].needs_confirmation else {}
    try:
        getattr(job, action)(**ARGUMENTS.get(action, {}), **confirm)
    except bq.ActionRefused as refusal:
        action, said = None, f"{said}, but: {refusal}"
    assert preview.allowed == bool(action), said
    removed = set(preview.removes)
    assert {key for key in cell.keys if not cell.exists(key)} == removed, said
    for key in preview.releases:
        eventually(lambda: not cell.is_blocked(key))  # noqa: B023

    runs = cell.run_everything()
    to_run = job.key not in removed and (cell.state != "failed" or action == "retry")
    wanted = [2 if action == "update_data" else 1] if to_run else []
    assert [version for key, version in runs if key == job.key] == wanted, said
    ran = [key for key, _ in runs]
    assert removed.isdisjoint(ran), said
    assert set(preview.releases) <= set(ran), said
    if cell.parent and (cell.state != "failed" or " can run." in said):
        assert cell.parent in ran, said
    if action == "retry":
        assert ("deletes it (removeOnComplete)" in said) != cell.exists(job.key), said
    cell.check_series(action, said, to_run)
    return bool(action)


def run_table(make_cell, in_flows, alone):
    made = set()
    for options, state, in_flow in cells(in_flows, alone):
        if state == "failed" and options.get("removeOnFail") is True:
            continue
        cell = make_cell(options, state, in_flow)
        actions = [action for action in cell.handle.valid_actions if action != "resume_queue"]
        # What only touches the log, the progress or the key shares a job with the next action.
        light = ["log", "clear_logs", "update_progress", "remove_deduplication_key"]
        for action in filter(actions.__contains__, light):
            assert cell.handle.preview(action, **ARGUMENTS.get(action, {})).allowed
            getattr(cell.handle, action)(**ARGUMENTS.get(action, {}))
            made.add(action)
        for number, action in enumerate(a for a in actions if a not in light):
            if judge(make_cell(options, state, in_flow) if number else cell, action):
                made.add(action)
    assert made == ACTIONS.keys() - {"resume_queue"}


class BunqueueCell:
    def __init__(self, driver, broker, options, state, in_flow):
        self.driver, self.options, self.state = driver, options, state
        for queue in "jpk":
            driver.send("Obliterate", queue=queue)
        own = options | ({"delay": 600_000} if state == "delayed" else {})
        n = next(numbers)
        self.parent = f"p{n}" if in_flow else None
        if in_flow:
            children = [node(f"k{n}", queue="k")] * (state == "blocked")
            key = f"j{n}"
            flow = node(f"p{n}", node(key, *children, queue="j", data={"v": 1}, **own), queue="p")
            driver.push(flow)
            self.keys = [job["id"] for job in flow]
        else:
            key = driver.send("PUSH", queue="j", data={"v": 1}, maxAttempts=1, **own)["id"]
            self.keys = [key]
        if state == "active":
            driver.pull("j")
        elif state == "failed":
            driver.fail("j")
            if options in POLICIES:
                eventually(lambda: not self.is_blocked(self.parent))
        self.handle = broker.job(key)

    def exists(self, key):
        return raw(self.driver, key) is not None

    def is_blocked(self, key):
        return self.driver.state(key) == "waiting-children"

    def run_everything(self):
        runs = []
        for key in reversed(self.keys):
            job = eventually(lambda: self._settled(key))[0]  # noqa: B023
            if job is None or job["state"] in ("failed", "waiting-children"):
                continue
            if job["state"] == "delayed":
                self.driver.send("Promote", id=key)
            if job["state"] != "active":
                assert self.driver.pull(job["queue"]) == key
            self.driver.send("ACK", id=key, result=1)
            runs.append((key, job["data"].get("v")))
        return runs

    def _settled(self, key):
        """The broker releases a waiter in its own time."""
        job = raw(self.driver, key)
        if job and job["state"] == "waiting-children":
            states = [self.driver.state(needed) for needed in job["dependsOn"]]
            return [job] if "failed" in states else None
        return [job]

    def check_series(self, action, said, ran):
        if "repeat" not in self.options:
            return

        def later_runs():
            return self.driver.send("GetJobs", queue="j", state="delayed")["jobs"]

        if "limit" in self.options["repeat"]:
            assert "repeats" not in said
            assert not later_runs(), said
        elif not ran:
            assert ("ends the series" in said) == (action == "remove"), said
            assert not later_runs(), said
        else:
            (later,) = eventually(later_runs)
            inherited = later["data"] == {"v": 2} or later["priority"] == 3
            assert ("later run inherits" in said) == inherited, said
            assert ("starts again" in said) == (action == "retry"), said


def test_bunqueue(deployment, connect):
    driver, _ = deployment
    storage = {"storage": "postgres"} if driver.env else {}
    broker = connect(driver, requests_per_minute=10_000, **storage)
    # Each write to PostgreSQL is slow, and test_no_stranding.py tries the policies there.
    in_flows = [row for row in BUNQUEUE_IN_FLOWS if not (storage and row in POLICIES)]
    run_table(lambda *cell: BunqueueCell(driver, broker, *cell), in_flows, BUNQUEUE_ALONE)


_SET_UP = """
    if (flow.children) await producer.add(flow);
    else await queue("j").add("j", flow.data, flow.opts);
    const settings = { autorun: false, lockDuration: 1e6 };
    globalThis.hand = (name) => (hands[name] ??= worker(name, null, settings));
    globalThis.held = taken ? await hand("j").getNextJob("t", { block: false }) : null;
    if (fails) await held.moveToFailed(new Error("boom"), "t", false), (held = null);
"""
_RUN_EVERYTHING = """
    const runs = [];
    for (const name of "kjp") {
        await queue(name).promoteJobs();
        const active = name === "j" && held && (await job(name, held.id));
        const next = active || (await hand(name).getNextJob("t", { block: false }));
        if (!next || next.deferredFailure) continue;
        runs.push([`${queue(name).qualifiedName}:${next.id}`, next.data.v ?? null]);
        await next.moveToCompleted(1, "t", false);
    }
    return runs;
"""


class BullMQCell:
    def __init__(self, bull, broker, options, state, in_flow):
        self.bull, self.options, self.state = bull, options, state
        bull.flush()
        own = options | ({"delay": 600_000} if state == "delayed" else {})
        children = [bullmq.node("K", queue="k")] * (state == "blocked")
        flow = bullmq.node("J", *children, queue="j", data={"v": 1}, **own)
        self.parent = bull.key("P", "p") if in_flow else None
        self.keys = [
            *filter(None, [self.parent]),
            bull.key("J", "j"),
            *[bull.key("K", "k")] * len(children),
        ]
        flow = bullmq.node("P", flow, queue="p") if in_flow else flow
        bull.js(_SET_UP, flow=flow, taken=state in ("active", "failed"), fails=state == "failed")
        self.handle = broker.job(bull.key("J", "j"))

    def exists(self, key):
        return bool(self.bull.exists(key))

    def is_blocked(self, key):
        queue, job_id = key.split(":")[-2:]
        return self.bull.state(job_id, queue) == "waiting-children"

    def run_everything(self):
        return self.bull.js(_RUN_EVERYTHING)

    def check_series(self, action, said, ran):
        """Schedulers are in test_option_rules.py."""


def test_bullmq(bull):
    broker = bull.connect(writable=True)
    bull.js("globalThis.hands = {}")
    run_table(lambda *cell: BullMQCell(bull, broker, *cell), BULLMQ_IN_FLOWS, BULLMQ_ALONE)


def declared(text):
    return set(re.findall(r"^    (?:readonly )?(\w+)\??:", text, re.MULTILINE))


@pytest.mark.parametrize("version", RUNTIMES)
def test_the_table_has_every_option_in_bunqueues_source(version):
    types = Path(npm.install(RUNTIMES[version]), "node_modules/bunqueue/dist/domain/types")
    source = "".join(file.read_text() for file in types.rglob("*.d.ts"))
    job, given = (
        declared(re.search(rf"interface {name} {{.*?^}}", source, re.DOTALL | re.MULTILINE)[0])
        for name in ("Job", "JobInput")
    )
    assert "ttl" in job & given
    assert job <= job_fields.KNOWN_FIELDS
    assert given <= SET_BY_THE_CELL.union(*BUNQUEUE_IN_FLOWS, *BUNQUEUE_ALONE)


@pytest.mark.parametrize("major", bullmq.RUNTIMES)
def test_the_table_has_every_option_in_bullmqs_source(major):
    folder = Path(npm.install(bullmq.RUNTIMES[major]), "node_modules/bullmq/dist/esm")
    files = ("interfaces/base-job-options.d.ts", "types/job-options.d.ts")
    options = declared("".join((folder / file).read_text() for file in files))
    abbreviations = {"fpof", "cpof", "idof", "rdof", "kl", "de", "deid", "tm", "omc"}
    of_schedulers = {"repeat", "repeatJobKey", "prevMillis"}
    tried = SET_BY_THE_CELL.union(*BULLMQ_IN_FLOWS, *BULLMQ_ALONE, of_schedulers, {"debounce"})
    assert {"keepLogs", "deduplication"} <= options <= tried | abbreviations
    assert options - abbreviations - SET_BY_THE_CELL - {"priority"} <= write_rules.KNOWN_OPTIONS
