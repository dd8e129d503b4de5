"""The requests that triage and a live view cost, and how soon a change arrives."""

import statistics
import time

import bqflow_widget as bq
from benchmarks.loading import on_sqlite
from benchmarks.measuring import at_most, ms, timed
from tests.support.bunqueue import stuck_small_flows
from tests.support.proxy import proxy_to

LEAF = "fetch-87-93"


def triage_row(driver):
    stuck_small_flows(driver)
    with proxy_to(driver.server.port) as proxy, bq.connect(proxy.url) as broker:
        found = []
        seconds = timed(lambda: found.extend(broker.flows()))
    assert len(found) == 300
    row = at_most("List 300 stuck flows beside 20,000 jobs", len(proxy.requests), 60, "requests")
    return row._replace(figure=f"{row.figure}, {ms(seconds)}")


def live_row(driver):
    driver.stuck_large_flow()
    driver.register_worker("fetch")
    costs, delays = [], []
    with (
        proxy_to(driver.server.port) as proxy,
        bq.connect(proxy.url) as broker,
        broker.watch("report", poll=600) as watch,
    ):
        checks = watch.checks(timeout=120)
        next(checks)
        for _ in range(5):
            driver.send("MoveToWait", id=LEAF)
            for state, change in [
                ("active", lambda: driver.pull("fetch")),
                ("failed", lambda: driver.send("FAIL", id=LEAF, error="ECONNRESET")),
            ]:
                time.sleep(0.5)
                proxy.requests.clear()
                start = time.perf_counter()
                change()
                next(u for u in checks if u.flow.jobs[LEAF].state == state).flow.why()
                delays.append(time.perf_counter() - start)
                costs.append(len(proxy.requests))
    row = at_most("Live: one job in 10,000 changes, to a new verdict", max(costs), 10, "requests")
    return row._replace(figure=f"at most {row.figure}, {ms(statistics.median(delays))}")


def measure():
    for row in (triage_row, live_row):
        with on_sqlite() as driver:
            yield row(driver)
