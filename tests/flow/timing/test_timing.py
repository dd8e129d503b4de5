"""Times that no broker gives on demand, and the Gantt chart's geometry."""

from datetime import timedelta
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict

from bqflow_widget.api.flow import Flow, analysis_of
from bqflow_widget.flow.timing.phases import Timing
from bqflow_widget.view.folding import Folding, first_focus
from bqflow_widget.view.styles import STATES
from bqflow_widget.view.time_axis import Axis
from bqflow_widget.view.timing_chart import TimingChart
from tests.support.flows import at, flow_of, stuck
from tests.support.shapes import graphs, job_of, report, steps


def life(flow, key):
    segments = Timing(analysis_of(flow).graph).segments(flow.jobs[key])
    seconds = lambda moment: (moment - at(0)).total_seconds()  # noqa: E731
    return [(each.phase, seconds(each.start), seconds(each.end)) for each in segments]


def test_a_run_that_lost_its_worker_is_unknown():
    entries = [("waiting", 0), ("active", 1), ("active", 40), ("completed", 42)]
    flow = flow_of({"a": None}, timeline={"a": [(state, at(t)) for state, t in entries]})
    assert life(flow, "a") == [("worker", 0, 1), ("unknown", 1, 40), ("running", 40, 42)]


def test_without_a_timeline_a_removed_child_leaves_the_release_unknown():
    flow = flow_of(
        {"P": None, "a": "P", "gone": "P"},
        states={"gone": "missing"},
        completed_before_removal={"gone": True},
        created_at={"P": at(0), "a": at(0)},
        started_at={"a": at(1), "P": at(9)},
        finished_at={"a": at(2), "P": at(10)},
    )
    assert life(flow, "P") == [("dependencies", 0, 2), ("unknown", 2, 9), ("running", 9, 10)]


def test_a_parent_that_added_its_children_while_running_is_unknown_until_then():
    flow = flow_of(
        {"P": None, "a": "P"},
        created_at={"P": at(0), "a": at(5)},
        started_at={"a": at(6), "P": at(9)},
        finished_at={"a": at(8), "P": at(10)},
    )
    assert life(flow, "P")[:2] == [("unknown", 0, 5), ("dependencies", 5, 8)]
    totals = {phase: time.seconds for phase, time in flow.critical_path().totals.items() if time}
    assert totals == {"unknown": 5, "worker": 2, "running": 3}


def test_a_flow_with_no_times_says_so():
    path = flow_of({"P": None, "a": "P"}).critical_path()
    assert [step.key for step in path] == ["a", "P"]
    assert "no times" in path.summary
    assert path.to_svg().count(">no times on record<") == 2


def test_a_long_chain_has_every_step_and_a_short_table():
    path = Flow(steps(10_000, failed=5000)).critical_path()
    assert [step.key for step in path] == [f"step-{n}" for n in range(10_000)]
    assert len(str(path).splitlines()) < 40


def with_any_times(graph, random):
    def moment():
        return random.choice([None, at(random.uniform(0, 4000))])

    jobs = {}
    for key, job in graph.jobs.items():
        entries = [(random.choice(list(STATES)), at(random.uniform(0, 4000))) for _ in range(5)]
        fields = {name: moment() for name in ("created_at", "due_at", "started_at", "finished_at")}
        fields |= {"timeline": entries[: random.randrange(6)], "attempts": random.randrange(3)}
        jobs[key] = job_of(**asdict(job) | fields | {"timeline_complete": random.random() < 0.8})
    return Flow(graph.snapshot.model_copy(update={"jobs": jobs}))


@given(graphs(), st.randoms(use_true_random=True))
def test_whatever_the_times_lives_have_no_gaps_and_the_path_adds_up(graph, random):
    flow = with_any_times(graph, random)
    analysis = analysis_of(flow)
    for key in flow.jobs:
        segments = life(flow, key)
        assert all(start <= end for _, start, end in segments)
        assert all(first[2] == second[1] for first, second in pairwise(segments))
    path = flow.critical_path()
    assert all(b.key in analysis.graph.after(a.key) for a, b in pairwise(path))
    assert sum((step.share for step in path), timedelta()) == path.duration
    assert min(path.totals.values()) >= timedelta()
    timing_chart = TimingChart(analysis)
    for axis in (timing_chart.whole, timing_chart.around(flow.root.key)):
        bars = [bar for row in rows(timing_chart, axis).values() for bar in row.bars]
        assert all(0 <= bar.left <= bar.left + bar.width <= 1.0001 for bar in bars)


def rows(timing_chart, axis):
    view = Folding(timing_chart.analysis.graph, first_focus(timing_chart.analysis)).view
    return {row.id: row for row in timing_chart.rows(view, axis)}


def test_an_hour_stuck_does_not_flatten_the_seconds_of_work():
    timing_chart = TimingChart(analysis_of(stuck()))
    assert timing_chart.whole.squeezed.label == "+1 h"
    bars = {bar.kind: bar for bar in rows(timing_chart, timing_chart.whole)["a"].bars}
    assert bars["error"].width == pytest.approx(2 * bars["worker"].width, abs=1e-4)
    assert bars["error"].width > 0.5
    assert bars["error"].tip == "ran 2.0 s and failed: boom"
    assert bars["failed"].left + bars["failed"].width == pytest.approx(1)


def test_a_job_that_is_still_running_is_never_squeezed():
    times = {"created_at": {"a": at(0)}, "started_at": {"a": at(1)}}
    flow = flow_of({"a": None}, states={"a": "active"}, **times)
    assert TimingChart(analysis_of(flow)).whole == Axis(0, 3600, 3600)


def test_a_group_of_thousands_is_a_few_bars_that_show_when_it_ran():
    keys = list(report().jobs)
    started = {key: at(10 if key.startswith("fetch") else 80) for key in keys[1:]}
    times = {"started_at": started, "created_at": dict.fromkeys(keys, at(0))}
    finished = {key: moment + timedelta(seconds=10) for key, moment in started.items()}
    timing_chart = TimingChart(analysis_of(Flow(report(finished_at=finished, **times))))
    chart = rows(timing_chart, Axis.between(0, 100))
    assert len(chart) == 5
    (regions,) = [row for row in chart.values() if row.aside == "×98"]
    fetching, joining = [bar for bar in regions.bars if bar.kind == "running"]
    assert (fetching.left, joining.left) == (0.1, 0.8)
    assert (fetching.tip, joining.tip) == ("running: up to 9,800 jobs", "running: up to 98 jobs")
    assert fetching.thickness > joining.thickness


@pytest.mark.parametrize(
    ("start", "end", "labels"),
    [
        (0, 0, ["0", "1 ms", "2 ms", "3 ms", "4 ms"]),
        (0, 2.2, ["0", "500 ms", "1 s", "1.5 s", "2 s"]),
        (0, 130, ["0", "30 s", "1 min", "1 min 30 s", "2 min"]),
        (3600.001, 3600.03, [f"1 h 0.0{ms} s" for ms in ("05", "1", "15", "2", "25")]),
    ],
)
def test_ticks_are_round_and_distinct(start, end, labels):
    assert [tick.label for tick in Axis.between(start, end).ticks()] == labels


@given(st.floats(0, 1))
def test_a_place_on_the_axis_gives_back_its_time(place):
    axis = Axis.whole(3, 3600)
    assert axis.place(axis.time(place)) == pytest.approx(place, abs=1e-9)
