"""Flows built with no broker, for what a broker will not produce on demand."""

from datetime import timedelta

from bqflow_widget.api.flow import Flow, analysis_of
from bqflow_widget.flow.job import LogLine
from tests.support.shapes import NOW, snapshot_of

HOSTILE = "<img src=x onerror=alert(1)></title></style><script>alert(2)</script> $a$ {{7*7}} \"'&"
UNPRINTABLE = "\x1b[2J\x00\u202e\ud800"


def at(seconds):
    """A time in the hour before the flow is read."""
    return NOW - timedelta(hours=1) + timedelta(seconds=seconds)


def snapshot(flow):
    return analysis_of(flow).snapshot


def flow_of(parents, after=None, states=None, **fields):
    return Flow(snapshot_of(parents, after, states, **fields))


def changed(flow, **fields):
    return Flow(snapshot(flow).model_copy(update=fields))


def stuck(**fields):
    """P waits for a, which failed; b completed."""
    own = {
        "error": {"a": "boom"},
        "data": {"a": {"city": "Zürich", "n": 1}},
        "created_at": dict.fromkeys("Pab", at(0)),
        "started_at": {"a": at(1), "b": at(1)},
        "finished_at": {"a": at(3), "b": at(2)},
    }
    states = {"P": "waiting-children", "a": "failed"}
    flow = flow_of({"P": None, "a": "P", "b": "P"}, states=states, **(own | fields))
    return changed(flow, logs={"a": (LogLine(message="connecting", at=at(1), level="info"),)})


def hostile(text=HOSTILE + UNPRINTABLE):
    """A stuck flow in which every text that other people choose is `text`."""
    parent, child = f"P{text}", f"a{text}"
    both = dict.fromkeys([parent, child], text)
    flow = flow_of(
        {parent: None, child: parent},
        states={parent: "waiting-children", child: "failed"},
        name=both,
        queue=both,
        error={child: text},
        stack={child: ("Error", text)},
        progress_message=both,
        data={child: {text: text}},
        created_at=dict.fromkeys(both, at(0)),
        timeline={child: [("waiting", at(0)), ("active", at(1)), ("failed", at(2), text, 1, text)]},
    )
    source = snapshot(flow).source.model_copy(update={"kind": text, "address": text})
    return changed(flow, source=source, logs={child: (LogLine(message=text, level=text),)})
