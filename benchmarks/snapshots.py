"""Loading a flow from its file, against the broker that it came from."""

import tempfile
from functools import partial
from pathlib import Path

import bqflow_widget as bq
from benchmarks.loading import LEAF, load, on_sqlite
from benchmarks.measuring import Row, faster, medians, ms, timed


def load_file(path):
    def work():
        flow = bq.load(path)
        assert flow.why().status == "stuck"
        kept.append(flow)  # Freeing the flow is no part of loading it.

    kept = []
    return timed(work)


def measure():
    with on_sqlite() as driver, tempfile.TemporaryDirectory() as folder:
        driver.stuck_large_flow()
        with bq.connect(driver.url) as broker:
            flow = broker.flow(LEAF)
        plain, packed = (Path(folder, name) for name in ("flow.json", "flow.json.gz"))
        for path in (plain, packed):
            (seconds,) = medians(partial(timed, partial(flow.save, path)))
            size = f"{path.stat().st_size / 1e6:.2f} MB"
            yield Row(f"Save 10,000 jobs to `{path.name}`", f"{ms(seconds)}, {size}")
        flow = None
        from_plain, from_packed, *transports = medians(
            partial(load_file, plain),
            partial(load_file, packed),
            partial(load, driver.url, LEAF, 10_000),
            partial(load, driver.url, LEAF, 10_000, tcp=driver.tcp),
        )
    for path, seconds in ((plain, from_plain), (packed, from_packed)):
        work = f"Load 10,000 jobs from `{path.name}`, against the broker's faster transport"
        yield faster(work, seconds, min(transports), 1)
