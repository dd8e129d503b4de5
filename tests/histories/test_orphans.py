"""The jobs that outlive their flow's root are still followed."""

from tests.support.bunqueue import node


def states(flow):
    return {job.id: job.state for job in flow.jobs.values()}


def test_jobs_that_bunqueue_still_has_are_followed_to_their_end(on_bunqueue, history):
    app = on_bunqueue
    app.add(node("P", node("A", queue="pay"), node("B", queue="mail")))
    app.drain("pay", {"A": "card declined"})
    history.capture(app.broker)
    app.driver.send("Cancel", id="P")
    assert [flow.vanished for flow in history.capture(app.broker)] == [True]
    assert states(history.versions("A")[-1]) == {"P": "missing", "A": "failed", "B": "waiting"}
    assert "card declined" in history.flow("A").why().headline
    assert "2 unfinished jobs" in str(history.flow("A").findings)
    assert not history.capture(app.broker)

    app.finish("mail")
    history.capture(app.broker)
    assert states(history.flow("A")) == {"P": "missing", "A": "failed", "B": "completed"}
    assert not history.flow("A").why().tolerated
    app.retry("A", "pay")
    app.finish("pay")
    history.capture(app.broker)
    ended = {"P": "missing", "A": "completed", "B": "completed"}
    assert states(history.flow("P")) == ended
    assert history.flow("P").why().status not in ("done", "running")
    assert {job.id: job.state for job in history.flows().jobs()} == ended
    assert not history.capture(app.broker)
    assert (len(history.flows()), len(history.versions("P"))) == (1, 4)


def test_branches_that_no_link_joins_stay_one_flow(on_bunqueue, history):
    app = on_bunqueue
    app.add(node("G", node("P", node("A", queue="pay")), node("Q", node("B", queue="pay"))))
    history.capture(app.broker)
    for key in "GP":
        app.driver.send("Cancel", id=key)
    history.capture(app.broker)
    left = {key for key, state in states(history.versions("G")[-1]).items() if state != "missing"}
    assert (left, len(history.flows())) == ({"A", "Q", "B"}, 1)
    assert not history.capture(app.broker)
    app.wipe("q", "pay")
    history.capture(app.broker)
    assert set(states(history.versions("G")[-1]).values()) == {"missing"}
