"""A marker is planted as a credential in every text of a job, and every output is searched."""

import base64
import json
import re
import sqlite3
import zlib
from contextlib import closing, suppress

import pytest
from click.testing import CliRunner
from IPython.core.formatters import DisplayFormatter

import bqflow_widget as bq
from bqflow_widget.api.history import queries_of
from bqflow_widget.cli import main
from bqflow_widget.flow import masking
from bqflow_widget.histories.channels import Channel
from bqflow_widget.histories.entries import hashed
from bqflow_widget.histories.queries import id_of
from bqflow_widget.histories.schema import alarms
from bqflow_widget.protocols.reading import Event
from tests.histories.conftest import OnBullMQ
from tests.histories.test_monitor import monitoring, once
from tests.support.bunqueue import eventually

MARKER = "Zq9Marker"
# The password is longer than any cut, so text that is cut before it is masked keeps the marker.
ERROR = f"refused Bearer {MARKER}1 at postgres://app:{MARKER * 500}@db/shop"
DATA = {"order": 7, "db": {"password": MARKER}, "hook": f"https://shop/cb?token={MARKER}"}


def plant(app):
    failing, passing = app.node("charge", queue="pay", data=DATA), app.node("login", queue="auth")
    app.add(app.node("order", failing, passing))
    line, result = f'sent {{"apiKey":"{MARKER}"}}', {"accessToken": MARKER}
    if isinstance(app, OnBullMQ):
        app.driver.call("charge", "log", line, queue="pay")
        app.driver.call("charge", "updateProgress", {"secret": MARKER}, queue="pay")
        app.driver.drain("auth", result=result)
    else:
        app.driver.send("AddLog", id="charge", message=line)
        app.driver.complete("auth", result)
    app.drain("pay", {"charge": ERROR})


def displayed(value):
    """What a notebook keeps of it, with its pictures decoded."""
    text = json.dumps(DisplayFormatter().format(value)[0]) + str(value)
    pictures = re.findall(r"base64,([\w+/=]+)", text)
    return text + "".join(base64.b64decode(each).decode() for each in pictures)


def stored(path):
    with closing(sqlite3.connect(path)) as database:
        snapshots = database.execute("SELECT snapshot FROM bqflow_versions").fetchall()
        return "".join([*database.iterdump(), *[zlib.decompress(s).decode() for (s,) in snapshots]])


def leaking(outputs):
    return [name for name, text in outputs.items() if MARKER[:4] in text]


def test_what_a_notebook_keeps_and_every_report(app, tmp_path):
    plant(app)
    broker = app.broker
    flow = broker.flow("order", "q")
    job = flow.jobs[flow.why().blockers[0].keys[0]]
    assert (job.error, job.data) == (ERROR, DATA)
    assert bq.load(flow.save(tmp_path / "flow.json")).jobs[job.key] == job
    assert "refused Bearer *** at postgres://app:***@db/shop" in flow.why().headline

    diff, handle = flow.redact(keep_errors=False).diff(flow), broker.job("charge", "pay")
    values = {
        "flow": flow,
        "verdict": flow.why(),
        "path": flow.critical_path(),
        "failures": job.failures,
        "timeline": job.timeline,
        "logs": flow.logs[job.key],
        "details": broker.details("charge", queue="pay"),
        "event": Event("failed", job.key, flow.captured_at, ERROR),
        "flows": broker.flows(),
        "by error": broker.find(error=f"{MARKER}@db"),
        "by text": broker.find(MARKER),
        "by field": broker.find(data={"db.password": MARKER}),
        "diff": diff,
        "repair": broker.repair(flow),
        "edit": handle.preview("update_data", data={"db": {"password": f"{MARKER}2"}}),
    }
    assert all(values[name] for name in ("logs", "by error", "by text", "by field"))
    outputs = {name: displayed(value) for name, value in values.items()}
    outputs |= {
        "html": flow.to_html(),
        "markdown": flow.to_markdown(),
        "svg": flow.to_svg() + diff.to_svg() + flow.critical_path().to_svg(),
        "json": json.dumps([diff.to_dict(), flow.to_cytoscape()]),
        "tables": "".join(values[n].to_pandas().to_csv() for n in ("flow", "flows", "by text")),
        "redacted": flow.redact().save(tmp_path / "redacted.json").read_text(),
    }
    assert leaking(outputs) == []


def test_the_command_line(app):
    plant(app)
    outputs = {}
    for command in ("why order --queue=q", "show charge --queue=pay", "find refused", "flows"):
        name, *words = command.split()
        for extra in ([], ["--json"]):
            output = CliRunner().invoke(main, [name, app.broker.address, *words, *extra]).output
            assert "Bearer ***" in output
            outputs[command, *extra] = output
    assert leaking(outputs) == []


def test_the_history_its_alarms_and_the_monitors_log(app, history, receiver):
    plant(app)
    log = once(app, history.location, "--payloads", "--notify", receiver.url).output
    (alarm,) = receiver.messages
    outputs = {"log": log, "alarm": json.dumps(alarm), "history": stored(history.location)}
    assert all("Bearer ***" in text for text in outputs.values())
    assert leaking(outputs) == []

    kept, live = history.flow("order"), app.broker.flow("order", "q")
    assert kept.why().blockers[0].error.id == live.why().blockers[0].error.id
    assert not kept.diff(live)
    assert not history.capture(app.broker, payloads=True)
    app.wipe("q", "pay", "auth")
    with pytest.raises(bq.ActionRefused, match="data of"):
        app.connect(writable=True, **tcp_of(app)).replay(kept, confirm=True)


def test_an_error_that_only_an_event_tells(on_bull, history):
    first = on_bull.node("first", queue="a")
    on_bull.add(on_bull.node("last", first, queue="b", removeOnFail=True))
    with monitoring(history, on_bull.broker, every=0.1):
        on_bull.finish("a")
        on_bull.drain("b", {"last": ERROR})
        eventually(lambda: history.flows("failed"))
    assert history.flow("last").root.error.endswith("app:***@db/shop")
    assert leaking({"history": stored(history.location)}) == []


def test_a_history_from_before_masking_repeats_no_alarm(on_bull, history, receiver, monkeypatch):
    def fail(number):
        on_bull.add(on_bull.order(number))
        on_bull.drain("pay", {f"charge-{number}": 'refused: {"token":"ZqMarker"}'})

    def notify():
        return once(on_bull, history.location, "--notify", receiver.url).output

    with monkeypatch.context() as unmasked:
        unmasked.setattr(masking, "_cached", str)
        fail(1)
        (flow,) = history.capture(on_bull.broker)
    channel = hashed(on_bull.broker.address, Channel(receiver.url).digest)
    row = {"reason": hashed(flow.error_group), "title": flow.headline, "flows": [id_of(flow)]}
    with queries_of(history).database.writing() as connection:
        connection.execute(alarms.insert().values(channel=channel, **row))
    assert "ZqMarker" in stored(history.location)
    assert "ZqMarker" not in displayed(history.flows()) + displayed(history.flow("order-1"))

    fail(2)
    log = notify() + notify()
    assert receiver.messages == []
    assert len({flow.error_group for flow in history.flows()}) == 1

    on_bull.wipe("q", "pay")
    log += notify()
    assert "refused" in receiver.messages[-1]["message"]
    assert "ZqMarker" not in json.dumps(receiver.messages) + log


def test_the_record_quotes_no_jobs_error(on_bull):
    on_bull.stuck_orders([1, 2])
    on_bull.add(on_bull.node("unrelated", on_bull.node("part", queue="a"), queue="b"))
    on_bull.driver.work("pay", errors=dict.fromkeys(["charge-1", "charge-2"], f"card {MARKER}"))
    broker = on_bull.connect(writable=True)
    repair = broker.repair(broker.find(state="failed"))
    result = repair.run(confirm=True, canary=1, reason=f"set password={MARKER}")
    assert result.stopped_by == "canary"
    assert MARKER in repr(result)
    with suppress(bq.ActionRefused):
        broker.job("charge-1", "pay").promote()
    flow, record = broker.flow("unrelated", "b").redact(keep_errors=False), broker.record
    outputs = {
        "record": displayed(record) + json.dumps(record.to_json()),
        "html": flow.to_html(actions=record),
        "markdown": flow.to_markdown(actions=record),
    }
    assert leaking(outputs) == []


def tcp_of(app):
    return {} if isinstance(app, OnBullMQ) else {"tcp": app.driver.tcp}
