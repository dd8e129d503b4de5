"""A flow, a search and a list of flows give one table of jobs, on every broker."""

from datetime import timedelta

import pandas as pd
import pytest

import bqflow_widget as bq
from tests.support.investigations import behind_a_proxy, cut

TENANTS = ["acme", "globex", "initech"]
ORDERS = 12
# These grow for as long as a job waits.
GROWING = ["time_dependencies", "time_worker", "time_failed"]


def shop(site):
    """Each of globex's orders fails, with its own address and request number."""

    def order(n):
        data = {"tenant": TENANTS[n % 3], "cents": 100 * n, "auth": {"token": f"s3cret-{n}"}}
        charge = site.node(f"charge-{n}", queue="pay", name="charge", data=data)
        return site.node(f"order-{n}", charge, name="order", data={"order": n})

    site.add(*map(order, range(ORDERS)))
    errors = {
        f"charge-{n}": f"no mandate for c{n}@example.com in request {400 + n}"
        for n in range(1, ORDERS, 3)
    }
    site.driver.drain("pay", errors)


def test_every_list_gives_the_rows_of_the_flows(site):
    shop(site)
    broker, data = site.broker, ["tenant", "cents"]
    flows = broker.flows()
    whole = pd.concat(broker.flow(flow.root).to_pandas(data=data) for flow in flows)
    listed = flows.jobs().to_pandas(data=data)
    found = broker.find(queue="pay").to_pandas(data=data)

    assert len(listed) == len(whole) == 2 * ORDERS
    assert list(found.columns.difference(listed.columns)) == ["excerpt", "field"]
    for table in (listed, found.drop(columns=["excerpt", "field"])):
        expected = whole.loc[table.index]
        pd.testing.assert_frame_equal(table.drop(columns=GROWING), expected.drop(columns=GROWING))
        assert table[GROWING].notna().all(axis=None)
    assert set(listed.cause.dropna()) == {"failed", "no-worker"}

    failures = listed[listed.state == "failed"]
    assert set(failures["data.tenant"]) == {"globex"}
    assert set(failures.error_message) == {"no mandate for … in request …"}
    rows = flows.to_pandas()
    assert set(rows.error_message.dropna()) == set(failures.error_message)
    assert set(rows.error_group.dropna()) == set(failures.error_group)
    assert "s3cret" not in flows.jobs().to_pandas(data=["auth", "auth.token"]).to_csv()


def test_a_part_of_a_list_has_only_its_jobs(site):
    shop(site)
    flows = site.broker.flows()
    (problem,) = [each for each in site.broker.overview().problems if each.cause == "failed"]
    search = site.broker.find(state="failed")
    for part in (flows[:3], flows.filter(name="order-1"), problem.flows(), search.flows()):
        table = part.jobs().to_pandas(data="order")
        assert table.root.value_counts().to_dict() == {flow.root: 2 for flow in part}
        assert table["data.order"].count() == len(part) > 0
    nothing = flows[:0].jobs().to_pandas()
    assert nothing.empty
    assert dict(nothing.dtypes) == dict(flows.jobs().to_pandas().dtypes)


def test_jobs_are_as_the_list_found_them(site):
    site.add(site.node("P", site.node("A", data={"n": 1}, removeOnComplete=True), data={"n": 2}))
    flows, found = site.broker.flows(), site.broker.find(queue="q")
    site.driver.drain("q")

    jobs = flows.jobs()
    assert {job.id: (job.state, job.data, job.has_result) for job in jobs} == {
        "A": ("waiting", None, False),
        "P": ("waiting-children", {"n": 2}, False),
    }
    assert [note.code for note in jobs.notes] == ["removed"]
    # The search's flow is read after the jobs have moved on, so it cannot time their waits.
    table = found.to_pandas()
    assert table.root[site.key("P")] == site.key("P")
    assert table.time_worker.isna().all()


def test_a_list_has_each_flows_duration(site):
    site.add(site.node("P", site.node("A")))
    site.driver.drain("q")
    jobs = site.broker.flow(site.key("P")).jobs.values()
    took = max(job.finished_at for job in jobs) - min(job.created_at for job in jobs)
    assert list(site.broker.flows().to_pandas().duration) == [took]
    assert took > timedelta()


def test_the_tables_play_back_with_no_broker(site, tmp_path):
    shop(site)
    path = tmp_path / "case.bqflow"

    def tables(broker):
        lists = broker.flows(status="stuck").jobs(), broker.find(queue="pay")
        return [jobs.to_pandas(data=["tenant"]) for jobs in lists]

    live = tables(site.connect(investigation=path))
    for first, again in zip(live, tables(bq.connect(investigation=path)), strict=True):
        pd.testing.assert_frame_equal(first, again)
    bq.investigation(path).redact(tmp_path / "copy.bqflow", keep=["tenant"])
    shared, _ = tables(bq.connect(investigation=tmp_path / "copy.bqflow"))
    assert shared["data.tenant"].equals(live[0]["data.tenant"])
    assert "cents" not in shared.to_csv()


def test_a_search_is_still_a_table_once_the_broker_is_down(bull_site):
    shop(bull_site)
    wire, settings = behind_a_proxy(bull_site)
    found = bull_site.connect(**settings).find(state="failed")
    cut(wire)
    with pytest.warns(UserWarning, match="could not be read"):
        table = found.to_pandas(data="tenant")
    assert set(table["data.tenant"]) == {"globex"}
    assert table.time_running.notna().all()
    assert table.root.isna().all()
