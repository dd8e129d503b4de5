"""Our flows against the official client's, and what BullMQ cannot be trusted to refuse."""

import pytest

import bqflow_widget as bq
from tests.support.bullmq import node
from tests.support.bunqueue import eventually


def step(name, queue="q", **options):
    return {"name": name, "queueName": queue, "opts": options}


def test_official_client_makes_the_same_keys_from_the_same_input(bull):
    at = {"timestamp": 1_900_000_000_000}
    tree = node(
        "G",
        node("A", data={"text": "é\n😀", "n": [1.5, None]}, attempts=3, backoff=50, **at),
        node("B", queue="work", delay=5000, removeOnComplete={"age": 60, "count": 5}, **at),
        node("C", priority=4, keepLogs=2, stackTraceLimit=1, sizeLimit=99, removeOnFail=3, **at),
        node("D", lifo=True, backoff={"type": "exponential", "delay": 9, "jitter": 0.5}, **at),
        node(
            "P",
            node("E", failParentOnFailure=True, **at),
            node("F", continueParentOnFailure=True, **at),
            node("H", ignoreDependencyOnFailure=True, data="text", **at),
            node("I", removeDependencyOnFailure=True, **at),
            priority=2,
            **at,
        ),
        **at,
    )
    bull.add(tree)
    theirs = bull.contents()
    bull.flush()
    created = bull.connect(writable=True).add(tree)
    assert bull.contents() == theirs
    assert (created.root, len(created.keys)) == (bull.key("G"), 10)


def test_official_workers_run_every_shape_in_order(bull):
    broker = bull.connect(writable=True)
    nested = step("t1") | {"children": [step("t2") | {"children": [step("t3")]}]}
    shapes = [
        (lambda: broker.add_chain([step("c1"), step("c2"), step("c3")]), "c1 c2 c3"),
        (lambda: broker.add_bulk_then([step("p1"), step("p2")], step("end")), "p1 p2 end"),
        (lambda: broker.add_tree(nested), "t1 t2 t3"),
        (lambda: broker.add_bulk([node("P", node("A"))]), "A P"),
    ]
    for create, order in shapes:
        created = create()
        names = {job.id: job.name for job in created.jobs}
        assert [names[job_id] for job_id in bull.drain()] == order.split()
        flow = broker.flow(created.keys[0])
        assert (flow.root.key, flow.why().status) == (created.root, "done")
        assert (set(flow.jobs), created.notes) == (set(created.keys), ())


@pytest.mark.parametrize(
    ("method", "value", "words"),
    [
        ("add", node("P", node("wait")), r'children\[0\].opts.jobId: "wait" is reserved'),
        ("add", node("meta"), "reserved"),
        ("add", node("12"), "whole numbers"),
        ("add", node("a:b:c"), 'cannot hold ":"'),
        ("add", node("A", queue="x:y"), "connect with prefix="),
        ("add", node("P", node("A"), node("A")), "is also the id of"),
        ("add", node("A", atempts=2), "did you mean attempts"),
        ("add", node("A", timeout=2), "no time-out"),
        ("add", node("A", priority=2**21), "2,097,151"),
        ("add", node("A", failParentOnFailure=True), "and none does"),
        ("add", node("P", node("A", deduplication={"id": "x"})), "no parent and no children"),
        ("add", node("P", node("A", parent={"id": "x", "queue": "q"})), "has a parent already"),
        ("add", node("A", parent={"id": "x", "queue": "q"}), "is missing; only a blocked"),
        ("add", node("A", data="x" * 20, sizeLimit=10), "its sizeLimit is 10"),
        ("add_tree", node("P", node("A"), node("B")), "one job cannot feed several"),
    ],
)
def test_bad_flow_is_refused_and_nothing_is_written(bull6, method, value, words):
    with pytest.raises(bq.InvalidInput, match=words):
        getattr(bull6.connect(writable=True), method)(value)
    assert not bull6.contents()


def test_one_taken_id_refuses_the_whole_call(bull):
    bull.add(node("old"))
    bull.drain()
    before = bull.contents()
    with pytest.raises(bq.ActionRefused, match=r"trees\[1\].children\[1\].opts.jobId.*taken"):
        bull.connect(writable=True).add_bulk([node("A"), node("P", node("B"), node("old"))])
    assert bull.contents() == before


def test_error_inside_redis_is_not_reported_as_success(bull6):
    bull6.redis.set("bull:work:wait", "not a list")
    broker = bull6.connect(writable=True)
    with pytest.raises(bq.OutcomeUnknown, match=r"step 2 of 2.*WRONGTYPE"):
        broker.add(node("P", node("A", queue="work")))
    assert broker.record[-1].outcome == "unknown"


def test_full_redis_declines_before_anything_is_written(bull6):
    bull6.redis.config_set("maxmemory", 1)
    try:
        with pytest.raises(bq.ActionRefused, match="maxmemory"):
            bull6.connect(writable=True).add(node("P", node("A")))
    finally:
        bull6.redis.config_set("maxmemory", 0)
    assert not bull6.contents()


def test_deduplicated_job_gives_the_earlier_key(bull):
    broker = bull.connect(writable=True)
    first, second = [broker.add(step("sync", deduplication={"id": "x"})) for _ in range(2)]
    assert (second.keys, len(bull.drain())) == (first.keys, 1)
    assert "deduplicated" in second.notes[0]


def test_remove_on_fail_without_a_policy_gets_a_note(latest_bull):
    created = latest_bull.connect(writable=True).add(node("P", node("A", removeOnFail=True)))
    assert "as if nothing had failed" in created.notes[0]


def test_advice_for_evicted_and_stranded_jobs_works(redis_bull):
    redis_bull.add(node("P", node("A", queue="work")))
    redis_bull.add(node("S", node("A", queue="work")))
    redis_bull.redis.delete("bull:work:A", "bull:work:wait")
    broker = redis_bull.connect(writable=True)
    broker.add(node("A", queue="work", parent={"id": "P", "queue": "bull:q"}))
    broker.add(node("B", queue="work", parent={"id": "S", "queue": "q"}))
    redis_bull.work("q", "work")
    eventually(lambda: redis_bull.state("P") == redis_bull.state("S") == "completed")
