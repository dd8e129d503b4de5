"""Keeps a history of this version in `kept/`: `python -m tests.histories.regenerate`."""

import gzip
import tempfile
from pathlib import Path

import bqflow_widget as bq
from bqflow_widget.histories.schema import VERSION
from tests.support.bunqueue import driven_bunqueue, node

with tempfile.TemporaryDirectory() as folder, driven_bunqueue() as driver:
    history = bq.history(Path(folder, "flows.db"), data=["tenant"])
    for number in (1, 2, 3):
        charge = node(f"charge-{number}", queue="pay", name="charge", data={"tenant": "acme"})
        driver.push(node(f"order-{number}", charge, name="order"))
        if number == 1:
            driver.fail("pay", "card declined for order 1")
        else:
            driver.complete("pay")
            driver.complete()
        with bq.connect(driver.url) as broker:
            history.capture(broker)
        for queue in ("q", "pay"):
            driver.send("Obliterate", queue=queue)
    content = gzip.compress(Path(history.location).read_bytes(), mtime=0)
    (Path(__file__).with_name("kept") / f"v{VERSION}.db.gz").write_bytes(content)
