import json
import math
import random
import time
from datetime import timedelta
from xml.etree import ElementTree

import pytest
from hypothesis import given
from msgspec.structs import replace

import bqflow_widget as bq
from bqflow_widget.api.flow import Flow
from tests.support import bullmq
from tests.support.bunqueue import node
from tests.support.flows import at, flow_of, stuck
from tests.support.shapes import graphs, report, steps


def words_in(svg):
    return [text.text for text in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def test_a_repair_shows_as_changed_jobs_and_a_moved_verdict(latest_bunqueue):
    driver = latest_bunqueue
    driver.push(node("P", node("a", queue="a"), node("b"), queue="p"))
    driver.fail("a")
    driver.complete()
    with bq.connect(driver.url) as broker:
        before = broker.flow("P")
        assert not before.diff(broker.flow("b"))
        driver.send("MoveToWait", id="a")
        driver.complete("a")
        driver.complete("p")
        diff = before.diff(broker.flow("P"))

    assert diff
    assert diff.same_flow
    assert {change.key: change.description for change in diff.changed} == {
        "P": "blocked → done",
        "a": "failed → done",
    }
    assert (diff.verdict_before.status, diff.verdict_after.status) == ("stuck", "done")
    assert [(each.cause, each.keys) for each in diff.blockers_gone] == [("failed", ("a",))]
    assert diff.added == diff.gone == diff.blockers_added == diff.began_failing == ()
    assert "stuck → done" in diff.summary
    assert {"was failed", "was blocked"} <= set(words_in(diff.to_svg()))


def test_a_detach_and_an_edit_show_as_a_gone_link_and_changed_data(latest_bunqueue):
    driver = latest_bunqueue
    driver.push(node("P", node("a"), node("b", data={"n": 1}), queue="p"))
    with bq.connect(driver.url) as broker:
        before = broker.flow("P")
        driver.send("RemoveChildDependency", id="a")
        driver.send("Update", id="b", data={"n": 2})
        after = broker.flow("P")
    diff = before.diff(after)
    assert [job.key for job in diff.gone] == ["a"]
    assert diff.links_gone == (("P", "a", "child"),)
    assert {each.key: each.fields for each in diff.changed} == {
        "P": ("depends_on",),
        "b": ("data",),
    }
    assert {"a", "gone", "data changed"} <= set(words_in(diff.to_svg()))
    assert [job.key for job in after.diff(before).added] == ["a"]
    assert after.diff(before).links_added == diff.links_gone


def test_two_runs_show_the_step_that_slowed_and_the_one_that_began_to_fail(latest_bunqueue):
    driver = latest_bunqueue
    for day in ("mon", "tue"):
        leaves = [node(f"{day}-{name}", name=name, queue=name) for name in ("orders", "refunds")]
        driver.push(node(day, *(leaves if day == "mon" else leaves[::-1]), name="etl"))
    for queue in ("orders", "refunds", "q"):
        driver.complete(queue)
    with bq.connect(driver.url) as broker:
        monday = broker.flow("mon")
        slow = driver.pull("orders")
        time.sleep(2 * monday.jobs["mon-orders"].duration.total_seconds() + 0.2)
        driver.send("ACK", id=slow)
        driver.fail("refunds", "no such column")
        diff = monday.diff(broker.flow("tue"))

    assert not diff.same_flow
    assert diff.matches == {"mon": "tue", "mon-orders": "tue-orders", "mon-refunds": "tue-refunds"}
    assert [change.key for change in diff.began_failing] == ["tue-refunds"]
    (slower,) = diff.slower
    assert slower.key == "tue-orders"
    assert slower.slower_by == slower.after.duration - slower.before.duration
    assert diff.added == diff.gone == diff.links_added == diff.links_gone == ()
    assert "done → failed: no such column" in str(diff)
    assert "began to fail" in words_in(diff.to_svg())
    plain = json.loads(json.dumps(diff.to_dict()))
    assert [change["after"]["key"] for change in plain["changed"]][:2] == ["tue-refunds", slow]


@pytest.mark.slow
def test_bullmq_namesakes_with_random_ids_are_matched_by_their_own_data():
    def run(day):
        shops = [
            {"name": "fetch", "queueName": "q", "data": {"day": day, "shop": n}} for n in range(12)
        ]
        return bullmq.node(day, *shops, queue="p", name="report")

    with bullmq.driven_bullmq() as driver:
        driver.add(run("mon"), run("tue"))
        monday, tuesday = (driver.connect().flow(day, "p") for day in ("mon", "tue"))
    diff = monday.diff(tuesday)
    assert len(diff.matches) == 13
    for old, new in diff.matches.items():
        assert monday.jobs[old].data.get("shop") == tuesday.jobs[new].data.get("shop")


def run_of(prefix, children, **fields):
    """A root with children given as (name, data). Their keys end in their positions."""
    keys = [f"{prefix}{n}" for n in range(len(children))]
    return flow_of(
        {prefix: None} | dict.fromkeys(keys, prefix),
        name={key: name for key, (name, _) in zip(keys, children, strict=True)},
        data={key: data for key, (_, data) in zip(keys, children, strict=True)},
        **fields,
    )


@pytest.mark.parametrize(
    ("old", "new", "pairs"),
    [
        pytest.param([("f", 1), ("f", 2)], [("f", 2), ("f", 3)], {1: 0}, id="other-work"),
        pytest.param([("f", 1), ("f", 2)], [("f", 8), ("f", 9)], {0: 0, 1: 1}, id="by-order"),
        pytest.param([("f", None)] * 3, [("f", None)] * 2, {0: 0, 1: 1}, id="fewer"),
        pytest.param([("pay-1042", 0), ("x", 0)], [("y", 0), ("pay-1043", 0)], {0: 1}, id="number"),
        pytest.param([("s-1", 0), ("s-2", 0)], [("s-3", 0), ("s-4", 0)], {}, id="no-guess"),
        pytest.param(
            [("f", {"day": 1, "n": "b"})],
            [("f", {"day": 2, "n": "a"}), ("f", {"day": 2, "n": "b"})],
            {0: 1},
            id="more",
        ),
    ],
)
def test_siblings_are_matched(old, new, pairs):
    matches = run_of("a", old).diff(run_of("b", new)).matches
    assert matches == {"a": "b"} | {f"a{was}": f"b{now}" for was, now in pairs.items()}


def test_a_step_that_moved_to_another_queue_is_the_same_step():
    diff = run_of("a", [("f", 0)]).diff(run_of("b", [("f", 0)], queue={"b0": "gpu"}))
    assert [change.description for change in diff.changed] == ["queue q → gpu"]


def test_a_run_that_reuses_its_ids_is_another_run():
    later = stuck(created_at=dict.fromkeys("Pab", at(0.5)), data={"a": "other input"})
    diff = stuck().diff(later)
    assert not diff.same_flow
    assert not diff


@pytest.mark.parametrize(
    ("before", "after", "slower_by"),
    [(0.01, 0.09, 0), (100, 140, 0), (1, 1.5, 0.5), (3, 1, -2), (0, 0.2, 0.2)],
)
def test_only_a_change_of_pace_that_is_large_both_ways_counts(before, after, slower_by):
    old, new = (
        run_of(key, [], started_at={key: at(0)}, finished_at={key: at(took)})
        for key, took in (("a", before), ("b", after))
    )
    changes = [change.slower_by for change in old.diff(new).changed]
    assert changes == ([timedelta(seconds=slower_by)] if slower_by else [])


def test_errors_that_differ_in_an_id_are_no_change_between_runs():
    def failed(key, error):
        return run_of(key, [], states={key: "failed"}, error={key: error})

    before = failed("a", "order 1042 timed out")
    assert not before.diff(failed("b", "order 1043 timed out"))
    assert before.diff(failed("b", "disk full")).changed[0].description == "new error: disk full"


def test_nan_and_redaction_are_no_change():
    flow = stuck(data={"a": {"x": float("nan"), "y": 1}})
    assert not flow.diff(stuck(data={"a": {"y": 1, "x": -math.nan}}))
    assert not flow.diff(flow.redact())


def test_a_step_gone_from_a_chain_is_drawn_where_it_was():
    before = flow_of(dict.fromkeys("abc"), after={"b": ["a"], "c": ["b"]})
    diff = before.diff(flow_of(dict.fromkeys("ac"), after={"c": ["a"]}))
    assert diff.links_added == (("a", "c", "dependency"),)
    assert diff.to_svg().count('class="dependency"') == 3


def test_a_large_diff_stays_small_on_the_page():
    before, after = Flow(report()), Flow(report(failed="fetch-3-4"))
    diff = before.diff(after)
    assert [change.key for change in diff.began_failing] == ["fetch-3-4"]
    assert {"began to fail", "was failed"} <= set(words_in(diff.to_svg()))
    everything = Flow(steps(5000, failed=0)).diff(Flow(steps(5000, failed=4999)))
    assert len(everything.changed) == 5000
    assert len(everything._repr_mimebundle_()["text/html"]) < 50_000


def under_other_keys(snapshot):
    def new(key):
        return key and f"new:{key}"

    jobs = [
        replace(
            job,
            **{"key": new(job.key), "parent": new(job.parent)}
            | {name: tuple(map(new, getattr(job, name))) for name in ("children", "depends_on")},
        )
        for job in snapshot.jobs.values()
    ]
    random.Random(0).shuffle(jobs)
    keys = {"root": new(snapshot.root), "start": new(snapshot.start)}
    return snapshot.model_copy(update={"jobs": {job.key: job for job in jobs}, **keys})


@given(graphs(trees=True))
def test_a_tree_under_other_keys_matches_job_for_job(graph):
    diff = Flow(graph.snapshot).diff(Flow(under_other_keys(graph.snapshot)))
    assert diff.matches == {key: f"new:{key}" for key in graph.jobs}
    assert diff.changed == diff.links_added == diff.links_gone == ()


@given(graphs(), graphs())
def test_any_two_flows_account_for_every_job_and_draw(first, second):
    for other in (second.snapshot, under_other_keys(second.snapshot)):
        diff = Flow(first.snapshot).diff(Flow(other))
        assert sorted([*diff.matches, *[job.key for job in diff.gone]]) == sorted(first.jobs)
        later = [*diff.matches.values(), *[job.key for job in diff.added]]
        assert sorted(later) == sorted(other.jobs)
        assert words_in(diff.to_svg())


def test_a_path_is_not_a_flow():
    with pytest.raises(bq.InvalidInput, match=r"takes a Flow, not str.*bq\.load"):
        stuck().diff("after.json")
