"""What the monitor tells Prometheus."""

import re
from contextlib import closing
from datetime import timedelta

import httpx
import pytest
from click.testing import CliRunner

from bqflow_widget.api.history import queries_of
from bqflow_widget.cli import main
from bqflow_widget.demo.process import free_ports
from bqflow_widget.errors import BrokerUnavailable, HistoryError
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.job import missing_job
from bqflow_widget.flow.overview.facts import Survey
from bqflow_widget.flow.overview.problem import ProblemSummary
from bqflow_widget.flow.overview.queues import QueueOverview
from bqflow_widget.flow.verdict.values import ErrorGroup
from bqflow_widget.histories.metric_labels import OTHER, LabelLimit
from bqflow_widget.histories.metric_series import (
    MOST_ERRORS_OF_A_QUEUE,
    MOST_QUEUES,
    LossSeries,
)
from bqflow_widget.histories.metrics import Metrics
from bqflow_widget.histories.monitor import Monitor, Pass, PassOverview
from bqflow_widget.protocols.task import Task
from tests.histories.conftest import OnBullMQ
from tests.support.bullmq import driven_bullmq
from tests.support.bunqueue import eventually
from tests.support.commands import BQFLOW, ROOT, launched
from tests.support.flows import snapshot, stuck
from tests.support.prometheus import RULES, Scrape, alertmanager, prometheus, promtool
from tests.support.shapes import NOW


def scrape_after(history, address, *passes):
    (port,) = free_ports(1)
    with closing(Metrics(queries_of(history), address, "127.0.0.1", port)) as metrics:
        for each in passes:
            metrics.update(each)
        return Scrape(port)


def scrape_of(broker, history, limit=1000):
    monitor = Monitor(queries_of(history), broker._backend, Task(), payloads=False, limit=limit)
    with closing(monitor.passes(1)) as passes:
        return scrape_after(history, broker.address, next(passes))


@pytest.fixture
def after(history):
    return lambda *passes: scrape_after(history, "redis://127.0.0.1", *passes)


def problem(queue="q", cause="no-worker", error=None, **fields):
    defaults = {
        "id": f"{cause}:{queue}:{error}",
        "status": "unknown" if cause == "unknown" else "stuck",
        "error": error and ErrorGroup(id=error, message="", example="", keys=()),
        **{"headline": "", "detail": "", "remedies": (), "count": 1},
        **{"captured_at": NOW, "last_seen": NOW},
    }
    return ProblemSummary(queue=queue, cause=cause, **defaults | fields)


def found(*problems, queues=("q",), is_cut=False, error=None):
    read = tuple(QueueOverview(name=name, read_at=NOW, counts={"waiting": 1}) for name in queues)
    notes = (ReadGap.CAP.note("Reading stopped."),) if is_cut else ()
    survey = Survey(snapshot(stuck()).source, NOW, queues=read, notes=notes)
    return Pass(error=error, overview=PassOverview(survey, problems, NOW))


def test_problems_and_queues_are_those_of_the_broker(app, history):
    app.stuck_orders(range(3))
    app.driver.fill("mail", 7)
    app.serve("pay")
    broker = app.connect(patience=0.01)
    scrape = eventually(
        lambda: "mail" in (each := scrape_of(broker, history)).by("problem_jobs", "queue") and each
    )
    jobs = scrape.by("problem_jobs", "queue", "cause")
    assert jobs == {("pay", "failed"): 3, ("mail", "no-worker"): 7}
    assert scrape.by("problem_flows", "queue") == {"pay": 3, "mail": 0}
    assert scrape.by("problem_failing", "queue") == {"pay": 1, "mail": 0}
    (error,) = [each.error for each in broker.overview().problems if each.error]
    assert scrape.by("problem_jobs", "error_group") == {error.id: 3, "": 7}
    assert {key: n for key, n in scrape.by("queue_jobs", "queue", "state").items() if n} == {
        ("mail", "waiting"): 7,
        ("pay", "failed"): 3,
        ("q", "waiting-children"): 3,
    }
    assert scrape.by("queue_workers", "queue")["pay"] == 1
    oldest = scrape.by("queue_oldest_ready_seconds", "queue")
    assert oldest["mail"] > oldest["pay"] == 0
    assert scrape.by("flows", "status")["stuck"] == 3
    assert not re.search("declined|charge|order", scrape.text)
    promtool("check", "metrics", given=scrape.text)


def test_failures_that_the_broker_deletes_are_counted(app, history, tmp_path):
    app.driver.fill("pay", 1)
    app.finish("pay")
    (port,) = free_ports(1)
    command = [BQFLOW, "monitor", app.broker.address, "--history", history.location]
    if prefix := getattr(app.driver, "prefix", None):
        command += ["--prefix", prefix]
    with launched([*command, "--every", "0.1", "--metrics", str(port)], tmp_path) as monitor:
        monitor.says("changed")
        app.add(*[app.order(n, removeOnFail=True) for n in range(2)])
        eventually(lambda: len(history.flows()) == 2)
        app.drain("pay", {"charge-0": "declined", "charge-1": "declined"})
        lost = {("pay", "failed-jobs"): 2}
        eventually(lambda: Scrape(port).by("recent_losses", "queue", "kind") == lost)


def test_metrics_say_whether_the_pass_saw_everything(on_bull, history):
    on_bull.stuck_orders(range(3))
    assert [scrape_of(on_bull.broker, history, limit)["complete"] for limit in (1, 100)] == [0, 1]


def test_nothing_is_claimed_about_the_broker_before_the_first_pass(after):
    scrape = after()
    assert (scrape["broker_up"], scrape["last_read_timestamp_seconds"]) == (None, 0)


def test_problems_stay_while_the_broker_is_down_but_its_queues_do_not(after):
    scrape = after(found(problem()), Pass(error=BrokerUnavailable("Down.")))
    assert [scrape[name] for name in ("up", "broker_up", "problem_jobs")] == [0, 0, 1]
    assert scrape["queue_jobs"] is None


def test_problems_are_served_while_the_history_fails(after):
    scrape = after(found(problem(), error=HistoryError("The disk is full.")))
    assert [scrape[name] for name in ("up", "broker_up", "problem_jobs")] == [0, 1, 1]


JOB, FAILED = (missing_job("a", "a"),), problem(cause="failed", error="old")


@pytest.mark.parametrize(
    ("before", "then", "stays"),
    [
        (problem(), found(), False),
        (problem(), found(queues=()), False),
        (problem(), found(is_cut=True), False),
        (problem(), found(queues=(), is_cut=True), True),
        (problem(members=JOB), found(problem(cause="unknown", members=JOB)), True),
        (problem(members=JOB), found(problem(cause="unknown")), False),
        (FAILED, found(problem(cause="failed", error="new", at_least=True), is_cut=True), True),
        (FAILED, found(problem(cause="failed", error="new")), False),
        (problem(None, "server"), found(queues=(), is_cut=True), True),
        (problem(None, "server"), found(is_cut=True), False),
    ],
)
def test_a_problem_ends_only_when_a_pass_has_ruled_it_out(after, before, then, stays):
    labels = (before.cause, before.error.id if before.error else "")
    series = after(found(before), then, then).by("problem_jobs", "cause", "error_group")
    assert (labels in series) is stays


@pytest.mark.parametrize(
    ("minutes_ago", "ongoing", "failing"), [(10, False, 1), (20, False, 0), (50, True, 1)]
)
def test_failures_count_as_recent_for_a_while(after, minutes_ago, ongoing, failing):
    last = NOW - timedelta(minutes=minutes_ago)
    old = problem(cause="failed", error="e", last_seen=last, ongoing=ongoing)
    assert after(found(old))["problem_failing"] == failing


def test_a_queue_for_each_tenant_is_bounded_and_loses_no_count(after):
    names = [f"tenant-{n}" for n in range(3 * MOST_QUEUES)]
    scrape = after(found(*map(problem, names[MOST_QUEUES:]), queues=names))
    for name, total in [("problem_jobs", 2 * MOST_QUEUES), ("queue_jobs", 3 * MOST_QUEUES)]:
        by_queue = scrape.by(name, "queue")
        assert (len(by_queue), sum(by_queue.values())) == (MOST_QUEUES + 1, total)
        assert by_queue.keys() <= {OTHER, *names[MOST_QUEUES:]}


def test_errors_that_never_repeat_are_bounded_over_time_and_spare_other_queues(after):
    passes = [found(problem(cause="failed", error=f"e{n}")) for n in range(MOST_ERRORS_OF_A_QUEUE)]
    last = found(problem(cause="failed", error="new"), problem("pay", "failed", "new"))
    series = after(*passes, last).by("problem_jobs", "queue", "error_group")
    assert series == {("q", OTHER): 1, ("pay", "new"): 1}


def test_a_label_keeps_its_place_until_it_has_been_absent_for_an_hour():
    limit = LabelLimit(1)
    steps = [("a", 0), ("ba", 3000), ("b", 6000), ("b", 7000)]
    assert [limit.admit(*step) for step in steps] == [{"a"}, {"a"}, {"a"}, {"b"}]


def test_a_queue_name_stays_text_and_holds_no_credential(after):
    names = ['a"} 1\nbqflow_up{x="\\', "half \ud83d \x1b[2J", "redis://me:s3cret@host/0"]
    names += ["x" * 5000 + end for end in "ab"]
    scrape = after(found(*map(problem, names), queues=[names[0], *names[2:]]))
    promtool("check", "metrics", given=scrape.text)
    assert sorted(scrape.by("problem_jobs", "queue").values()) == [1, 1, 1, 2]
    assert not re.search("s3cret|\x1b|x{200}", scrape.text)


def test_losses_add_up_and_then_expire():
    series = LossSeries()
    steps = [({"pay": 2}, 0), ({"pay": 3}, 600), ({}, 1000), ({}, 2000)]
    families = [series.update({"failed-jobs": lost}, now) for lost, now in steps]
    assert [[each.value for each in family.samples] for family in families] == [[2], [5], [3], []]


def test_the_manual_and_the_rules_name_what_is_served(after):
    served = set(re.findall(r"^# TYPE (\w+)", after(found()).text, re.MULTILINE))
    manual, rules = (ROOT / "docs/prometheus.md").read_text(), RULES.read_text()
    assert set(re.findall(r"`(bqflow_\w+)", manual)) == served
    assert set(re.findall(r"bqflow_\w+", rules)) <= served
    assert set(re.findall(r"Bqflow\w+", manual)) == set(re.findall(r"Bqflow\w+", rules))


def test_an_incident_reaches_a_pager_through_prometheus_and_alertmanager(
    history, receiver, tmp_path
):
    def alerts(name):
        every = [alert for message in receiver.messages for alert in message["alerts"]]
        return [alert for alert in every if alert["labels"]["alertname"] == f"Bqflow{name}"]

    def paged(name, status="firing"):
        return eventually(lambda: [each for each in alerts(name) if each["status"] == status], 90)

    # Only the waits are shortened. promtool tests their real lengths.
    rules = CliRunner().invoke(main, ["monitor", "--print-rules"]).output
    rules = re.sub(r"for: \d+m", "for: 1s", rules)
    (port,) = free_ports(1)
    with (
        driven_bullmq() as driver,
        alertmanager(tmp_path, f"http://127.0.0.1:{receiver.server_port}") as alertmanager_port,
        prometheus(tmp_path, rules, port, alertmanager_port) as prometheus_port,
    ):
        app = OnBullMQ(driver, None)
        app.serve()
        command = [BQFLOW, "monitor", driver.url, "--history", history.location, "--every", "0.2"]
        command += ["--metrics", str(port)]
        app.stuck_orders([1])
        with launched(command, tmp_path):
            summary = paged("JobsFailing")[0]["annotations"]["summary"]
            assert "pay" in summary
            eventually(lambda: of_cause("failed", paged("JobsStuck")), 90)
            receiver.messages.clear()
        paged("MonitorDown")
        held = {"query": 'bqflow:stuck_jobs{cause="failed"} unless on () bqflow_up'}
        query = f"http://127.0.0.1:{prometheus_port}/api/v1/query"
        eventually(lambda: httpx.get(query, params=held).json()["data"]["result"])
        assert not of_cause("failed", alerts("JobsStuck"), "resolved")

        with launched(command, tmp_path) as monitor:
            monitor.says("changed")
            app.retry("charge-1", "pay")
            app.finish("pay")
            app.finish()
            eventually(lambda: of_cause("failed", alerts("JobsStuck"), "resolved"), 90)
            app.add(app.order(2))
            eventually(lambda: len(history.flows()) == 2)
            driver.flush()
            assert "vanished" in paged("JobsLost")[0]["annotations"]["summary"]
            driver.server.process.kill()
            paged("BrokerUnreachable")


def of_cause(cause, alerts, status="firing"):
    return [a for a in alerts if (a["labels"]["cause"], a["status"]) == (cause, status)]
