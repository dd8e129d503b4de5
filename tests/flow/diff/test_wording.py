"""What a diff says, on flows that need no broker."""

import pytest

from tests.support.flows import at, flow_of, stuck


def pipeline(root, queue, *steps):
    parents = {root: None} | {f"{step}-of-{root}": root for step in steps}
    names = {root: root} | {f"{step}-of-{root}": step for step in steps}
    return flow_of(parents, name=names, queue={root: queue}, created_at={root: at(len(steps[0]))})


@pytest.mark.parametrize(
    ("first", "second", "related"),
    [
        (("etl", "q", "extract"), ("etl", "q", "pull", "load"), True),
        (("order-1042", "q", "charge"), ("order-1043", "eu", "charge"), True),
        (("monday", "q", "extract", "load"), ("tuesday", "q", "extract", "load", "mail"), True),
        (("acme", "acme", "extract", "load"), ("initech", "initech", "extract", "load"), True),
        (("order", "q", "charge", "ship"), ("report", "q", "fetch"), False),
        (("order", "orders", "charge", "mail"), ("report", "reports", "fetch", "mail"), False),
        (("main", "orders", "charge"), ("main", "reports", "fetch"), False),
    ],
)
def test_only_flows_that_are_alike_are_called_runs_of_one(first, second, related):
    for diff in (
        pipeline(*first).diff(pipeline(*second)),
        pipeline(*second).diff(pipeline(*first)),
    ):
        assert (diff.related, bool(diff.matches)) == (related, related)
        assert diff.summary.startswith("Another run" if related else "Unrelated flows")


def test_unrelated_flows_are_only_listed():
    diff = pipeline("report", "reports", "fetch").diff(stuck())
    assert diff
    assert diff.changed == diff.began_failing == ()
    assert "report (done, 2 jobs) and P (stuck, 3 jobs)" in diff.summary
    assert "only in the first" in repr(diff)
    assert "added" not in repr(diff) + diff.to_svg()
    assert diff.to_dict()["related"] is False


def test_a_result_that_the_broker_evicted_is_no_change():
    kept = stuck(result={"b": {"rows": 1}}, has_result={"b": True})
    assert not kept.diff(stuck())
    other = stuck(result={"b": {"rows": 2}}, has_result={"b": True})
    assert [change.description for change in kept.diff(other).changed] == ["result changed"]


def test_a_job_that_fails_again_says_whether_the_error_is_another():
    again = {"started_at": {"a": at(60), "b": at(1)}, "finished_at": {"a": at(62), "b": at(2)}}
    (same,) = stuck().diff(stuck(**again, due_at={"a": at(59)})).changed
    (other,) = stuck().diff(stuck(**again, error={"a": "bang"})).changed
    assert same.description == "ran again, and failed again: boom"
    assert other.description == "ran again, and failed again with another error: bang"
