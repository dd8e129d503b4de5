"""Bunqueue announces an add that it dropped, but keeps no record of it."""

import bqflow_widget as bq

ADD = """
    const queue = new client.Queue("q", { connection });
    return (await queue.add("sync", {}, { deduplication: { id: "sync-7" } })).id;
"""


def codes(flow):
    return [warning.code for warning in flow.why().warnings]


def test_a_stuck_holder_is_warned_of_and_a_watch_sees_the_add_dropped(bunqueue):
    kept = bunqueue.official(ADD)
    with bq.connect(bunqueue.url) as broker:
        flow = broker.flow(kept)
        assert (flow.why().status, codes(flow)) == ("stuck", ["drops-adds"])
        with broker.watch(flow) as watch:
            flows = (update.flow for update in watch.checks(timeout=60))
            next(flows)
            assert bunqueue.official(ADD) == kept
            seen = next(each for each in flows if codes(each) == ["add-dropped"])
        assert "a later add" in seen.why().warnings[0].message
        assert broker.refresh(seen).why().warnings == seen.why().warnings
