import threading

import pytest

from bqflow_widget import BrokerUnavailable, Flow, InvalidInput, Progress
from bqflow_widget.widget.session import Session
from tests.support.bunqueue import eventually
from tests.support.shapes import report
from tests.widget.driving import our_threads


def test_a_late_reply_never_replaces_a_newer_one():
    runner, release, got, told_to_stop = Session().resources.runner(), threading.Event(), [], []

    def slow(progress, cancel):
        release.wait()
        progress(Progress("late", 1))
        told_to_stop.append(cancel.is_set())
        return "old"

    runner.start("old", slow, got.append)
    runner.start("new", lambda *_: "new", got.append)
    runner.wait()
    release.set()
    eventually(lambda: not our_threads())
    assert (got, told_to_stop, runner.progress, runner.label) == (["new"], [True], None, "")


def test_errors_of_the_work_and_of_its_receiver_are_kept():
    def refuse(*_):
        raise BrokerUnavailable("down")

    runner = Session().resources.runner()
    for work, done in [(refuse, print), (lambda *_: 1, refuse)]:
        runner.start("work", work, done)
        assert runner.wait(20)
        assert str(runner.error) == "down"


def test_nothing_starts_after_closing():
    session = Session()
    session.close()
    session.loader.runner.start("work", lambda *_: 1, print)
    assert not session.loader.runner.busy


def test_selecting_a_folded_job_unfolds_to_it_and_folding_keeps_it():
    session = Session(flow=Flow(report(9, 10, "fetch-7-3")))
    assert session.selected == "fetch-7-3"
    first = len(session.folded.nodes)
    session.open_group(next(n.id for n in session.folded.nodes if "fetch-7-9" in n.members))
    session.selected = "fetch-2-2"
    session.fold()
    assert session.folded.shows("fetch-2-2")
    assert len(session.folded.nodes) == first + 3
    with pytest.raises(InvalidInput, match="no job with the key 'nobody'"):
        session.selected = "nobody"


def test_when_the_selected_job_goes_no_other_takes_its_place():
    session = Session(flow=Flow(report(9, 10, "fetch-7-3")))
    session.update(Flow(report(5, 10, "fetch-4-4")))
    session.update(Flow(report(5, 10, "fetch-4-4")))
    assert (session.selected, session.removed_job.key) == (None, "fetch-7-3")
    session.selected = "fetch-4-4"
    assert session.removed_job is None


def test_a_stream_delivers_as_it_goes_and_nothing_after_a_cancel():
    runner, got = Session().resources.runner(), []

    def items(progress, cancel):
        progress(Progress("reading", 1, 4))
        yield "early"
        cancel.wait(20)
        yield "late"

    runner.stream("Search", items, got.append)
    eventually(lambda: got)
    assert runner.status == {"label": "Search: reading, 1 of 4", "fraction": 0.25, "error": ""}
    runner.cancel()
    eventually(lambda: not our_threads())
    assert got == ["early"]


def test_a_slow_observer_holds_up_no_other_thread_and_sees_changes_in_order(explore):
    explorer, seen, release = explore(Flow(report(2, 2, None))), [], threading.Event()

    def slow(change):
        seen.append(change.new)
        seen.append(release.wait(20))

    explorer.observe(slow, "selected")
    click = threading.Thread(target=setattr, args=(explorer, "selected", "region-0"))
    click.start()
    eventually(lambda: seen)
    explorer.selected = "region-1"
    assert (seen, explorer._screen.state["inspector"]["key"]) == (["region-0"], "region-1")
    release.set()
    click.join()
    assert seen == ["region-0", True, "region-1", True]
