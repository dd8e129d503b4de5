"""Jobs in no flow: their order, their gaps, and whose verdict is given."""

from datetime import timedelta
from xml.etree import ElementTree

import pytest

from bqflow_widget.api.job_timeline import JobTimeline, chart_of
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.coverage import Coverage
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.query import JobQuery
from bqflow_widget.flow.snapshot import Source
from bqflow_widget.flow.timing.sequence import JobSequence
from bqflow_widget.reading.capture import bare_snapshot
from tests.support.flows import HOSTILE, UNPRINTABLE, at

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
PARENT = f"00-{TRACE}-00f067aa0ba902b7-01"


def job(key, created=None, started=None, ended=None, state="completed", **fields):
    times = {"created_at": created, "started_at": started, "finished_at": ended}
    fields |= {name: at(time) for name, time in times.items() if time is not None}
    if state == "failed":
        fields = {"error": "boom", "attempts": 1} | fields
    return Job(key=key, id=key, state=state, **{"queue": key, "name": key} | fields)


def timeline(*jobs, now=1000, read=None):
    """`read` has the jobs whose later reading differs, with None for one that is gone."""
    later = [(read or {}).get(each.key, each) for each in jobs]
    source = Source(kind="BullMQ", address="")
    flows = [j and Analysis(bare_snapshot({j.key: j}, j.key, source, at(now))) for j in later]
    return JobTimeline(JobSequence(jobs, flows), Coverage())


def gaps(shown):
    return [(step.job.key, step.gap.total_seconds(), step.gap_cause) for step in shown]


def test_each_gap_has_its_length_and_its_cause():
    shown = timeline(
        job("d", 100, 160, 161, due_at=at(159)),
        job("c", 90, 91, 100),
        job("b", 1.5, 30, 31),
        job("a", 0, 1, 2),
    )
    assert gaps(shown) == [
        ("a", 0, None),
        ("b", 28, "worker"),
        ("c", 60, "not-added"),
        ("d", 60, "delay"),
    ]
    assert (shown.duration, shown.verdict.status) == (timedelta(seconds=161), "done")
    assert [row.id for row in chart_of(shown).rows()] == ["a", "", "b", "", "c", "", "d"]


def test_there_is_no_gap_while_any_job_runs():
    shown = timeline(job("long", 0, 0, 50), job("short", 1, 1, 2), job("next", 40, 55, 56))
    assert gaps(shown) == [("long", 0, None), ("short", 0, None), ("next", 5, "worker")]


def test_earlier_attempts_that_are_not_on_record_are_no_gap():
    shown = timeline(job("a", 0, 0, 1), job("b", 1, 500, 501, attempts=3, max_attempts=5))
    assert gaps(shown)[1] == ("b", 0, None)


def test_a_job_that_has_not_run_is_last_and_its_gap_is_still_open():
    reminder = job("remind", 0, state="delayed", due_at=at(5000))
    shown = timeline(reminder, job("a", 1, 1, 10))
    assert gaps(shown) == [("a", 0, None), ("remind", 990, "delay")]
    assert shown.verdict.blockers[0].keys == ("remind",)


def test_a_later_success_does_not_hide_a_failure_beside_it():
    shown = timeline(job("ship", 0, 1, 2, "failed"), job("mail", 0, 3, 4))
    assert shown.verdict.blockers[0].keys == ("ship",)


def test_a_failure_that_was_added_again_and_succeeded_is_over():
    same = {"queue": "pay", "name": "charge"}
    first = job("1", 0, 1, 2, "failed", **same)
    assert timeline(first, job("2", 5, 5, 6, **same)).verdict.status == "done"
    assert timeline(first, job("2", 0, 5, 6, **same)).verdict.status == "failed"


def test_a_job_that_is_deleted_after_the_search_is_not_taken_for_done():
    done, running = job("a", 0, 0, 1), job("b", 1, 2, state="active")
    shown = timeline(done, running, read={"a": None, "b": None})
    assert [(step.job.state, step.end) for step in shown] == [
        ("completed", at(1)),
        ("missing", None),
    ]
    shown = timeline(done, running, read={"b": None})
    assert shown.verdict is None
    assert not shown.complete


def test_a_job_that_ended_since_the_search_may_have_added_another():
    shown = timeline(job("a", 0, 1, state="active"), read={"a": job("a", 0, 1, 2)})
    assert len(shown.notes) == 1
    assert not shown.complete


def test_a_long_chart_keeps_the_job_with_the_verdict():
    states = {100: "failed"}
    shown = timeline(*[job(f"j{n}", n, n, n + 1, states.get(n, "completed")) for n in range(300)])
    ids = [row.id for row in chart_of(shown).rows()]
    assert len(shown) == 300
    assert len(ids) < 50
    assert {"j0", "j100", "j299"} <= set(ids)


@pytest.mark.parametrize("jobs", [[], [job("a")], [job("a"), job("b", 0, 0, 0)]])
def test_few_jobs_and_no_times_still_show(jobs):
    shown = timeline(*jobs)
    assert shown.summary in shown._repr_mimebundle_()["text/plain"]
    ElementTree.fromstring(shown.to_svg())


def test_job_text_stays_text():
    text = f"redis://u:hunter2@h {HOSTILE}{UNPRINTABLE}"
    last = job("b", 50, 50, 51, "failed", name=text, queue=text, error=text)
    shown = timeline(job("a", 0, 0, 1), last)
    ElementTree.fromstring(shown.to_svg())
    bundle = shown._repr_mimebundle_()
    assert "<img src=x" not in bundle["text/html"]
    for output in (*bundle.values(), shown.to_svg()):
        assert "hunter2" not in output
        assert "\x1b" not in output


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"tm": f'{{"traceparent":"{PARENT}","tracestate":"a=b"}}'}, TRACE),
        ({"tm": PARENT}, TRACE),
        ({"telemetry": {"metadata": {"traceparent": PARENT}}}, TRACE),
        ({"tm": PARENT.replace(TRACE, "0" * 32)}, None),
        ({"tm": "{}"}, None),
        ({"tm": 7}, None),
        ({"telemetry": True}, None),
        ({}, None),
    ],
)
def test_a_trace_id_is_read_from_a_traceparent(options, expected):
    assert job("a", options=options).trace_id == expected


@pytest.mark.parametrize(
    "text",
    [TRACE, TRACE.upper(), PARENT, f"traceparent: {PARENT}", f"trace_id={TRACE}", f'"{TRACE}",'],
)
def test_a_trace_is_found_as_people_paste_it(text):
    query = JobQuery(text)
    assert query.match(job("a", options={"tm": PARENT})).field == "trace id"
    assert query.match(job("a", data={"trace": TRACE})).field == "data.trace"
    assert query.may_match(TRACE)
    assert not query.match(job("a", options={"tm": PARENT.replace("4b", "5b")}))
