"""What a plan says and draws, with no broker."""

import xml.etree.ElementTree as ET

import pytest

from tests.creation.inputs import job

HOUR = 3_600_000


def texts(plan):
    return [element.text for element in ET.fromstring(plan.to_svg()).findall(".//{*}text")]


@pytest.mark.parametrize(("method", "first"), [("add", "a and b"), ("add_tree", "top")])
def test_the_summary_says_what_runs_first(offline, method, first):
    plan = offline.plan(method, job("top", job("a", queue="x"), job("b", queue="x")))
    assert plan.summary == f"3 jobs in q and x. First to run: {first}."
    assert (len(plan), plan.queues, plan.notes) == (3, {"q": 1, "x": 2}, ())


def test_every_flow_of_a_bulk_is_drawn(offline):
    plan = offline.plan("add_bulk", [job("one", job("a")), job("two", job("b", jobId="b-7"))])
    assert {"one", "two", "a", "b", "q · b-7"} <= set(texts(plan))


def test_a_large_plan_is_drawn_folded(offline):
    plan = offline.plan("add_bulk_then", [job("fetch") for _ in range(9999)], job("merge"))
    assert "merge" in texts(plan)
    assert len(texts(plan)) < 100


def test_names_stay_text(offline):
    name = "<script>&"
    plan = offline.plan("add", job(name, job(name, delay=HOUR)))
    assert name in texts(plan)
    assert "<script" not in plan._repr_html_()


@pytest.mark.parametrize(
    ("method", "arguments", "note"),
    [
        ("add", [job("p", job("c", delay=HOUR))], 'would delete "p"'),
        ("add", [job("p", job("c"), timestamp=0)], 'would delete "p"'),
        ("add", [job("p", job("c", delay=HOUR - 1000), delay=9 * HOUR)], None),
        ("add_chain", [[job("a", delay=2 * HOUR), job("b")]], 'would delete "b"'),
        ("add", [job("p", job("c", removeOnFail=True))], 'removeOnFail is set on "c"'),
        ("add", [job("p", job("c", removeOnFail=True, failParentOnFailure=True))], None),
        ("add_chain", [[job("a", removeOnFail=True), job("b")]], 'removeOnFail is set on "a"'),
        ("add_chain", [[job("a"), job("b", removeOnFail=True)]], None),
        ("add", [job("p"), {"queuesOptions": {"qq": {}}}], 'names "qq", but no job'),
    ],
)
def test_what_would_strand_a_job_is_noted(offline, method, arguments, note):
    notes = offline.plan(method, *arguments).notes
    assert [note in each for each in notes] == [True] if note else notes == ()
