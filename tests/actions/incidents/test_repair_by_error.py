"""A repair of one error touches no other failure."""

import pytest

from tests.actions.incidents.test_repair import FAILS_PARENT

UNAUTHORISED = "Request failed with status code 401"


def fail_all(site, errors, *parents):
    site.driver.drain("q", errors)
    site.work_until(lambda: {site.state(each, "p") for each in parents} == {"failed"}, "p")


def repaired(site, found):
    return sorted(site.ids(step.key for step in site.broker.repair(found).steps))


def test_a_number_in_a_childs_id_is_not_its_parents_error(every_site):
    site, node = every_site, every_site.node
    site.add(
        node("P", node("a", **FAILS_PARENT), queue="p"),
        node("R", node("b-4015", **FAILS_PARENT), queue="p"),
    )
    site.driver.drain("q", {"a": UNAUTHORISED, "b-4015": "card declined"})
    marked = site.broker.find(error="401")
    fail_all(site, {}, "P", "R")
    for found in (marked, site.broker.find(error="401")):
        assert set(site.ids(job.key for job in found)) <= {"a", "P"}
        assert repaired(site, found) == ["P", "a"]
    assert site.ids(job.key for job in site.broker.find("4015")) == ["b-4015"]


@pytest.mark.parametrize("more", [{}, {"queue": "p"}, {"text": "P"}])
def test_a_parent_that_quotes_one_childs_error_does_not_bring_in_another(bunqueue_site, more):
    site, node = bunqueue_site, bunqueue_site.node
    site.add(node("P", node("a", **FAILS_PARENT), node("b", queue="b"), queue="p"))
    site.driver.fail("b", "card declined")
    fail_all(site, {"a": UNAUTHORISED}, "P")
    found = site.broker.find(error="401", **more)
    assert "P" in found.matches
    assert repaired(site, found) == ["a"]


def test_a_handlers_own_words_about_a_child_are_its_error(site):
    errors = {"a": "child process 401 failed", "b": "Child job 401 failed: no such page"}
    site.add(*map(site.node, errors))
    site.driver.drain("q", errors)
    assert repaired(site, site.broker.find(error="401")) == ["a", "b"]


def test_an_error_group_finds_exactly_its_jobs_in_every_flow(site):
    errors = {
        "a": "timed out after 3001 ms",
        "b": "timed out after 2500 ms",
        "c": "timed out after 3001 ms in the refund",
    }
    site.add(*[site.node(f"P{n}", site.node(n, **FAILS_PARENT), queue="p") for n in errors])
    fail_all(site, errors, "Pa", "Pb", "Pc")
    group = site.broker.flow(site.key("a")).why().blockers[0].error
    found = site.broker.find(error=group)
    assert sorted(site.ids(job.key for job in found)) == ["a", "b"]
    assert repaired(site, found) == ["Pa", "Pb", "a", "b"]
    assert not site.broker.find(error=group, queue="p")
