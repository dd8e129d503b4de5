"""Adds that BullMQ swallowed or made twice, by its own client."""

import time
from uuid import UUID

import pytest

import bqflow_widget as bq
from tests.support.bullmq import EARLY_5, READ_ONLY_RULES, node

CODES = ("add-dropped", "added-again", "drops-adds")
BETWEEN_ADDS = 0.3


def add(bull, queue="q", data=None, **options):
    """Gives the id that `Queue.add` returns."""
    body = "return (await queue(name).add('job', data, options)).id"
    return bull.js(body, name=queue, data=data or {}, options=options)


def batch(*names, root="batch-7"):
    """The root has a fixed id, and the children get theirs from the client."""
    children = [{"name": name, "queueName": "q", "data": {"n": n}} for n, name in enumerate(names)]
    return node(root, *children, queue="p")


def about_adds(findings):
    return [(each.code, each.severity) for each in findings if each.code in CODES]


def why_absent(broker, *where):
    with pytest.raises(bq.JobNotFound) as caught:
        broker.why(*where)
    assert caught.value.reason in str(caught.value)
    return caught.value.reason


@pytest.mark.parametrize("errors", [{}, {"A": "boom"}])
def test_an_add_under_the_id_of_a_kept_job(bull, errors, tmp_path):
    add(bull, jobId="A", data={"run": 1})
    bull.drain(errors=errors)
    broker = bull.connect(writable=True)
    before = broker.flow("A")
    assert not about_adds(before.findings)
    add(bull, jobId="A", data={"run": 2})
    flow = broker.flow("A")
    verdict = flow.why()
    assert about_adds(flow.findings) == [("add-dropped", "warning")]
    assert verdict.status == before.why().status
    assert errors or verdict.headline != before.why().headline
    assert verdict.summary.startswith(verdict.headline)
    assert broker.why("A").warnings == verdict.warnings
    assert bq.load(flow.redact().save(tmp_path / "flow.json")).why().warnings == verdict.warnings

    broker.remove_flow(flow, confirm=True)
    add(bull, jobId="A", data={"run": 2})
    assert bull.drain() == ["A"]
    assert not about_adds(broker.flow("A").findings)


def test_an_old_client_leaves_the_same_trace(drivers):
    old = drivers(EARLY_5)
    try:
        for _ in range(3):
            add(old, jobId="A")
        (warning,) = old.connect().why("A").warnings
        assert (warning.code, warning.keys) == ("add-dropped", (old.key("A"),))
        assert "2 later adds" in warning.message
    finally:
        old.reset()


@pytest.mark.parametrize("rules", [None, READ_ONLY_RULES])
def test_the_trace_is_found_under_thousands_of_events(bull6, rules):
    add(bull6, jobId="A")
    add(bull6, jobId="A")
    bull6.fill("q", 2500)
    broker = bull6.connect(rules and bull6.user(rules))
    assert about_adds(broker.flow("A", "q").findings) == [("add-dropped", "warning")]


def test_a_user_who_cannot_read_events_still_gets_the_flow(bull6):
    add(bull6, jobId="A")
    add(bull6, jobId="A")
    broker = bull6.connect(bull6.user(f"{READ_ONLY_RULES} -xrevrange"))
    assert broker.flow("A").complete
    assert why_absent(broker, "B") == ""


def test_deduplication_is_a_note_while_its_job_is_on_course(bull):
    bull.idle_worker()
    kept = add(bull, deduplication={"id": "sync"}, delay=60_000)
    assert add(bull, deduplication={"id": "sync"}) == kept
    flow = bull.connect().flow(kept, "q")
    assert about_adds(flow.findings) == [("add-dropped", "info")]
    assert not flow.why().warnings


def test_a_stuck_job_that_holds_a_key_is_warned_of(bull):
    kept = add(bull, deduplication={"id": "sync"})
    broker = bull.connect()
    assert about_adds(broker.why(kept, "q").warnings) == [("drops-adds", "warning")]
    add(bull, deduplication={"id": "sync"})
    assert about_adds(broker.why(kept, "q").warnings) == [("add-dropped", "warning")]


def test_a_key_that_outlasts_its_completed_job_can_be_removed(bull):
    throttled = {"deduplication": {"id": "sync", "ttl": 600_000}}
    kept = add(bull, **throttled)
    bull.drain()
    add(bull, **throttled)
    broker = bull.connect(writable=True)
    flow = broker.flow(kept, "q")
    (held,) = flow.why().warnings
    assert broker.job(kept, "q").remove_deduplication_key()
    (freed,) = broker.refresh(flow).why().warnings
    assert ("until" in held.message, "until" in freed.message) == (True, False)
    assert add(bull, **throttled) != kept


@pytest.mark.parametrize("names", [("job", "job", "job"), ("charge", "ship")])
def test_a_flow_that_is_added_again_has_doubled_children(bull, names):
    bull.add(batch(*names))
    broker = bull.connect()
    first = broker.flow("batch-7")
    assert not about_adds(first.findings)
    time.sleep(BETWEEN_ADDS)
    bull.add(batch(*names))
    flow = broker.flow("batch-7")
    assert about_adds(flow.findings) == [("added-again", "warning")]
    (warning,) = (each for each in flow.why().warnings if each.code in CODES)
    assert set(warning.keys) == flow.jobs.keys() - set(first.root.children)
    assert len(warning.keys) == len(names) + 1
    assert warning in broker.why("batch-7").warnings


def test_children_with_uuids_of_their_own_are_not_doubled(redis_bull):
    flow = node("batch-7", *(node(str(UUID(int=n)), name="job") for n in range(4)), queue="p")
    redis_bull.add(flow)
    time.sleep(1.1)
    redis_bull.add(flow)
    findings = redis_bull.connect().flow("batch-7").findings
    assert about_adds(findings) == [("add-dropped", "warning")]


def test_a_double_click_shows_in_the_events(redis_bull):
    body = """
        await producer.add(flow);
        await new Promise((resolve) => setTimeout(resolve, 5));
        await producer.add(flow);
    """
    redis_bull.js(body, flow=batch("job", "job"))
    findings = redis_bull.connect().flow("batch-7").findings
    assert about_adds(findings) == [("added-again", "warning")]


def test_a_completed_flow_that_is_added_again_runs_only_its_children(bull):
    bull.add(batch("job"))
    bull.drain()
    bull.drain("p")
    time.sleep(1.1)
    bull.add(batch("job"))
    broker = bull.connect()
    for verdict in (broker.flow("batch-7").why(), broker.why("batch-7")):
        assert about_adds(verdict.warnings) == [("added-again", "warning")]
    assert (len(bull.drain()), bull.drain("p")) == (1, [])


def test_children_that_are_added_later_on_purpose_are_not_doubles(bull):
    bull.add(batch("job", "job"))
    time.sleep(BETWEEN_ADDS)
    for _ in range(2):
        add(bull, parent={"id": "batch-7", "queue": bull.qualified("p")})
    flow = bull.connect().flow("batch-7")
    assert (len(flow.jobs), about_adds(flow.findings)) == (5, [])


def test_a_child_id_from_an_earlier_run_gives_its_old_result(latest_bull):
    bull = latest_bull
    bull.add(node("monday", node("A"), queue="p", removeOnComplete=True))
    bull.drain()
    bull.drain("p")
    time.sleep(BETWEEN_ADDS)
    bull.add(node("tuesday", node("B"), node("A"), queue="p"))
    assert (bull.drain(), bull.drain("p")) == (["B"], ["tuesday"])
    for start in ("tuesday", "A"):
        (warning,) = bull.connect().flow(start).why().warnings
        assert (warning.code, warning.keys) == ("add-dropped", (bull.key("A"),))


def test_version_5_leaves_such_a_child_out_and_its_id_shows_that(bull5):
    bull5.add(node("monday", node("A"), queue="p", removeOnComplete=True))
    bull5.drain()
    bull5.drain("p")
    bull5.add(node("tuesday", node("B"), node("A"), queue="p"))
    assert about_adds(bull5.connect().flow("A").findings) == [("add-dropped", "warning")]


def test_events_are_walked_for_a_chosen_uuid_and_not_for_a_made_up_one(redis_bull):
    chosen = "3416b18f-83e7-431d-b3e8-d9dcc75e0aca"
    body = "return (await producer.add({ name: 'job', queueName: 'q' })).job.id"
    made_up = redis_bull.js(body)
    for _ in range(2):
        add(redis_bull, jobId=chosen)
    broker = redis_bull.connect(redis_bull.user(f"{READ_ONLY_RULES} +eval_ro"))
    redis_bull.drain()
    assert about_adds(broker.flow(chosen, "q").findings) == [("add-dropped", "warning")]
    redis_bull.redis.config_resetstat()
    broker.flow(made_up, "q")
    assert "cmdstat_xrevrange" not in redis_bull.redis.info("commandstats")


def test_a_watch_sees_an_add_dropped_and_keeps_it(latest_bull):
    add(latest_bull, jobId="A")
    broker = latest_bull.connect()
    with broker.watch(broker.flow("A")) as watch:
        checks = (update.flow.why() for update in watch.checks(timeout=60))
        next(checks)
        add(latest_bull, jobId="A")
        next(each for each in checks if about_adds(each.warnings))
        latest_bull.drain()
        assert about_adds(next(each for each in checks if each.status == "done").warnings)


def test_the_id_of_a_deduplicated_add_leads_to_the_job_that_was_kept(bull):
    add(bull, jobId="first", deduplication={"id": "sync"})
    add(bull, jobId="second", deduplication={"id": "sync"})
    add(bull, "other", jobId="unrelated")
    broker = bull.connect()
    for where in (["second"], ["second", "q"], [bull.key("second")], ["q:second"], ["sync"]):
        assert bull.key("first") in why_absent(broker, *where)
    assert why_absent(broker, "third") == why_absent(broker, "second", "other") == ""


def test_the_id_of_a_replaced_job_leads_to_its_successor(bull):
    debounced = {"delay": 60_000, "deduplication": {"id": "sync", "replace": True}}
    first, second = add(bull, **debounced), add(bull, **debounced)
    broker = bull.connect()
    reason = why_absent(broker, first, "q")
    assert bull.key(second) in reason
    assert "replaced" in reason
    assert not [f for f in broker.flow(second, "q").findings if f.code == "add-dropped"]


def test_an_add_that_is_held_back_is_not_called_dropped(latest_bull):
    option = {"id": "sync", "keepLastIfActive": True}
    add(latest_bull, jobId="first", deduplication=option)
    latest_bull.take()
    add(latest_bull, jobId="second", deduplication=option)
    reason = why_absent(latest_bull.connect(), "second")
    assert "keepLastIfActive" in reason
    assert "dropped" not in reason


def test_the_events_tell_how_a_job_went(bull):
    done, failed = add(bull, removeOnComplete=True), add(bull, removeOnFail=True)
    bull.drain(errors={failed: "postgres://app:secret@db refused"})
    removed, drained = add(bull), add(bull)
    bull.call(removed, "remove")
    bull.on_queue("q", "drain")
    broker = bull.connect()
    said = [why_absent(broker, job_id) for job_id in (done, failed, removed, drained)]
    removal = "A client removed" if bull.storage == "redis" else "No event"
    causes = ["removeOnComplete", "removeOnFail", removal, "drain"]
    for words, reason in zip(causes, said, strict=True):
        assert words in reason
        assert "secret" not in reason
    assert ["never started" in reason for reason in said] == [False, False, True, True]


def test_a_key_that_outlived_its_job_swallows_every_add(bull5):
    gone = add(bull5, deduplication={"id": "sync"})
    bull5.redis.lrem(bull5.key("wait"), 0, gone)
    bull5.evict(bull5.key(gone))
    assert add(bull5, deduplication={"id": "sync"}) == gone
    broker, cure = bull5.connect(), 'removeDeduplicationKey("sync")'
    assert cure in why_absent(broker, gone)
    assert cure in why_absent(broker, "sync")
    bull5.on_queue("q", "removeDeduplicationKey", "sync")
    assert cure not in why_absent(broker, gone)
    assert add(bull5, deduplication={"id": "sync"}) != gone


def test_an_error_code_in_place_of_an_id_is_explained(latest_bull):
    add(latest_bull)
    assert "another parent" in why_absent(latest_bull.connect(), "-7")
