"""Which jobs and links a flow has, from whichever of its members."""

import pytest

import bqflow_widget as bq
from tests.support.bunqueue import chain, eventually, node
from tests.support.outcomes import errors, finding, outcome
from tests.support.proxy import proxy_to


def test_every_member_opens_the_same_flow_with_one_edge_for_each_link(bunqueue, read):
    ship = node("ship", node("label", queue="labels"))
    bunqueue.push(node("order", node("charge"), ship, node("notify", after=["charge"])))
    for member in ("order", "label", "notify"):
        flow = read(member)
        assert flow.root.id == "order"
        assert sorted(flow.edges) == [
            ("charge", "notify", "dependency"),
            ("order", "charge", "child"),
            ("order", "notify", "child"),
            ("order", "ship", "child"),
            ("ship", "label", "child"),
        ]
        assert flow.complete
        assert not errors(flow)


def test_flows_made_by_the_official_client(bunqueue, read):
    tree, steps, fan_in, fan_out = bunqueue.official("""
        const job = (name, queueName, more) => ({ name, queueName, data: { name }, ...more });
        const { job: top, children } = await producer.add(job("top", "a", { children: [
            job("one", "b", { opts: { priority: 3, removeOnComplete: true, delay: 60000 } }),
            job("two", "c", { opts: { failParentOnFailure: true, lifo: true },
                              children: [job("deep", "a")] }),
        ] }));
        const steps = await producer.addChain([job("s1", "a"), job("s2", "b"), job("s3", "c")]);
        const fanIn = await producer.addBulkThen([job("p1", "a"), job("p2", "b")], job("end", "c"));
        const fanOut = await producer.addTree(job("r", "a", { children: [
            job("x", "b", { children: [job("y", "c")] }), job("z", "b")] }));
        return [[top.id, children[0].job.id], steps.jobIds, fanIn.parallelIds, fanOut.jobIds];
    """)

    def named_edges(job_id):
        flow = read(job_id)
        assert flow.complete
        assert not errors(flow)
        assert all(job.data == {"name": job.name} for job in flow.jobs.values())
        links = {(flow.jobs[a].name, flow.jobs[b].name, kind[0]) for a, b, kind in flow.edges}
        return flow.root.name, links

    children = {("top", "one", "c"), ("top", "two", "c"), ("two", "deep", "c")}
    assert named_edges(tree[1]) == ("top", children)
    assert named_edges(fan_in[0]) == ("end", {("end", "p1", "c"), ("end", "p2", "c")})
    for member in steps:
        assert named_edges(member) == ("s1", {("s1", "s2", "d"), ("s2", "s3", "d")})
    for member in fan_out:
        assert named_edges(member) == ("r", {("r", "x", "d"), ("x", "y", "d"), ("r", "z", "d")})


def test_a_chain_opens_forwards_through_long_and_paused_queues(bunqueue, read):
    bunqueue.fill("b", 1500)
    bunqueue.push(chain(node("s1", queue="a"), node("s2", queue="b"), node("s3", queue="c")))
    bunqueue.fill("b", 1500)
    bunqueue.complete("a")
    bunqueue.until("s2", "waiting")
    bunqueue.send("Pause", queue="b")
    flow = read("s1")
    assert {key: job.state for key, job in flow.jobs.items()} == {
        "s1": "completed",
        "s2": "waiting",
        "s3": "waiting-children",
    }
    assert flow.complete


def test_a_finished_chain_says_that_2_8_may_hide_steps(bunqueue, read):
    bunqueue.push(chain(node("s1"), node("s2")))
    bunqueue.complete(), bunqueue.complete()
    flow = read("s1")
    assert outcome(flow) == ("done",)
    old = bunqueue.send("Hello", protocolVersion=3)["version"].startswith("2.8")
    assert [f.code for f in flow.findings] == (["search"] if old else [])


def test_a_chain_with_a_removed_middle_step_is_not_called_done(bunqueue, read):
    bunqueue.push(chain(node("s1"), node("s2", removeOnComplete=True), node("s3")))
    bunqueue.complete(), bunqueue.complete()
    bunqueue.until("s3", "waiting")
    flow = read("s1")
    assert flow.why().status == "unknown"
    assert any(f.code == "search" and "s3" in f.message for f in flow.findings)


def test_a_waiter_that_was_added_later_is_found(bunqueue, read):
    first = bunqueue.send("PUSH", queue="a", name="first", data={})["id"]
    bunqueue.fill("b", 600)
    second = bunqueue.send("PUSH", queue="b", name="second", data={}, dependsOn=[first])["id"]
    assert read(first).edges == ((first, second, "dependency"),)


def test_opens_below_a_removed_root(bunqueue, read):
    bunqueue.push(node("G", node("P", node("A"), node("B"))))
    bunqueue.send("Cancel", id="G")
    bunqueue.fail(), bunqueue.complete()
    flow = read("B")
    assert (flow.root.id, set(flow.jobs)) == ("P", {"P", "A", "B"})
    assert finding(flow, "root-gone").keys == ("P",)
    assert outcome(flow) == ("stuck", ("failed", "A"))


def test_a_survivor_that_completed_does_not_make_its_flow_done(bunqueue, read):
    bunqueue.push(node("P", node("A")))
    bunqueue.send("Cancel", id="P")
    bunqueue.complete()
    assert outcome(read("A")) == ("unknown", ("unknown", "A"))


def test_punctuation_in_ids_is_kept_exactly(bunqueue, read):
    bunqueue.push(node("a@b+c", node("x=1&y;(z)"), queue="eu:orders"))
    plain = bunqueue.send("PUSH", queue="q", name="n", data={}, jobId="a:b")["id"]
    assert set(read("x=1&y;(z)").jobs) == {"a@b+c", "x=1&y;(z)"}
    assert read(plain).root.id == "a:b"


def test_an_id_that_http_cannot_address_is_never_sent_but_tcp_reads_it(bunqueue, connect):
    odd = "../queues/q/jobs?é"
    bunqueue.push(node("P", node(odd), node("B")))
    with proxy_to(bunqueue.server.port) as proxy:
        flow = connect(proxy.url).flow("P")
    assert not any(b"/queues/q/jobs?" in request for request in proxy.requests)
    assert flow.jobs[odd].state == "unavailable"
    assert "tcp=" in finding(flow, "unreadable").message
    assert not flow.complete
    whole = connect(bunqueue, tcp=True).flow(odd)
    assert (whole.jobs[odd].state, whole.root.id, whole.complete) == ("waiting", "P", True)


def test_a_capped_flow_keeps_its_root_and_is_never_whole(bunqueue, read):
    bunqueue.push(node("G", node("P", *[node(f"c{n}") for n in range(20)])))
    bunqueue.register_worker("q")
    flow = read("c7", max_jobs=5)
    assert (len(flow.jobs), flow.root.id, flow.complete) == (5, "G", False)
    assert finding(flow, "cap")
    assert flow.why().status == "unknown"
    assert read("c7", max_jobs=22).complete
    assert read("c7", max_jobs=1).why().status == "unknown"


def test_a_light_flow_has_no_payloads(bunqueue, read):
    bunqueue.push(node("P", node("A", data={"card": 1})))
    bunqueue.complete(result={"paid": 1})
    bunqueue.until("P", "waiting")
    whole, light = read("P").jobs["A"], read("P", payloads=False).jobs["A"]
    assert (whole.data, whole.result) == ({"card": 1}, {"paid": 1})
    assert (light.data, light.result, light.result_status) == (None, None, "not-captured")


def test_both_transports_give_the_same_payloads(bunqueue, read, connect):
    data = "{ at: 1798220843500, half: 0.5, gone: undefined, list: [undefined], é: '😀' }"
    job_id = bunqueue.official(f"""
        const made = await producer.add({{ name: "n", queueName: "q", data: {data} }});
        return made.job.id;
    """)
    expected = {"at": 1798220843500, "half": 0.5, "list": [None], "é": "😀"}
    assert read(job_id).root.data == expected
    assert type(connect(bunqueue, tcp=True).flow(job_id).root.data["at"]) is int


@pytest.mark.parametrize("tcp", [False, True])
def test_10_000_jobs_load_three_times_at_the_default_rate_limits(bunqueue, connect, tcp):
    bunqueue.stuck_large_flow()
    with proxy_to(bunqueue.server.port) as proxy:
        broker = connect(proxy.url, tcp=bunqueue.tcp if tcp else None)
        for _ in range(3):
            proxy.requests.clear()
            flow = broker.flow("fetch-3-4")
            assert (len(flow.jobs), flow.complete, errors(flow)) == (10_000, True, set())
            assert outcome(flow) == ("stuck", ("failed", "fetch-87-93"))
            assert len(proxy.requests) <= (5 if tcp else 100)


def test_the_cost_follows_the_flow_and_not_its_queue(latest_bunqueue, connect):
    driver = latest_bunqueue
    driver.fill("q", 8000)
    driver.push(node("wide", *[node(f"w{n}") for n in range(3000)]))
    driver.push(node("small", *[node(f"s{n}") for n in range(9)]))
    driver.fill("q", 8000)
    driver.register_worker("q")
    with proxy_to(driver.server.port) as proxy:
        broker = connect(proxy.url)
        assert len(broker.flow("w5").jobs) == 3001
        assert len(proxy.requests) <= 50
        proxy.requests.clear()
        small = broker.flow("s5")
        assert len(proxy.requests) <= 30
    assert "11,000" in small.why().detail


def test_a_long_chain_is_read_in_bulk_from_either_end(latest_bunqueue, connect):
    latest_bunqueue.push(chain(*[node(f"s{n}", queue=f"q{n % 3}") for n in range(3000)]))
    for member in ("s0", "s2999"):
        with proxy_to(latest_bunqueue.server.port) as proxy:
            flow = connect(proxy.url).flow(member)
        assert (len(flow.jobs), flow.root.id, flow.complete) == (3000, "s0", True)
        assert len(proxy.requests) <= 100


def test_thousands_of_removed_children_cost_few_requests(bunqueue, connect):
    children = [node(f"c{n}", removeOnComplete=True) for n in range(2000)]
    bunqueue.push(node("P", *children, node("last", queue="slow")))
    bunqueue.drain()
    with proxy_to(bunqueue.server.port) as proxy:
        flow = connect(proxy.url).flow("P")
    assert outcome(flow) == ("stuck", ("no-worker", "last"))
    assert flow.why().counts["completed"] == 2000
    assert len(proxy.requests) <= 20


def test_refresh_goes_on_when_the_job_that_was_asked_for_has_gone(bunqueue, connect):
    bunqueue.push(node("P", node("A", removeOnComplete=True)))
    broker = connect(bunqueue)
    before = broker.flow("A")
    bunqueue.complete(), bunqueue.complete()
    eventually(lambda: broker.refresh(before).why().status == "done")
    assert before.jobs["A"].state == "waiting"
    with pytest.raises(bq.JobNotFound):
        broker.flow("A")


def test_details_give_logs_and_the_raw_record(bunqueue, connect):
    bunqueue.push(node("P", node("A")))
    bunqueue.send("AddLog", id="A", message="dialling", level="warn")
    for tcp in (False, True):
        job, logs, raw = connect(bunqueue, tcp=tcp).details("A")
        assert (job.id, raw["data"]["__parentId"]) == ("A", "P")
        assert [(line.message, line.level) for line in logs] == [("dialling", "warn")]


def test_a_chain_that_was_pushed_step_by_step_among_other_jobs(bunqueue, read):
    def push(queue, previous):
        needs = {"dependsOn": [previous]} if previous else {}
        data = {"__flowParentId": previous}
        return bunqueue.send("PUSH", queue=queue, name="step", data=data, **needs)["id"]

    first = push("a", None)
    bunqueue.fill("b", 600)
    second = push("b", first)
    bunqueue.complete("a")
    bunqueue.until(second, "waiting")
    assert outcome(read(first)) == ("stuck", ("no-worker", second))


def test_many_small_queues_cost_a_request_or_two_each(bunqueue, connect):
    bunqueue.push(node("P", *[node(f"c{n}", queue=f"q{n % 150}") for n in range(900)]))
    bunqueue.push(chain(node("s1", queue="a"), node("s2", queue="b")))
    for job_id, size, most in [("P", 901, 320), ("s2", 2, 170)]:
        with proxy_to(bunqueue.server.port) as proxy:
            flow = connect(proxy.url).flow(job_id)
        assert (len(flow.jobs), flow.complete) == (size, True)
        assert len(proxy.requests) <= most


def test_one_failure_among_a_thousand_children_that_left_no_trace(bunqueue, connect):
    children = [node(f"c{n}", removeOnComplete=True) for n in range(1000)]
    bunqueue.push(node("P", *children, queue="parents"))
    ids = [job["id"] for job in bunqueue.send("PULLB", queue="q", count=1000)["jobs"]]
    bunqueue.send("ACKB", ids=[job_id for job_id in ids if job_id != "c500"])
    bunqueue.send("FAIL", id="c500", error="boom")
    broker = connect(bunqueue)
    with proxy_to(bunqueue.server.port) as proxy:
        flow = connect(proxy.url).flow("P")
    assert [each.keys for each in flow.why().blockers if each.needs_person] == [("c500",)]
    assert (flow.complete, errors(flow)) == (True, set())
    assert len(proxy.requests) <= 200
    bunqueue.send("MoveToWait", id="c500")
    bunqueue.complete(), bunqueue.complete("parents")
    done = broker.flow("P")
    assert (done.why().counts, done.complete) == ({"completed": 1001}, True)
