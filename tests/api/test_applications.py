"""Flows that each broker's own client runs, with errors as applications throw them."""

import json
from contextlib import ExitStack
from threading import Event

import pytest
from click.testing import CliRunner

import bqflow_widget as bq
from bqflow_widget.cli import main
from bqflow_widget.demo import npm
from bqflow_widget.demo.process import running
from tests.support import bullmq, bunqueue
from tests.support.bunqueue import eventually

# A child's data lists what each of its attempts throws.
HANDLER = """async (job) => {
    const { errors = [], kind = "Error" } = job.data;
    await job.log("calling out");
    if (job.attemptsMade >= errors.length) return { ok: true };
    throw new { Error, TypeError, UnrecoverableError }[kind](errors[job.attemptsMade]);
}"""


class OnBullmq:
    names_workers = True

    def __init__(self, driver):
        self.driver, self.url = driver, driver.url

    def add(self, children, attempts=1, **options):
        jobs = [
            bullmq.node(name, name="call", data=data, attempts=attempts, **options)
            for name, data in children.items()
        ]
        self.driver.add(bullmq.node("P", *jobs))

    def work(self):
        start = f"worker('q', {HANDLER}, {{ name: 'eu-1' }})"
        self.driver.js(f"const {{ UnrecoverableError }} = bullmq; {start}")


class OnBunqueue:
    names_workers = False

    def __init__(self, driver, stack, folder):
        self.driver, self.url, self.stack, self.folder = driver, driver.url, stack, folder

    def add(self, children, attempts=1, **options):
        jobs = [
            bunqueue.node(name, name="call", data=data, maxAttempts=attempts, backoff=1, **options)
            for name, data in children.items()
        ]
        self.driver.push(bunqueue.node("P", *jobs))

    def work(self):
        script = self.folder / "worker.mjs"
        script.write_text(f"""
            import {{ UnrecoverableError, Worker }} from "bunqueue/client";
            const connection = {{ host: "127.0.0.1", port: {self.driver.tcp} }};
            new Worker("q", {HANDLER}, {{ connection, name: "eu-1" }});
            console.log("working");
        """)
        modules = {"NODE_PATH": str(self.driver.server.folder / "node_modules")}
        command = [npm.bun(), "--no-install", script]
        self.stack.enter_context(running(command, says="working", env=modules))


@pytest.fixture(params=["bull6", "latest_bunqueue"])
def app(request, tmp_path):
    driver = request.getfixturevalue(request.param)
    with ExitStack() as stack:
        is_bullmq = request.param == "bull6"
        app = OnBullmq(driver) if is_bullmq else OnBunqueue(driver, stack, tmp_path)
        app.broker = stack.enter_context(bq.connect(app.url))
        yield app


def run(app, children, **options):
    """The flow, once every child has finished."""
    app.add(children, **options)
    app.work()
    for name in children:
        eventually(lambda name=name: app.driver.state(name) in ("completed", "failed"))
    return app.broker.flow("P")


def bqflow(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def test_json_bodies_group_by_message_and_paths_do_not_split(app):
    def body(message, n):
        error = {"type": "error", "error": {"message": message}, "request_id": f"req_{n}x"}
        return f"400 {json.dumps(error)}"

    errors = [body("prompt is too long", n) for n in range(18)]
    errors += [body("credit balance is too low", n) for n in range(2)]
    errors += [f"NoSuchKey: s3://docs/acme/{word}.pdf does not exist" for word in "abcdefghijkl"]
    flow = run(app, {f"c{n}": {"errors": [error]} for n, error in enumerate(errors)})
    blockers = flow.why().blockers
    assert [(len(each.keys), each.detail) for each in blockers] == [
        (18, "400 {prompt is too long}"),
        (12, "NoSuchKey: … does not exist"),
        (2, "400 {credit balance is too low}"),
    ]
    assert all(each.error.example in each.evidence[0] for each in blockers)
    assert {each.error.example for each in blockers} <= set(errors)
    assert [each.remedies[0].fix_first for each in blockers] == ["data", None, "account"]

    table = flow.to_pandas()
    assert list(table.error_group.value_counts().index) == [each.error.id for each in blockers]
    assert set(table.root) == {flow.root.key}
    (row,) = app.broker.flows().to_pandas().itertuples()
    assert (row.root, row.status, row.cause) == (flow.root.key, "stuck", "failed")
    assert (row.error_group, row.jobs, row.jobs_failed) == (blockers[0].error.id, 33, 32)
    assert app.broker.flows(status="done").to_pandas().empty


def test_three_attempts_give_three_errors(app, tmp_path):
    errors = ["socket hang up", "rate limited", "disk full"]
    path = run(app, {"A": {"errors": errors}}, attempts=3).save(tmp_path / "flow.json")
    flow = bq.load(path)
    (job,) = [job for job in flow.jobs.values() if job.id == "A"]
    assert [(each.attempt, each.error) for each in job.failures] == list(enumerate(errors, 1))
    assert (job.worker, job.gave_up) == ("eu-1" if app.names_workers else None, False)
    assert flow.to_pandas().errors[job.key] == tuple(errors)
    live, saved = bqflow("show", app.url, "A", "--queue", "q"), bqflow("show", path, "A")
    for text in (flow.to_html(), str(flow.why()), live.output, saved.output):
        assert all(error in text for error in errors)
        assert ("eu-1" in text) == app.names_workers
    assert "calling out" in live.output
    data = json.loads(bqflow("show", app.url, "A", "--json").output)
    assert [each["error"] for each in data["failures"]] == data["data"]["errors"] == errors
    assert bqflow("show", path, "nobody").exit_code == 2


def test_a_handler_that_gave_up_and_one_with_no_message(app):
    children = {"A": {"errors": ["no such card"], "kind": "UnrecoverableError"}}
    flow = run(app, children | {"B": {"errors": [""] * 5, "kind": "TypeError"}}, attempts=5)
    for each in (flow, flow.redact(keep_errors=False)):
        gave_up, silent = each.why().blockers
        assert "1 of 5" in gave_up.explanation
        assert (gave_up.remedies[0].fix_first, gave_up.remedies[0].ready) == ("data", False)
        assert silent.remedies[0].ready
    assert flow.why().blockers[1].remedies[0].fix_first == "code"
    assert flow.why().blockers[1].detail == "TypeError"


def test_an_error_that_repeats_alike_is_corrected_before_a_retry(app):
    children = {
        "A": {"errors": ["order 7 was declined"] * 2},
        "B": {"errors": ["disk full", "no such shop"]},
        "C": {"errors": ["gateway timed out"] * 2},
    }
    blockers = run(app, children, attempts=2).why().blockers
    way = "replay" if app.broker.kind == "Bunqueue" else "in-place"
    firsts = [each.remedies[0] for each in blockers]
    assert [(each.action, each.fix_first, each.edit_data) for each in firsts] == [
        ("retry", "data", way),
        ("retry", None, None),
        ("retry", None, None),
    ]
    assert [any(r.edit_data for r in each.remedies) for each in blockers] == [True, True, False]


def test_a_done_flow_whose_children_all_failed_is_not_clean(app):
    run(app, {name: {"errors": ["no quota"]} for name in "AB"}, ignoreDependencyOnFailure=True)
    verdict = app.broker.wait_until_done("P").why()
    assert all(fact in verdict.headline for fact in ("2 jobs", "no quota"))
    (group,) = app.broker.flows().groups
    assert (group.detail, group.flows[0].tolerated) == ("tolerated failures: no quota", 2)


def test_waiting_outlasts_absent_workers_and_ends_on_a_failure(app):
    app.add({"A": {"errors": ["disk full"]}})
    assert app.broker.wait("P").why().blockers[0].cause == "no-worker"
    assert bqflow("wait", app.url, "P", "--within", 0.01).exit_code == 4
    started = Event()

    def start_worker_once_waiting(progress):
        if progress.stage == "Waiting for the flow" and not started.is_set():
            started.set()
            app.work()

    with pytest.raises(bq.FlowFailed, match="disk full") as caught:
        app.broker.wait_until_done("P", progress=start_worker_once_waiting)
    assert caught.value.flow.why().blockers[0].cause == "failed"


def test_a_workflow_run_is_not_said_to_be_removed(latest_bunqueue):
    with bq.connect(latest_bunqueue.url) as broker, pytest.raises(bq.JobNotFound) as caught:
        broker.flow("wf_" + "3f" * 16)
    assert "workflow engine" in str(caught.value)
    assert "removed" not in str(caught.value)
