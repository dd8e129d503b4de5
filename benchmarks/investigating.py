"""An incident notebook that records an investigation, and its play-back, against one with none."""

import io
from collections.abc import Iterator
from contextlib import redirect_stderr
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import bqflow_widget as bq
from benchmarks.loading import on_sqlite
from benchmarks.measuring import Row, medians, ms, no_slower, timed
from tests.support import bullmq, bunqueue

FLOWS = 3000
ERRORS = {f"charge-{n}": f"Request {n} failed with status code 401" for n in range(FLOWS)}
RUNS = 5
CALLS = 100


def orders(node):
    def order(n):
        data = {"order": n, "tenant": f"tenant-{n % 7}", "total": n * 1.25}
        children = node(f"charge-{n}", data=data), node(f"ship-{n}", data=data)
        return node(f"order-{n}", *children, queue="orders", data=data)

    return [order(n) for n in range(FLOWS)]


def notebook(connect, report, **options):
    """It writes nothing, so that every run meets the same broker."""
    with redirect_stderr(io.StringIO()), connect(**options) as broker:
        flows = broker.flows(status=("stuck", "failed"))
        large = broker.flow(report)
        found = broker.find(error="status code 401", limit=200)
        keys = [job.key for job in found[:5]]
        cells = [flows, large, large.why(), found, broker.repair(found)]
        for key in keys:
            cells += [broker.why(key), broker.details(key), broker.job(key).preview("retry")]
        for cell in cells:
            getattr(cell, "_repr_html_", cell.__repr__)()
        assert (len(flows), len(large.jobs), len(keys)) == (FLOWS + 1, 10_000, 5)


def notebook_rows(kind, connect, report, folder) -> Iterator[Row]:
    run, paths = partial(notebook, connect, report), (folder / f"{kind}-{n}" for n in count())
    run(investigation=(recorded := next(paths)))
    plain, recording, played = medians(
        lambda: timed(run),
        lambda: timed(lambda: run(investigation=next(paths))),
        lambda: timed(lambda: run(investigation=recorded)),
        runs=RUNS,
    )
    row = no_slower(f"{kind}: record a notebook, against no investigation", recording, plain, 1.3)
    yield row._replace(figure=f"{row.figure}; {recorded.stat().st_size / 1e6:.1f} MB")
    yield no_slower(f"{kind}: its play-back", played, plain, 1)


def long_file_row(connect, folder) -> Row:
    keys = (f"bull:q:{name}-{n}" for name in ("charge", "ship") for n in range(FLOWS))

    def read(broker, calls=CALLS):
        for _ in range(calls):
            broker.details(next(keys))

    short, long = (connect(investigation=folder / name) for name in ("short", "long"))
    read(long, FLOWS)
    times = medians(*[partial(timed, partial(read, broker)) for broker in (long, short)])
    figure = " against ".join(ms(seconds / CALLS) for seconds in times)
    return Row("Read and record one job, in a file of 3,000 entries against a new one", figure)


def measure() -> Iterator[Row]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        with bullmq.driven_bullmq() as bull:
            bull.stuck_large_flow()
            bull.add(*orders(bullmq.node))
            bull.drain("q", ERRORS)
            yield from notebook_rows("BullMQ", bull.connect, "bull:reports:report", folder)
            yield long_file_row(bull.connect, folder)
        with on_sqlite() as driver:
            driver.stuck_large_flow()
            driver.push(*orders(bunqueue.node))
            driver.drain("q", ERRORS)
            connect = partial(bq.connect, driver.url, tcp=driver.tcp, requests_per_minute=10**6)
            yield from notebook_rows("Bunqueue", connect, "report", folder)
