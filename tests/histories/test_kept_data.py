"""A history keeps chosen paths of the jobs' data, and gives the one table of jobs."""

import pytest

import bqflow_widget as bq
from tests.histories.test_monitor import monitoring, once
from tests.histories.test_store import kept_copy
from tests.support.bunqueue import eventually


def order(app, number, tenant, **options):
    data = {"customer": {"tenant": tenant, "address": "12 Elm St"}, "token": "s3cret-1"}
    charge = app.node(f"charge-{number}", queue="pay", name="charge", data=data, **options)
    return app.node(f"order-{number}", charge, name="order", **options)


def tenants(history):
    table = history.flows().jobs().to_pandas(data="customer.tenant")
    return sorted(table["data.customer.tenant"].dropna())


def stored_payloads(history):
    jobs = [
        job for row in history.flows() for v in history.versions(row) for job in v.jobs.values()
    ]
    return repr([(job.data, job.result) for job in jobs])


def test_only_the_chosen_paths_outlive_the_broker(app, tmp_path):
    bq.history(tmp_path / "flows.db", data=["customer.tenant", "token"])
    history = bq.history(tmp_path / "flows.db")
    app.add(order(app, 1, "acme"), order(app, 2, "globex"), order(app, 3, "globex"))
    history.capture(app.broker)
    app.drain("pay", {f"charge-{n}": f"no mandate for c{n}@example.com" for n in (2, 3)})
    app.drain()
    assert len(history.capture(app.broker)) == 3
    assert len(history.capture(app.broker)) == 0
    live = app.broker.flows().jobs().to_pandas(data="customer.tenant")
    app.wipe("q", "pay")
    history.capture(app.broker)

    jobs = history.flows().jobs()
    table = jobs.to_pandas(data="customer.tenant")
    assert dict(table.dtypes) == dict(live.dtypes)
    same = ["state", "root", "cause", "critical", "error_message", "time_running"]
    assert table.loc[live.index, same].equals(live[same])
    assert list(table[table.state == "failed"]["data.customer.tenant"]) == ["globex"] * 2
    assert [flow.run for flow in jobs.flows()] == [flow.run for flow in history.flows()]
    assert len(jobs[:1].flows().jobs()) == 2
    assert set(history.flows().to_pandas().error_message.dropna()) == {"no mandate for …"}
    assert not any(text in stored_payloads(history) for text in ("Elm", "s3cret"))
    with pytest.warns(UserWarning, match="not captured"):
        jobs.to_pandas(data="address")


def test_a_path_that_is_chosen_later_is_read_for_the_flows_still_there(on_bull, location):
    on_bull.add(order(on_bull, 1, "acme"))
    on_bull.drain("pay")
    on_bull.drain()
    bq.history(location).capture(on_bull.broker)
    assert once(on_bull, location, "--data", "customer.tenant").exit_code == 0
    history = bq.history(location)
    assert (history.data, tenants(history)) == (("customer.tenant",), ["acme"])
    assert len(history.capture(on_bull.broker)) == 0

    on_bull.add(order(on_bull, 2, "globex"))
    assert len(bq.history(location, data=[]).capture(on_bull.broker)) == 1
    assert (history.data, tenants(history)) == ((), ["acme"])


@pytest.mark.parametrize("errors", [None, {"charge-1": "declined"}])
def test_the_monitor_keeps_the_data_of_jobs_that_are_removed(app, tmp_path, errors):
    history = bq.history(tmp_path / "flows.db", data="customer.tenant")
    app.driver.fill("q", 1)
    with monitoring(history, app.broker, every=600):
        app.add(order(app, 1, "acme", removeOnComplete=True, removeOnFail=True))
        eventually(history.flows)
    app.drain("pay", errors)
    history.capture(app.broker)
    assert tenants(history) == ["acme"]
    assert "Elm" not in stored_payloads(history)


def test_each_run_of_a_reused_id_has_its_rows(on_bull, tmp_path):
    history = bq.history(tmp_path / "flows.db", data="customer.tenant")
    for tenant, errors in (("acme", None), ("globex", {"charge-1": "declined"})):
        on_bull.add(order(on_bull, 1, tenant))
        on_bull.drain("pay", errors)
        on_bull.drain()
        history.capture(on_bull.broker)
        on_bull.wipe("q", "pay")
    table = history.flows().jobs().to_pandas(data="customer.tenant").query("queue == 'pay'")
    causes = table.set_index("data.customer.tenant").cause
    assert (len(causes), causes.dropna().to_dict()) == (2, {"globex": "failed"})


def test_kept_histories_give_the_table(tmp_path):
    first = bq.history(kept_copy(tmp_path, 1))
    assert (first.data, len(first.flows().jobs().to_pandas())) == ((), 6)
    rows = first.flows().to_pandas()
    assert list(rows.error_message.dropna()) == ["card declined for order …"]
    assert rows.duration.notna().all()
    (tmp_path / "second").mkdir()
    second = bq.history(kept_copy(tmp_path / "second", 2))
    table = second.flows().jobs().to_pandas(data=second.data)
    assert list(table["data.tenant"].dropna()) == ["acme"] * 3
