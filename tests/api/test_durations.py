from datetime import timedelta

import pytest

import bqflow_widget as bq
from tests.support.sites import bunqueue_site  # noqa: F401

MOMENT = timedelta(milliseconds=50)


def test_every_duration_takes_a_timedelta(bunqueue_site, tmp_path):  # noqa: F811
    minute = timedelta(minutes=1)
    broker = bunqueue_site.connect(timeout=minute, patience=minute)
    root = broker.add(
        {"name": "p", "queueName": "q", "children": [{"name": "c", "queueName": "q"}]}
    ).root

    for wait in (
        lambda: broker.wait(root, "done", timeout=MOMENT),
        lambda: broker.wait_until_done(root, timeout=MOMENT),
        lambda: broker.job(root).wait_until_finished(MOMENT),
    ):
        with pytest.raises(bq.WaitTimeout):
            wait()
    with broker.watch(root, poll=MOMENT) as watch:
        assert next(watch.checks(timeout=minute)).flow.root.key == root
    assert broker.repair(broker.flow(root)).run(confirm=True, timeout=MOMENT).wait(MOMENT).settled
    assert (len(broker.flows(newer_than=minute)), len(broker.flows(older_than=minute))) == (1, 0)
    assert bq.history(tmp_path / "history.db", keep=3600).keep == timedelta(hours=1)


@pytest.mark.parametrize("bad", [timedelta(), timedelta(seconds=-1), "5", float("nan")])
def test_a_bad_duration_names_its_argument(bad):
    with pytest.raises(bq.InvalidInput, match="patience"):
        bq.connect("localhost:6790", patience=bad)
