"""How far the ETA is from the end of real runs."""

import statistics
import tempfile
import threading
from pathlib import Path

import bqflow_widget as bq
from benchmarks.measuring import Row
from tests.support import bullmq

RUNS = 20
# Eight parts on three workers, then a merge and a publication. Each time varies by half.
PIPELINE = """
    const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
    let [seed, finished] = [1, null];
    const random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
    const work = async ({ name }) => sleep((name === "part" ? 100 : 150) * (0.5 + random()));
    worker("parts", work, { concurrency: 3 });
    worker("top", work).on("completed", ({ name }) => name === "publish" && finished());
    for (let run = 0; run < runs; run++) {
        const parts = Array.from({ length: 8 }, () => ({ name: "part", queueName: "parts" }));
        const merge = { name: "merge", queueName: "top", children: parts };
        const over = new Promise((resolve) => (finished = resolve));
        await producer.add({ name: "publish", queueName: "top", children: [merge] });
        await over;
    }
"""


def eta_rows(driver, folder):
    history = bq.history(folder / "runs.db")
    pipeline = threading.Thread(target=driver.js, args=[PIPELINE], kwargs={"runs": RUNS})
    with bq.connect(driver.url) as broker:
        pipeline.start()
        while pipeline.is_alive():
            history.capture(broker)
            pipeline.join(0.1)
        history.capture(broker)
    errors, inside = [], []
    for run in history.flows("done"):
        *readings, last = history.versions(run)
        for eta in filter(None, (flow.why().eta for flow in readings)):
            errors.append(abs(eta.at - last.root.finished_at) / run.duration)
            inside.append(eta.earliest <= last.root.finished_at <= eta.latest)
    worst = statistics.quantiles(errors, n=10)[-1]
    yield Row(
        f"The ETA's error as a share of the run, {len(errors)} estimates",
        f"median {statistics.median(errors):.0%}, 90th percentile {worst:.0%}; "
        f"{statistics.mean(inside):.0%} of the ends fell in the range",
    )


def measure():
    with tempfile.TemporaryDirectory() as folder, bullmq.driven_bullmq() as driver:
        yield from eta_rows(driver, Path(folder))
