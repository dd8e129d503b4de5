"""Our flows are the official client's flows, and the makers' workers run them."""

import json
import re

from bunqueue import Worker

from bqflow_widget.creation.document import arguments_in, as_json
from bqflow_widget.creation.templates import TEMPLATES
from tests.creation.inputs import job, stored
from tests.support.bunqueue import eventually

OFFICIAL_NAMES = {
    "add": "add",
    "add_bulk": "addBulk",
    "add_chain": "addChain",
    "add_bulk_then": "addBulkThen",
    "add_tree": "addTree",
}
EVERY_OPTION = {
    "priority": 7,
    "delay": 30 * 86_400_000,
    "attempts": 4,
    "backoff": {"type": "fixed", "delay": 250},
    "timeout": 5000,
    "lifo": True,
    "durable": True,
    "removeOnComplete": True,
    "removeOnFail": True,
    "stallTimeout": 9000,
    "stackTraceLimit": 3,
    "keepLogs": 12,
    "sizeLimit": 4096,
    "timestamp": 4_102_444_800_000,
}
DATA = {"name": "in data", "é😀": [1, -2.5, None, True, {"at": 1_798_220_843_500}], "n": -(2**40)}
CALLS = [
    (
        "add",
        job(
            "root",
            job("all", data=DATA, **EVERY_OPTION),
            job("mid", job("leaf", queue="other"), failParentOnFailure=True, backoff=40),
            job("b", continueParentOnFailure=True, priority=-3),
            job("c", ignoreDependencyOnFailure=True, failParentOnFailure=False),
            job("d", removeDependencyOnFailure=True, jobId="SIDE@d+1"),
            {"name": "bare", "queueName": "a:b", "children": []},
        ),
    ),
    (
        "add",
        job("root", job("a", queue="mail"), job("b", queue="mail", attempts=2)),
        {"queuesOptions": {"mail": {"attempts": 9, "priority": 2}}},
    ),
    ("add_bulk", [job("one", job("a"), job("b", job("c"))), job("two", jobId="SIDE-two")]),
    ("add_bulk", []),
    ("add_chain", [job("a", queue="x"), job("b", data=DATA, **EVERY_OPTION), job("c")]),
    ("add_chain", [job("only")]),
    ("add_chain", []),
    (
        "add_bulk_then",
        [job("a", queue="x"), job("b", failParentOnFailure=True)],
        job("z", delay=540_000),
    ),
    ("add_bulk_then", [], job("alone")),
    ("add_tree", job("r", job("a", job("a1"), job("a2"), queue="x"), job("b", **EVERY_OPTION))),
    *[
        (method, *arguments_in(as_json(template.document), method))
        for method, template in TEMPLATES.items()
    ],
]
OFFICIAL_RESULTS = """
    const tree = ({ job, children }) => ({
        job: { id: job.id, name: job.name, queueName: job.queueName },
        children: children?.map(tree),
    });
    const plain = (made) => Array.isArray(made) ? made.map(tree) : made.job ? tree(made) : made;
"""


def ids_in(result):
    if isinstance(result, list):
        return [key for tree in result for key in ids_in(tree)]
    if "job" in result:
        return [result["job"]["id"], *ids_in(result.get("children", []))]
    return result["jobIds"] if "jobIds" in result else [*result["parallelIds"], result["finalId"]]


def comparable(driver, result):
    """The result and its stored jobs, with places for ids and with times made relative."""
    ids = ids_in(result)
    jobs = [stored(driver, key) for key in ids]
    for each in jobs:
        created = each["createdAt"]
        # In minutes: on PostgreSQL the two are read from different clocks.
        each["runAt"] = round((each["runAt"] - created) / 60_000)
        each["timeline"] = [entry["state"] for entry in each["timeline"]]
        if created != EVERY_OPTION["timestamp"]:
            del each["createdAt"], each["lastHeartbeat"]
    text = json.dumps([result, jobs])
    for place, key in enumerate(ids):
        text = text.replace(json.dumps(key), f'"#{place}"')
    return json.loads(text)


def assert_same_as_official(driver, broker, calls):
    theirs = json.dumps([(OFFICIAL_NAMES[method], rest) for method, *rest in calls])
    official = driver.official(f"""{OFFICIAL_RESULTS}
        const results = [];
        for (const [method, args] of {theirs.replace("SIDE", "theirs")})
            results.push(plain(await producer[method](...args)));
        return results;
    """)
    for (method, *arguments), expected in zip(calls, official, strict=True):
        created = getattr(broker, method)(*arguments)
        assert list(created.keys) == ids_in(created.to_json())
        assert comparable(driver, created.to_json()) == comparable(driver, expected), method


def test_the_same_input_makes_the_same_jobs(bunqueue, broker):
    assert_same_as_official(bunqueue, broker, CALLS)


def test_groups_are_the_official_ones(latest_bunqueue, latest):
    tree = job(
        "root",
        job("a", group={"id": "tenant", "maxSize": 5, "priority": 3}, priority=8),
        job("b", group={"id": 42}, priority=8),
    )
    assert_same_as_official(latest_bunqueue, latest, [("add", tree)])


def test_every_option_of_the_official_planner_is_taken(latest_bunqueue, offline):
    planner = latest_bunqueue.server.folder / "node_modules/bunqueue/dist/client/flowOptions.js"
    options = set(re.findall(r"opts\.(\w+)", planner.read_text()))
    dialect = offline._creator.dialect
    assert options - set(dialect.options) == {"repeat", "deduplication", "debounce", "parent"}
    assert options >= set(dialect.options)


def test_the_official_client_reads_ours(bunqueue, broker):
    created = broker.add(job("root", job("a", job("a1", data=DATA), queue="x"), job("b")))
    tree, data = bunqueue.official(f"""{OFFICIAL_RESULTS}
        const flow = await producer.getFlow({{ id: "{created.root}", queueName: "q" }});
        return [plain(flow), flow.children[0].children[0].job.data];
    """)
    assert tree == created.to_json()
    assert data.items() >= DATA.items()


def test_siblings_run_in_the_order_written(bunqueue, broker):
    created = broker.add(job("root", *[job(f"n{n}", queue="kids") for n in range(300)]))
    assert bunqueue.drain("kids") == list(created.keys[1:])


def add_one_of_each(broker):
    """Gives every key, and the pairs of names in which the first must run first."""
    created = [
        broker.add(job("top", job("mid", job("leaf")), job("side"))),
        broker.add_bulk([job("p1", job("c1")), job("p2", job("c2"))]),
        broker.add_chain([job("s1"), job("s2"), job("s3")]),
        broker.add_bulk_then([job("x"), job("y")], job("z")),
        broker.add_tree(job("trunk", job("bough", job("twig")), job("limb"))),
    ]
    order = (
        "leaf<mid mid<top side<top c1<p1 c2<p2 s1<s2 s2<s3 x<z y<z "
        "trunk<bough bough<twig trunk<limb"
    )
    return [key for each in created for key in each.keys], [p.split("<") for p in order.split()]


def assert_ran_in_order(driver, ran, keys, order):
    assert len(ran) == len(set(ran)) == len(keys)
    assert [pair for pair in order if ran.index(pair[0]) > ran.index(pair[1])] == []
    eventually(lambda: all(driver.state(key) == "completed" for key in keys))


def test_the_javascript_worker_runs_ours_to_the_end(bunqueue, broker):
    keys, order = add_one_of_each(broker)
    ran, values = bunqueue.official(f"""
        const ran = [];
        let values, done = 0;
        const worker = new client.Worker("q", async (job) => {{
            ran.push(job.name);
            if (job.name === "z") values = Object.values(await job.getChildrenValues());
            return job.name;
        }}, {{ connection, concurrency: 4 }});
        await new Promise((end) => worker.on("completed", () => ++done === {len(keys)} && end()));
        await worker.close();
        return [ran, values];
    """)
    assert sorted(values) == ["x", "y"]
    assert_ran_in_order(bunqueue, ran, keys, order)
    assert broker.flow(keys[0]).why().status == "done"


def test_the_python_worker_runs_ours_to_the_end(bunqueue, broker):
    keys, order = add_one_of_each(broker)
    ran = []
    worker = Worker(
        "q",
        lambda job: ran.append(job.raw["name"]),
        host="127.0.0.1",
        port=bunqueue.tcp,
        poll_timeout_ms=100,
    )
    try:
        eventually(
            lambda: bunqueue.send("GetJobCounts", queue="q")["counts"]["completed"] == len(keys), 60
        )
    finally:
        worker.close()
    assert_ran_in_order(bunqueue, ran, keys, order)
