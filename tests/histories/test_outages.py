"""A history stands in for a broker that is down, and is never made by reading it."""

import pytest
from click.testing import CliRunner

import bqflow_widget as bq
from bqflow_widget.cli import main
from tests.support.bunqueue import driven_bunqueue, node


def test_the_error_points_to_what_the_history_has(history):
    with driven_bunqueue() as driver, bq.connect(driver.url) as broker:
        driver.push(node("P", node("A")))
        driver.fail(error="card declined")
        history.capture(broker)
    with bq.connect(driver.url, history=history) as broker:
        for read in (broker.flow, broker.why):
            with pytest.raises(bq.BrokerUnavailable, match="was stuck at") as raised:
                read("A")
            code = str(raised.value).partition("Open it with ")[2].rstrip(".")
            assert "card declined" in eval(code, {"broker": broker}).why().headline
        with pytest.raises(bq.BrokerUnavailable, match=r"broker\.history\.flows"):
            broker.overview()
        with pytest.raises(bq.BrokerUnavailable) as raised:
            broker.flow("another")
        assert "history" not in str(raised.value)
    result = CliRunner().invoke(main, ["why", driver.url, "A", "--history", history.location])
    assert (result.exit_code, "--history" in result.output) == (2, True)


def test_reading_makes_no_history(on_bull, location, tmp_path):
    on_bull.stuck_orders([1])
    history = bq.history(location)
    for read in (history.flows, lambda: history.flow("order-1"), lambda: history.versions("x")):
        with pytest.raises(bq.HistoryError, match="no history at"):
            read()
    result = CliRunner().invoke(main, ["flows", "--history", location])
    assert (result.exit_code, "no history at" in result.output) == (2, True)
    flow = on_bull.connect(history=location).flow("order-1")
    assert (flow.why().status, "no history at" in str(flow.findings)) == ("stuck", True)
    assert not list(tmp_path.iterdir())
    history.capture(on_bull.broker)
    assert len(bq.history(location).flows()) == 1
