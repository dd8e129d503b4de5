import pytest

import bqflow_widget as bq
from tests.support.sites import bull_site, bunqueue_site, site  # noqa: F401


def incident(broker, site):  # noqa: F811
    child = site.key("A")
    before = broker.flow(child)
    found = broker.find(error="401")
    seen = [before.jobs, before.why(), list(broker.flows()), list(found), list(found.flows())]
    seen += [broker.details(child), broker.job(child).preview("retry"), list(broker.doctor())]
    with pytest.raises(bq.JobNotFound):
        broker.flow(site.key("nowhere"))
    with pytest.raises(bq.ConfirmationRequired):
        broker.job(child).retry()
    repair = broker.repair(found)
    result = repair.run(confirm=True, reason="INC-7")
    return [*seen, repr(repair), result.steps, result.wait(0), broker.flow(child).jobs]


def test_a_second_run_gives_the_same_with_no_broker(site, tmp_path):  # noqa: F811
    site.add(site.node("P", site.node("A")))
    site.driver.drain("q", {"A": "status code 401"})
    path = tmp_path / "case.bqflow"
    live = site.connect(investigation=path)
    first = incident(live, site)

    offline = bq.connect(investigation=path, writable=True)

    assert incident(offline, site) == first
    assert list(offline.record) == list(live.record)
    assert first[0][site.key("A")].state == "failed"
    assert first[-1][site.key("A")].state == "waiting"
    with pytest.raises(bq.NotRecorded, match="find"):
        offline.find(error="503")
