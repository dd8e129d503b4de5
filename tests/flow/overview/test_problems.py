"""Problems from surveys that are built with no broker."""

from datetime import timedelta

import pytest

from bqflow_widget.api.overview import Overview
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.overview.facts import Survey
from bqflow_widget.flow.overview.problems import find_problems
from bqflow_widget.flow.overview.queues import QueueOverview
from bqflow_widget.flow.snapshot import QueueFacts, ServerFacts
from tests.support.flows import hostile, snapshot, stuck
from tests.support.shapes import NOW, snapshot_of


def survey_of(**fields):
    return Survey(snapshot(stuck()).source, NOW, **fields)


def failures(minutes_ago, queue="q", error="boom"):
    ended = {f"{queue}-{n}": NOW - timedelta(minutes=ago) for n, ago in enumerate(minutes_ago)}
    same = {"queue": queue, "error": error}
    fields = {name: dict.fromkeys(ended, value) for name, value in same.items()}
    states = dict.fromkeys(ended, "failed")
    return Analysis(snapshot_of(dict.fromkeys(ended), states=states, finished_at=ended, **fields))


@pytest.mark.parametrize(
    ("minutes_ago", "ongoing"),
    [
        ([0.5], True),
        ([10], False),
        ([10.2, 10.1, 10], False),
        ([170, 110, 50], True),
        ([720, 660, 600], False),
        ([5000, 10.1, 10], False),
    ],
)
def test_failures_are_ongoing_until_they_are_late_for_their_own_pace(minutes_ago, ongoing):
    (problem,) = find_problems(survey_of(plain=(failures(minutes_ago),)))
    assert problem.ongoing is ongoing


def test_old_failures_come_after_smaller_new_ones():
    plain = failures([9000] * 50, "old"), failures([5], "small"), failures([30] * 3, "large")
    problems = find_problems(survey_of(plain=plain))
    assert [each.queue for each in problems] == ["large", "small", "old"]


def test_a_fault_of_the_server_is_one_problem_and_comes_first():
    facts = QueueFacts(server=ServerFacts(fault="memory-full"))
    queues = tuple(QueueOverview(name=name, read_at=NOW, counts={}, facts=facts) for name in "ab")
    problems = find_problems(survey_of(queues=queues, plain=(failures([1, 2]),)))
    assert [(each.cause, each.queue) for each in problems] == [("server", None), ("failed", "q")]


@pytest.mark.parametrize(
    "child",
    [
        {"earlier_stacks": {"c": [["TypeError: no total", "    at run (a.js:1)"]]}},
        {"timeline": {"c": [("failed", NOW, "no total", 1), ("completed", NOW)]}},
    ],
    ids=["by its stack", "by its timeline"],
)
def test_a_parent_keeps_the_error_of_its_child_when_no_other_job_has_it(child):
    flow = snapshot_of(
        {"b:q:P": None, "b:tax:c": "b:q:P"},
        states={"b:q:P": "failed"},
        error={"b:q:P": "child b:tax:c failed"},
        queue={"b:tax:c": "tax"},
        **{field: {"b:tax:c": value["c"]} for field, value in child.items()},
    )
    (before,) = find_problems(survey_of(plain=(failures([1], "tax", "no total"),)))
    (after,) = find_problems(survey_of(flows=(Analysis(flow),)))
    assert (after.id, after.keys) == (before.id, ("b:q:P",))


def test_a_job_that_is_gone_counts_in_the_queue_of_its_waiter():
    states = {"P": "waiting-children", "c": "missing"}
    flow = snapshot_of({"P": None, "c": "P"}, states=states, queue={"c": ""})
    (problem,) = find_problems(survey_of(flows=(Analysis(flow),)))
    assert (problem.cause, problem.queue, problem.first_seen) == ("missing", "q", None)


def test_a_doubt_or_a_gap_is_never_called_healthy():
    unjudged = Analysis(snapshot_of({"P": None}, states={"P": "waiting"}))
    for fields in ({"flows": (unjudged,)}, {"notes": (ReadGap.CAP.note("Cut."),)}):
        assert Overview(survey_of(**fields), None).status == "unknown"


def test_job_text_stays_text():
    overview = Overview(survey_of(flows=(Analysis(snapshot(hostile())),)), None)
    assert "&lt;img" in overview._repr_html_()
    assert "<img" not in overview._repr_html_()
    assert "\x1b" not in repr(overview) + repr(overview.problems[0])


def test_credentials_are_masked():
    error = "could not reach postgres://app:hunter2secret@db/orders"
    overview = Overview(survey_of(plain=(failures([1], error=error),)), None)
    shown = repr(overview) + repr(overview.problems[0]) + overview.problems.to_pandas().to_csv()
    assert "could not reach" in shown
    assert "hunter2secret" not in shown


def test_a_suspect_worker_stays_the_first_remedy():
    children = dict.fromkeys([f"c-{n}" for n in range(20)], "P")
    failed = list(children)[:6]
    flow = snapshot_of(
        {"P": None, **children},
        states={"P": "waiting-children", **dict.fromkeys(failed, "failed")},
        error=dict.fromkeys(failed, "status code 401"),
        worker={key: "blue" if key in failed else "green" for key in children},
    )
    (problem,) = find_problems(survey_of(flows=(Analysis(flow),)))
    assert "blue" in problem.hint
    assert len(problem.remedies) == 2
