"""`why` on a large flow whose handlers return nothing, so that parents keep no results."""

import pytest

from tests.support.bunqueue import node
from tests.support.proxy import proxy_to

GROUPS, WIDTH = 6, 120


def stuck_flow(driver, leaf_id, removed=()):
    """Leaf 17 of group 4 fails. The `removed` leaves never run, and the others complete."""
    groups = [
        node(f"g{g}", *[node(leaf_id(g, n)) for n in range(WIDTH)], queue="groups")
        for g in range(GROUPS)
    ]
    driver.push(node("top", *groups, queue="top"))
    for job_id in removed:
        driver.send("Cancel", id=job_id)
    driver.drain("q", {leaf_id(4, 17): "boom"}, results=False)
    for group in set(range(GROUPS)) - {4}:
        driver.until(f"g{group}", "waiting")
    driver.drain("groups", results=False)


def blockers(verdict):
    return {(blocker.cause, blocker.keys) for blocker in verdict.blockers}


def test_siblings_with_rising_ids_take_few_requests(bunqueue, connect):
    stuck_flow(bunqueue, "{}-{:03}".format)
    with proxy_to(bunqueue.server.port) as proxy:
        verdict = connect(proxy.url).why("top")
    assert blockers(verdict) == {("failed", ("4-017",))}
    assert len(proxy.requests) < WIDTH / 4


@pytest.mark.parametrize("pattern", ["{0}-{1:03}", "{1:03}-{0}"], ids=["together", "scattered"])
def test_a_removed_sibling_never_passes_for_a_completed_one(latest_bunqueue, connect, pattern):
    removed = pattern.format(4, 60)
    stuck_flow(latest_bunqueue, pattern.format, [removed])
    broker = connect(latest_bunqueue.url)
    found = blockers(broker.why("top"))
    assert ("missing", (removed,)) in found
    assert found == blockers(broker.flow("top").why())
