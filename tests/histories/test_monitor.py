"""`bqflow monitor`, its alarms and its metrics."""

import signal
import socket
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import httpx
import psutil
import pytest
from click.testing import CliRunner

import bqflow_widget as bq
from bqflow_widget.api.history import queries_of
from bqflow_widget.cli import main
from bqflow_widget.demo.process import free_ports
from bqflow_widget.histories.event_log import EventLog
from bqflow_widget.histories.monitor import Monitor
from bqflow_widget.protocols.task import Task
from tests.histories.conftest import OnBullMQ
from tests.support.bunqueue import driven_bunqueue, eventually, node
from tests.support.commands import BQFLOW, launched


@contextmanager
def monitoring(history, broker, every):
    """Gives the passes so far, once there is one."""
    stop, passes = threading.Event(), []
    monitor = Monitor(
        queries_of(history), broker._backend, Task(cancel=stop), payloads=False, limit=50_000
    )
    thread = threading.Thread(target=lambda: [passes.append(p) for p in monitor.passes(every)])
    thread.start()
    try:
        yield eventually(lambda: passes)
    finally:
        stop.set()
        thread.join()


def once(app, location, *options):
    words = ["monitor", app.broker.address, "--history", location, "--once", *options]
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert "s3cret" not in result.output
    assert "t0ken" not in result.output
    return result


def test_a_new_flow_is_recorded_between_passes(app, history):
    app.driver.fill("q", 1)
    with monitoring(history, app.broker, every=600) as passes:
        app.add(app.order(1))
        assert eventually(history.flows)[0].name == "order"
    assert len(passes) == 1


def test_events_show_how_a_flow_that_leaves_no_trace_ended(app, history):
    app.add(app.order(1, removeOnComplete=True))
    with monitoring(history, app.broker, every=0.1):
        app.finish("pay")
        app.finish()
        (done,) = eventually(lambda: history.flows("done"))
    assert not done.vanished
    assert history.flow("order-1").root.duration is not None


def test_every_bullmq_announces_its_flows_and_their_ends(bull, history, tmp_path):
    app = OnBullMQ(bull, None)
    test_events_show_how_a_flow_that_leaves_no_trace_ended(app, history)
    test_a_new_flow_is_recorded_between_passes(app, bq.history(tmp_path / "other.db"))


def test_it_rides_out_a_restart_of_the_broker(history):
    ports = free_ports(2)
    with bq.connect(f"http://127.0.0.1:{ports[0]}") as broker:
        with driven_bunqueue(ports=ports) as driver:
            driver.push(node("P", node("A")))
            history.capture(broker)
            running = monitoring(history, broker, every=0.1)
            passes = running.__enter__()
        try:
            eventually(lambda: passes[-1].error)
            assert not history.flows()[0].vanished
            with driven_bunqueue(ports=ports) as driver:
                driver.push(node("Q", node("B")))
                both = {("P", True), ("Q", False)}
                eventually(lambda: {(f.root, f.vanished) for f in history.flows()} == both)
                eventually(lambda: "no-events" in [n.code for each in passes for n in each.notes])
        finally:
            running.__exit__(None, None, None)


def test_events_that_are_lost_during_a_pass_are_reported_by_the_next():
    with bq.connect(f"http://127.0.0.1:{free_ports(1)[0]}") as broker:
        events = EventLog(broker._backend)
        assert not list(events.gaps(()))
        events.follow({"q"}, datetime.now(UTC))
        events.turn_over()
        assert [note.code for note in events.gaps(())] == ["no-events"]
        events.turn_over()
        assert not list(events.gaps(()))


@pytest.mark.parametrize(
    ("app", "location"), [("on_bunqueue", "sqlite"), ("on_bull", "postgres")], indirect=True
)
def test_many_flows_are_one_message_that_is_not_repeated_and_then_ends(app, location, receiver):
    app.stuck_orders(range(1000, 1300))
    for _ in range(2):
        assert once(app, location, "--notify", receiver.url).exit_code == 0
    (alarm,) = receiver.messages
    assert all(words in alarm["title"] for words in ("pay", "300 ", "card declined for order"))
    opened = []
    line = alarm["message"].splitlines()[-1].replace("bq.explore", "explore")
    exec(line, {"explore": lambda history, run: opened.append(history.flow(run))})
    assert "card declined" in opened[0].why().headline

    app.wipe("q", "pay")
    once(app, location, "--notify", receiver.url)
    _, loss, ended = receiver.messages
    assert (loss["type"], "300 unfinished flows" in loss["title"]) == ("failure", True)
    assert (ended["type"] != "success", "300 jobs" in ended["title"]) == (True, True)


def test_a_failed_delivery_is_tried_again_even_after_it_has_cleared(on_bull, history, receiver):
    on_bull.add(on_bull.order(1))
    on_bull.drain("pay", {"charge-1": "<!channel> @everyone"})
    receiver.status = 503
    assert "will be tried again" in once(on_bull, history.location, "--notify", receiver.url).output
    on_bull.retry("charge-1", "pay")
    on_bull.finish("pay")
    on_bull.finish()
    receiver.status = 200
    once(on_bull, history.location, "--notify", receiver.url)
    alarm, cleared = receiver.messages
    assert receiver.refused == [alarm]
    assert "<!channel>" not in str(alarm)
    assert "@everyone" not in str(alarm)
    assert (cleared["type"], "1 job succeeded" in cleared["message"]) == ("success", True)
    assert b"s3cret" not in Path(history.location).read_bytes()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--notify", "nosuch://s3cret"], "not one that Apprise knows"),
        (["--metrics", "70000"], "write a port"),
        (["--every", "0"], "--every must be"),
        (["--keep", "soon"], "a number and a unit"),
    ],
)
def test_bad_options_are_refused(on_bull, history, options, words):
    result = once(on_bull, history.location, *options)
    assert (result.exit_code, words in result.output) == (2, True)


def test_the_command_serves_metrics_survives_a_kill_and_ends_on_sigterm(on_bull, history, tmp_path):
    on_bull.stuck_orders(range(3))
    (port,) = free_ports(1)
    command = [BQFLOW, "monitor", on_bull.broker.address, "--history", history.location]
    command += ["--every", "0.05", "--metrics", str(port)]
    with launched(command, tmp_path) as first:
        first.says("3 flows changed")
    on_bull.stuck_orders([3])
    with launched(command, tmp_path) as second:
        second.says("1 flow changed")
        stuck = 'bqflow_flows{cause="failed",status="stuck"} 4.0'
        eventually(lambda: stuck in httpx.get(f"http://127.0.0.1:{port}/metrics").text)
        sockets = psutil.Process(second.process.pid).net_connections()
        assert [one.laddr for one in sockets if one.status == "LISTEN"] == [("127.0.0.1", port)]
        second.process.send_signal(signal.SIGTERM)
        assert second.process.wait(60) == 0
        assert second.output.endswith("Stopped.\n")
    assert [len(history.versions(flow)) for flow in history.flows()] == [1] * 4


def test_other_commands_answer_from_the_history(app, history):
    def bqflow(*words):
        result = CliRunner().invoke(main, [*words, "--history", history.location])
        assert (result.exit_code, "card declined" in result.output) == (4, True)
        return result.output

    app.stuck_orders([1])
    history.capture(app.broker)
    app.wipe("q", "pay")
    assert "from the history" in bqflow("why", app.broker.address, "charge-1")
    assert "from the history" not in bqflow("why", "charge-1")
    assert "order-1" in bqflow("flows")


def test_a_history_that_is_down_keeps_nobody_from_the_verdict(on_bull, tmp_path):
    def bqflow(location, *words):
        command = [words[0], on_bull.broker.address, *words[1:]]
        result = CliRunner().invoke(main, command, env={"BQFLOW_HISTORY": location})
        assert "s3cret" not in result.output
        return result.exit_code, result.output

    on_bull.stuck_orders([1])
    (spoilt := tmp_path / "flows.db").write_text("spoilt " * 100)
    down = f"postgresql://team:s3cret@127.0.0.1:{free_ports(1)[0]}/flows"
    mistyped = ["postgresql://team:s3cret@a..b/flows", "postgresql:///flows?host=127.0.0.1&port=x"]
    other = "mysql://team:s3cret@127.0.0.1"
    for location in (down, str(spoilt), str(spoilt / "below.db"), other, *mistyped):
        code, said = bqflow(location, "why", "order-1")
        assert (code, "card declined" in said, "history" in said) == (4, True, True)
        assert bqflow(location, "flows")[0] == 4
    code, said = bqflow(down, "why", "nobody")
    assert (code, 'No job "nobody"' in said, "Could not use the history" in said) == (2, True, True)
    assert "Could not use the history" in bqflow(down, "doctor")[1]
    code, said = bqflow(str(tmp_path / "typo/flows.db"), "doctor")
    assert (code, "no history yet" in " ".join(said.split())) == (9, True)
    assert not (tmp_path / "typo").exists()

    broker = on_bull.connect(history=spoilt)
    assert "history" in [finding.code for finding in broker.flow("order-1").findings]
    spoilt.unlink()
    broker.history.capture(broker)
    assert "history" not in [finding.code for finding in broker.flow("order-1").findings]
    assert {check.name: check.status for check in broker.doctor()}["history"] == "ok"


def test_a_silent_history_is_waited_for_once(on_bull):
    on_bull.add(on_bull.order(1))
    on_bull.take("pay")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://127.0.0.1:{silent.getsockname()[1]}/flows?connect_timeout=2"
        flow = on_bull.connect(history=url).flow("order-1")
        assert (flow.why().status, "timeout expired" in str(flow.findings)) == ("running", True)
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_a_history_that_has_not_read_the_broker_does_not_say_that_all_is_well(on_bull, history):
    assert CliRunner().invoke(main, ["flows", "--history", history.location]).exit_code == 6
    on_bull.add(on_bull.order(1))
    history.capture(on_bull.broker)
    assert history.flows().complete
    assert history.flows(broker=on_bull.broker).complete
    assert not history.flows(broker=f"{on_bull.broker.address}/misspelled").complete


def test_runs_from_cron_raise_the_alarm_about_a_broker_that_is_down(history, receiver):
    words = ["monitor", f"redis://127.0.0.1:{free_ports(1)[0]}", "--history", history.location]
    words += ["--once", "--patience", "0.01", "--notify", receiver.url]
    assert [CliRunner().invoke(main, words).exit_code for _ in range(3)] == [2, 2, 2]
    assert [each["type"] for each in receiver.messages] == ["failure"]
