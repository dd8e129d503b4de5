"""The states of a job's write, with no widget."""

import threading
from contextlib import closing

from bqflow_widget.widget.methods.job_write import JobWrite
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.writes.confirmation import Confirmation
from tests.support.bunqueue import eventually, node
from tests.widget.driving import our_threads


def test_a_long_removal_can_be_stopped_and_says_how_far_it_got(driver, wire, connect):
    driver.push(node("P", *[node(f"c{n}") for n in range(20)], queue="parents"))
    broker, removing, stopped = connect(driver, tcp=wire.port), threading.Event(), threading.Event()
    with closing(Session(broker, broker.flow("P"))) as session:
        confirmation = Confirmation(session, broker)
        confirmation.preview(JobWrite(broker.job("P"), "remove_unprocessed_children", {}))
        assert confirmation.runner.wait(20)

        def hold_the_first_write(data):
            if b"RemoveChildDependency" in data:
                removing.set()
                stopped.wait(20)

        wire.on_request = hold_the_first_write
        confirmation.confirm(confirmation.state)
        assert removing.wait(20)
        confirmation.dismiss()
        assert (confirmation.is_sending, confirmation.state.write.can_stop) == (True, True)
        confirmation.state.sending.stop()
        stopped.set()
        assert confirmation.runner.wait(20)
        assert "stopped after" in str(confirmation.state.error or confirmation.state.result)
        assert broker.record[-1].outcome == "partial"
        left = broker.flow("P").jobs.values()
        assert sorted(job.state for job in left) == ["waiting"] * 19 + ["waiting-children"]


def test_dismissing_a_removals_preview_ends_its_scan(driver, wire, connect):
    driver.push(node("P", node("A"), queue="parents"))
    broker = connect(driver, tcp=wire.port, timeout=600)
    with closing(Session(broker, broker.flow("P"))) as session:
        confirmation, scanning = Confirmation(session, broker), threading.Event()
        wire.on_request = lambda data: b"GetJobCounts" in data and (scanning.set() or "hang")
        confirmation.preview(JobWrite(broker.job("A"), "remove", {}))
        assert scanning.wait(20)
        confirmation.dismiss()
        eventually(lambda: "bqflow-explorer" not in [thread.name for thread in our_threads()])
        assert (confirmation.state, session.error) == (None, "")
