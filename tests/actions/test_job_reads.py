import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import bqflow_widget as bq
from bqflow_widget.actions.js_json import stringify
from tests.actions.helpers import commands
from tests.support.bunqueue import chain, eventually, node
from tests.support.proxy import proxy_to

PREDICATES = ["waiting", "active", "delayed", "completed", "failed", "waiting_children"]
AWKWARD_DATA = {
    "text": 'é "\\\n\u2028 😀',
    "numbers": [1.5, 1e21, 1e-7, 1.25e-6, 123456789012345680000.0, 1798220843500.0, -0.0],
    "7": {"nested": None, "__kept": True},
}


def push_every_state(driver):
    driver.push(
        node(
            "blocked",
            node("waiting", queue="w", data=AWKWARD_DATA, lifo=True, timeout=5000, keepLogs=3),
            node("prioritized", queue="w", priority=5, customId="prioritized", groupId="g"),
            node("delayed", queue="w", delay=60_000, backoff={"type": "fixed", "delay": 5}),
            node("active", queue="a"),
            node("completed", queue="c"),
            node("failed", queue="f"),
            node("backoff", queue="b", maxAttempts=3, backoff=600_000),
        ),
        chain(node("step-1", queue="s"), node("step-2", queue="s")),
    )
    driver.pull("a")
    driver.send("Progress", id="active", progress=12.5)
    driver.complete("c", {"rows": 3})
    driver.fail("f")
    driver.fail("b")
    driver.send("PUSH", queue="one", name="plain", data=[1], jobId="plain", uniqueKey="once")
    return ["blocked", "waiting", "prioritized", "delayed", "active", "completed", "failed"]


def test_reads_equal_those_of_the_official_client(deployment, connect):
    driver, broker = deployment
    ids = [*push_every_state(driver), "backoff", "step-1", "step-2", "plain"]
    queues = {job_id: broker.job(job_id).seen.queue for job_id in ids}
    official = driver.official(f"""
        const answers = {{}};
        for (const [id, queueName] of Object.entries({json.dumps(queues)})) {{
            const {{ job }} = await producer.getFlow({{ id, queueName, depth: 0 }});
            answers[id] = {{
                to_json: job.toJSON(), as_json: job.asJSON(), get_state: await job.getState(),
                is_waiting: await job.isWaiting(), is_active: await job.isActive(),
                is_delayed: await job.isDelayed(), is_completed: await job.isCompleted(),
                is_failed: await job.isFailed(),
                is_waiting_children: await job.isWaitingChildren(),
                get_dependencies: await job.getDependencies(),
                get_dependencies_count: await job.getDependenciesCount(),
                get_children_values: await job.getChildrenValues(),
            }};
        }}
        return answers;
    """)
    assert official["blocked"]["get_dependencies_count"] == {"processed": 2, "unprocessed": 5}
    for reader in (broker, connect(driver, tcp=None, writable=False)):
        for job_id, answers in official.items():
            job = reader.job(job_id)
            assert {method: getattr(job, method)() for method in answers} == answers


def test_numbers_are_written_as_javascript_writes_them(driver):
    numbers = [0.1, 100.0, 1e21, 1.5e21, 9.9e20, 1e-6, 9.9e-7, -2.5e-10, 5e-324, 1.7e308, 1 / 3]
    assert stringify(numbers) == driver.official(f"return JSON.stringify({json.dumps(numbers)})")


def test_tolerated_failures_are_told_apart(deployment, connect):
    driver, broker = deployment
    driver.push(
        node(
            "P",
            node("ignored", queue="i", ignoreDependencyOnFailure=True),
            node("continued", queue="c", continueParentOnFailure=True),
        )
    )
    driver.fail("i", "no thumbnail")
    driver.fail("c", "no preview")
    job = broker.job("P")
    assert eventually(job.get_failed_children_values) == {"c:continued": "no preview"}
    assert job.get_ignored_children_failures() == {"i:ignored": "no thumbnail"}
    with pytest.raises(bq.InvalidInput, match="tcp="):
        connect(driver, tcp=None).job("P").get_failed_children_values()


def test_children_that_are_gone_do_not_spoil_the_dependencies(driver, broker):
    driver.push(node("P", node("tidy", queue="t", removeOnComplete=True), node("cancelled")))
    driver.complete("t", 7)
    driver.send("Cancel", id="cancelled")
    assert broker.job("P").get_dependencies() == {
        "processed": {"tidy": 7},
        "unprocessed": ["cancelled"],
    }


def test_parent_results_keep_false_values_and_leave_out_unfinished_steps(driver, broker):
    driver.push(chain(node("one"), node("two"), node("three")))
    driver.complete(result=0)
    assert broker.job("two").get_parent_result() == 0
    assert broker.job("two").get_parent_results() == {"one": 0}
    assert broker.job("three").get_parent_results() == {}
    assert broker.job("three").get_parent_results(["one", "two", "nobody"]) == {"one": 0}
    with pytest.raises(bq.InvalidInput, match="runs after 0 jobs"):
        broker.job("one").get_parent_result()


def test_a_job_that_is_gone(driver, broker):
    driver.push(node("a"))
    job = broker.job(' "a"\n')
    driver.send("Cancel", id="a")
    assert job.get_state() == "missing"
    assert not any(getattr(job, f"is_{name}")() for name in PREDICATES)
    for read in (job.to_json, job.get_dependencies, job.refresh, lambda: broker.job("a")):
        with pytest.raises(bq.JobNotFound):
            read()


def test_an_id_that_http_cannot_address_works_over_tcp(driver, broker):
    driver.push(node("P", node("eu 7/ü", queue="c")))
    driver.fail("c")
    job = broker.job("eu 7/ü")
    assert job.to_json()["parentKey"] == "q:P"
    job.retry(confirm=True)
    assert driver.state("eu 7/ü") == "waiting"


def test_waiting_ends_with_the_result_the_failure_or_the_time_out(deployment):
    driver, broker = deployment
    driver.push(node("good", queue="g"), node("bad", queue="b"), node("slow", queue="s"))
    with ThreadPoolExecutor() as pool:
        good = pool.submit(broker.job("good").wait_until_finished, 3600)
        bad = pool.submit(broker.job("bad").wait_until_finished, 3600)
        driver.complete("g", {"rows": 3})
        driver.fail("b", "ECONNRESET")
        assert good.result() == {"rows": 3}
        with pytest.raises(bq.JobFailed, match="ECONNRESET"):
            bad.result()
    with pytest.raises(bq.WaitTimeout, match="still waiting"):
        broker.job("slow").wait_until_finished(0.05)


def test_waiting_can_be_cancelled(driver, broker):
    driver.push(node("a"))
    cancel = threading.Event()
    threading.Timer(0.1, cancel.set).start()
    with pytest.raises(bq.Cancelled):
        broker.job("a").wait_until_finished(3600, cancel=cancel)


def test_waiting_gets_the_result_of_a_job_that_removes_itself(deployment, connect):
    driver, _ = deployment
    driver.push(node("root", removeOnComplete=True))
    with proxy_to(driver.tcp) as wire, ThreadPoolExecutor() as pool:
        root = pool.submit(connect(driver, tcp=wire.port).job("root").wait_until_finished, 60)
        eventually(lambda: "Ping" in commands(wire))
        driver.complete(result="R")
        assert root.result() == "R"


def test_over_http_such_a_result_is_found_only_if_a_parent_keeps_it(driver, connect):
    driver.push(node("P", node("child", queue="c", removeOnComplete=True), node("other")))
    driver.push(node("unheard", queue="u", removeOnComplete=True))
    over_http = connect(driver, tcp=None)
    child, unheard = over_http.job("child"), over_http.job("unheard")
    driver.complete("c", "C")
    driver.complete("u")
    assert child.wait_until_finished() == "C"
    with pytest.raises(bq.JobNotFound, match="removeOnComplete"):
        unheard.wait_until_finished()


def shape(tree_node):
    return [tree_node.job.id, *map(shape, tree_node.children)]


def test_get_flow_cuts_the_tree_as_the_official_client_does(bunqueue, connect):
    limbs = [node(f"m{m}", *[node(f"m{m}-{n}", queue="l") for n in range(3)]) for m in range(3)]
    bunqueue.push(node("top", *limbs))
    limits = [[0, 500], [1, 0], [1, 2], [2, 1], [500, 500]]
    official = bunqueue.official(f"""
        const shape = (node) => [node.job.id, ...(node.children ?? []).map(shape)];
        return await Promise.all({limits}.map(async ([depth, maxChildren]) =>
            shape(await producer.getFlow({{ id: "top", queueName: "q", depth, maxChildren }}))));
    """)
    broker = connect(bunqueue, writable=False)
    assert [shape(broker.get_flow("top", "q", *each).root) for each in limits] == official


def test_get_flow_names_its_target_and_what_it_left_out(driver, broker):
    driver.push(node("P", node("a", node("deep")), node("gone"), node("c")))
    driver.send("Cancel", id="gone")
    tree = broker.get_flow("P", "q", depth=1, max_children=2)
    assert str(tree).splitlines() == [
        "P in q (depth 1, up to 2 children each)",
        "P  waiting-children  (+1 not read)",
        "  a  waiting-children  (+1 not read)",
        "  gone  missing",
    ]
    flow = json.loads(json.dumps(tree.to_json()))["flow"]
    assert [child["job"]["state"] for child in flow["children"]] == ["waiting-children", "missing"]

    for absent in (broker.get_flow("nobody", "q"), broker.get_flow("P", "other")):
        assert not absent
        assert absent.to_json()["flow"] is None
        assert str(absent).startswith("Not found")
    for limits in ({"depth": 501}, {"depth": -1}, {"max_children": 1.5}, {"max_children": "2"}):
        with pytest.raises(bq.InvalidInput, match="from 0 to 500"):
            broker.get_flow("P", "q", **limits)
