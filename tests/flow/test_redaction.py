import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import bqflow_widget as bq
from bqflow_widget.api.flow import Flow
from bqflow_widget.flow.job import Job
from tests.support import bullmq
from tests.support.bunqueue import node
from tests.support.flows import flow_of, snapshot, stuck
from tests.support.shapes import graphs, report


def shape(flow):
    verdict = flow.why()
    # Whether to advise a look at the data depends on the error's words, which may be removed.
    blockers = [
        (each.cause, each.keys, [(r.action, r.key, r.ready) for r in each.remedies if r.action])
        for each in verdict.blockers
    ]
    return verdict.status, blockers, verdict.counts, flow.complete


def note(flow):
    (message,) = [finding.message for finding in flow.findings if finding.code == "redacted"]
    return message


def everything_written(flow, folder):
    pictures = flow.to_svg() + flow.to_html() + flow.critical_path().to_svg()
    return flow.save(folder / "flow.json").read_text() + pictures + flow.to_pandas().to_csv()


def check(flow, folder):
    for secret in ("DATA", "RESULT", "LOG", "PROGRESS", "ERROR"):
        assert f"secret-{secret}" in everything_written(flow, folder)

    redacted = flow.redact()
    written = everything_written(redacted, folder)
    assert "secret-ERROR" in written
    assert "secret" not in written.replace("secret-ERROR", "")
    assert shape(redacted) == shape(flow)
    assert "which may quote data" in note(redacted)

    bare = flow.redact(keep_errors=False)
    assert "secret" not in everything_written(bare, folder)
    assert shape(bq.load(folder / "flow.json")) == shape(flow)
    assert bare.critical_path() == flow.critical_path()
    assert "which may quote data" not in note(bare)


def test_nothing_secret_is_left_of_a_bunqueue_flow(latest_bunqueue, tmp_path):
    driver = latest_bunqueue
    cascade = node("mid", node("origin", queue="o", failParentOnFailure=True))
    leaves = [node(name, queue=name, data={"card": "secret-DATA"}) for name in ("ok", "busy")]
    retrying = node("again", queue="again", maxAttempts=2, backoff=600_000)
    driver.push(node("P", cascade, retrying, *leaves))
    driver.send("AddLog", id="origin", message="secret-LOG")
    driver.fail("o", "secret-ERROR one")
    driver.fail("again", "secret-ERROR two")
    driver.complete("ok", "secret-RESULT")
    driver.send("Progress", id=driver.pull("busy"), progress=40, message="secret-PROGRESS")
    driver.until("mid", "failed")
    with bq.connect(driver.url) as broker:
        check(broker.flow("P"), tmp_path)


@pytest.mark.slow
def test_nothing_secret_is_left_of_a_bullmq_flow(tmp_path):
    with bullmq.driven_bullmq() as driver:
        doomed = bullmq.node("mid", bullmq.node("origin", failParentOnFailure=True), queue="m")
        tolerated = bullmq.node("gone", ignoreDependencyOnFailure=True, removeOnFail=True)
        driver.add(bullmq.node("P", doomed, tolerated, bullmq.node("ok", data=["secret-DATA"])))
        for job_id, queue in (("origin", "q"), ("mid", "m")):
            driver.call(job_id, "log", "secret-LOG", queue=queue)
        driver.call("ok", "updateProgress", {"at": "secret-PROGRESS"})
        driver.drain(
            errors=dict.fromkeys(["origin", "gone"], "secret-ERROR"), result="secret-RESULT"
        )
        flow = driver.connect().flow("P", "q")
    assert flow.why().blockers[0].cause == "will-fail"
    check(flow, tmp_path)


def test_every_field_of_a_job_has_been_judged():
    """A new field that can hold other people's data must be cleared in flow/redaction.py."""
    removed = {"data", "result", "progress_message", "error", "stack", "pending_failure"}
    partly = {"timeline", "earlier_stacks"}
    harmless = """
        key id state queue name parent children depends_on policies has_result has_payloads
        attempts max_attempts priority progress options created_at due_at started_at finished_at
        gave_up deferrals worker
        heartbeat_at retry_at timeline_complete reason problem completed_before_removal
        failed_before_removal
    """
    assert set(Job.__struct_fields__) == removed | partly | set(harmless.split())


ORDER = {
    "id": 7,
    "a.b": 1,
    "customer": {"id": 9, "country": "CH"},
    "items": [{"sku": "K", "n": 1}, 5],
}


@pytest.mark.parametrize(
    ("keep", "left"),
    [
        ((), None),
        ("id", {"id": 7}),
        ([" id ", "customer.country"], {"id": 7, "customer": {"country": "CH"}}),
        ({"customer", "customer.id"}, {"customer": ORDER["customer"]}),
        (["items.sku"], {"items": [{"sku": "K"}, None]}),
        (["a.b"], {"a.b": 1}),
        (["country", "id.x"], None),
    ],
)
def test_only_named_fields_are_kept(keep, left):
    flow = stuck(data={"a": ORDER, "P": "text"}, result={"b": ORDER})
    jobs = flow.redact(keep).jobs
    assert (jobs["a"].data, jobs["b"].result, jobs["P"].data) == (left, left, None)
    assert jobs["b"].result_status == "not-captured"
    assert flow.jobs["a"].data == ORDER


def test_the_note_names_what_was_kept_and_what_was_not_found():
    message = note(stuck().redact(["city", "ctiy"]))
    assert "Fields kept in data and results: city. Named, but in no job: ctiy." in message


def test_redacting_again_tells_the_truth_once():
    once = stuck().redact(keep_errors=False)
    assert snapshot(once.redact()) == snapshot(once)


@pytest.mark.parametrize(
    "arguments", [{"keep": 5}, {"keep": [1]}, {"keep": ""}, {"keep": True}, {"keep_errors": "no"}]
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(bq.InvalidInput, match="keep"):
        stuck().redact(**arguments)


def test_sixty_distinct_errors_stay_sixty_blockers():
    keys = [f"c{n}" for n in range(60)]
    errors = {key: "fault " + "x" * (n + 1) for n, key in enumerate(keys)}
    states = {"P": "waiting-children"} | dict.fromkeys(keys, "failed")
    flow = flow_of({"P": None} | dict.fromkeys(keys, "P"), states=states, error=errors)
    assert len(flow.why().blockers) == 60
    assert shape(flow.redact(keep_errors=False)) == shape(flow)


ERRORS = [None, None, " ", "disk full", "HTTP 500", "HTTP 404", "shop 1 is down", "shop 2 is down"]


@given(graphs(), st.randoms(use_true_random=True))
def test_status_causes_and_blockers_never_move(graph, random):
    def with_errors(job):
        doom = random.choice(ERRORS) if job.state == "waiting" else None
        return replace(job, error=random.choice(ERRORS), pending_failure=doom)

    jobs = {key: with_errors(job) for key, job in graph.jobs.items()}
    flow = Flow(graph.snapshot.model_copy(update={"jobs": jobs}))
    assert shape(flow.redact(keep_errors=False)) == shape(flow.redact()) == shape(flow)


def test_a_removed_error_text_is_no_change_in_a_diff():
    flow = bq.Flow(report(2, 3, failed="fetch-1-1"))
    assert not flow.diff(flow.redact(keep_errors=False)).changed
