"""Live, a broker in trouble, and what a closed explorer leaves behind."""

import gc
import json
import signal
import threading
import time
import traceback
import weakref
from sys import _current_frames as frames

import psutil
import pytest
from ipywidgets.widgets.widget import _instances

import bqflow_widget as bq
from bqflow_widget.widget.live import MOST_EVENTS
from tests.support.bunqueue import eventually, node
from tests.support.proxy import http_reply, proxy_to
from tests.widget.driving import our_threads, port_of, section, send, stuck_order, view


def sockets_to(driver):
    connections = psutil.Process().net_connections()
    return [one for one in connections if one.raddr and one.raddr.port == port_of(driver)]


def connected(explorer):
    return view(explorer).live["connection"] == "connected"


def places(explorer):
    return [(one["id"], one["x"], one["y"]) for one in view(explorer).graph["nodes"]]


def test_live_follows_a_flow_and_moves_nothing(explore, bunqueue):
    bunqueue.push(node("top", *[node(f"leaf-{n}") for n in range(60)], queue="tops"))
    explorer = explore(bunqueue.url, "top", live=True)
    explorer.selected = "leaf-40"
    send(explorer, "open_group", node_id=view(explorer).graph["nodes"][-1]["id"])
    before = places(explorer)
    eventually(lambda: connected(explorer))
    bunqueue.drain(errors={"leaf-55": "boom"})
    eventually(lambda: view(explorer).live["counts"] == "59 done · 1 failed · 1 blocked")
    assert (places(explorer), explorer.selected) == (before, "leaf-40")
    assert view(explorer).graph["nodes"][-1]["highlight"] == "blocker"
    assert view(explorer).inspector["state"] == "✓ done"
    assert 0 < len(view(explorer).live["events"]) <= MOST_EVENTS
    assert float(view(explorer).live["rate"].split()[0]) > 0


def test_live_says_when_the_connection_is_lost_and_catches_up(explore, latest_bunqueue):
    latest_bunqueue.push(node("top", node("leaf"), queue="tops"))
    with proxy_to(port_of(latest_bunqueue)) as proxy:
        explorer = explore(proxy.url, "top", live=True)
        eventually(lambda: connected(explorer))
        proxy.on_request = lambda data: "drop"
        proxy.disconnect()
        eventually(lambda: view(explorer).live["connection"] == "lost")
        last_good = view(explorer).live["checked_at"]
        latest_bunqueue.fail()
        assert view(explorer).banner["outdated"]
        assert explorer.flow.jobs["leaf"].state == "waiting"
        proxy.on_request = lambda data: None
        eventually(lambda: connected(explorer) and explorer.flow.jobs["leaf"].state == "failed")
        assert view(explorer).live["checked_at"] > last_good


def test_live_rests_while_no_view_shows_it(explore, latest_bunqueue):
    latest_bunqueue.push(node("top", node("leaf"), queue="tops"))
    explorer = explore(latest_bunqueue.url, "top", live=True)
    send(explorer, "shown", view="one")
    eventually(lambda: connected(explorer))
    send(explorer, "gone", view="one")
    eventually(lambda: not our_threads())
    latest_bunqueue.fail()
    send(explorer, "shown", view="two")
    eventually(lambda: explorer.flow.jobs["leaf"].state == "failed")


def test_after_a_write_the_flow_is_followed_until_it_is_done(explore, latest_bunqueue):
    latest_bunqueue.push(node("top", node("leaf")))
    explorer = explore(latest_bunqueue.url, "top")
    assert explorer.flow
    explorer._session.loader.refresh_and_follow()
    assert explorer.live
    latest_bunqueue.complete()
    latest_bunqueue.complete()
    eventually(lambda: explorer.flow.why().status == "done" and not explorer.live)
    eventually(lambda: not our_threads())


def test_the_last_good_view_stays_and_the_next_call_works(explore, latest_bunqueue):
    stuck_order(latest_bunqueue)
    with proxy_to(port_of(latest_bunqueue)) as proxy:
        explorer = explore(bq.connect(proxy.url, timeout=2), "order")
        good, graph = explorer.flow, view(explorer).graph
        for fault in ("drop", "hang", http_reply(502, "<h1>Bad Gateway</h1>", "text/html")):
            proxy.on_request = lambda data, fault=fault: fault
            explorer.refresh()
            assert explorer.flow is good
            assert view(explorer).banner["outdated"] == explorer.error != ""
            assert view(explorer).graph == graph
            proxy.disconnect()
        explorer.selected = "order-ship"
        eventually(lambda: "502" in section(explorer, "Logs")["note"])
        proxy.on_request = lambda data: None
        explorer.show("nobody")
        assert ("no job 'nobody'" in explorer.error, explorer.flow) == (True, good)
        explorer.refresh()
        assert explorer.flow is not good
        assert (explorer.error, explorer.selected) == ("", "order-ship")
        explorer._session.broker.close()


def test_a_slow_load_can_be_cancelled_or_overtaken(explore, latest_bunqueue):
    stuck_order(latest_bunqueue, "slow")
    stuck_order(latest_bunqueue, "quick")
    release = threading.Event()
    with proxy_to(port_of(latest_bunqueue)) as proxy:
        proxy.on_request = lambda data: b"slow" in data and not release.wait(60)
        explorer = explore(proxy.url, "slow")
        assert view(explorer).work["label"].startswith("Opening slow")
        send(explorer, "cancel")
        assert (explorer.flow, view(explorer).work["label"]) == (None, "")
        explorer.show("slow")
        explorer.show("quick")
        assert explorer.flow.root.key == "quick"
        release.set()
        eventually(lambda: not our_threads())
        assert explorer.flow.root.key == "quick"


def test_interrupting_a_wait_cancels_the_load_and_the_next_one_works(explore, latest_bunqueue):
    stuck_order(latest_bunqueue)
    with proxy_to(port_of(latest_bunqueue)) as proxy:
        proxy.on_request = lambda data: "hang"
        explorer = explore(proxy.url, "order")
        eventually(lambda: proxy.requests)
        cell = threading.main_thread().ident
        # A suite that was started in the background ignores this signal.
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)

        def interrupt_once_waiting():
            eventually(lambda: "in _settled" in str(traceback.extract_stack(frames()[cell])[-4:-2]))
            signal.pthread_kill(cell, signal.SIGINT)

        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            threading.Thread(target=interrupt_once_waiting).start()
            assert not explorer.flow
        signal.signal(signal.SIGINT, handler)
        assert view(explorer).work["label"] == ""
        proxy.on_request = lambda data: None
        explorer.refresh()
        assert explorer.flow.root.key == "order"


def test_a_huge_payload_and_log_are_cut_before_the_browser(explore, latest_bunqueue):
    stuck_order(latest_bunqueue, error="e" * 100_000, data={"blob": "x" * (10 * 2**20 - 1000)})
    for number in range(100):
        latest_bunqueue.send("AddLog", id="order-charge", message=f"{number} " + "y" * 60_000)
    explorer = explore(latest_bunqueue.url, "order")
    assert len(explorer.flow.jobs["order-charge"].data["blob"]) > 10_000_000
    eventually(lambda: not section(explorer, "Raw JSON")["hint"])
    assert len(json.dumps(view(explorer).get_state())) < 150_000
    assert "explorer.flow.jobs" in section(explorer, "Data")["note"]
    assert " 99 yyy" in section(explorer, "Logs")["code"]


def test_a_hundred_explorers_leave_no_thread_socket_or_object(latest_bunqueue):
    stuck_order(latest_bunqueue)
    widgets, remains = set(_instances), []
    for number in range(100):
        explorer = bq.explore(latest_bunqueue.url, "order", live=number % 2 == 0)
        if number % 5:  # The others are closed while they load.
            remains.append(weakref.ref(explorer.flow))
            explorer.tool = ("timeline", "create", "operations", "flows")[number % 4]
        remains += [weakref.ref(explorer), weakref.ref(explorer._session)]
        explorer.close()
    del explorer
    eventually(lambda: not our_threads())
    assert sockets_to(latest_bunqueue) == []
    assert set(_instances) == widgets
    gc.collect()
    assert [reference() for reference in remains if reference()] == []


def test_closing_one_explorer_leaves_its_broker_to_another(explore, latest_bunqueue):
    latest_bunqueue.push(node("top", node("leaf"), queue="tops"))
    with bq.connect(latest_bunqueue.url) as broker:
        one, other = explore(broker, "top", live=True), explore(broker, "top", live=True)
        one.selected = "top"
        eventually(lambda: connected(one) and connected(other))
        one.close()
        latest_bunqueue.fail()
        eventually(lambda: other.flow.jobs["leaf"].state == "failed")
        assert (other.selected, one.flow.jobs["leaf"].state) == ("leaf", "waiting")
        other.close()


def test_a_slow_refresh_does_not_undo_what_live_has_seen(explore, latest_bunqueue, monkeypatch):
    driver = latest_bunqueue
    driver.push(node("P", node("A")))
    with bq.connect(driver.url) as broker:
        explorer = explore(broker, "P")
        assert explorer.flow.why().status == "stuck"
        read, checked, real_watch = broker.refresh, threading.Event(), broker.watch

        def slow_refresh(flow, **hooks):
            early = read(flow, **hooks)
            driver.complete(), driver.complete()
            checked.wait(30)
            time.sleep(0.3)  # Live has its answer, and could apply it now.
            return early

        def watch(flow):
            made = real_watch(flow)
            checks = made.checks

            def noting():
                for update in checks():
                    if update.flow.why().status == "done":
                        checked.set()
                    yield update

            made.checks = noting
            return made

        monkeypatch.setattr(broker, "refresh", slow_refresh)
        monkeypatch.setattr(broker, "watch", watch)
        session = explorer._session
        session.loader.refresh_and_follow()
        eventually(lambda: checked.is_set() and not session.loader.runner.busy)
        eventually(lambda: explorer.flow.why().status == "done" and not explorer.live)


def test_what_finished_while_live_was_off_is_no_throughput(explore, latest_bunqueue):
    latest_bunqueue.push(node("P", *[node(f"c{n}") for n in range(20)], queue="parents"))
    explorer = explore(latest_bunqueue.url, "P")
    assert explorer.flow.why().counts["waiting"] == 20
    latest_bunqueue.drain()
    time.sleep(0.5)
    explorer.live = True
    eventually(lambda: "20 done" in view(explorer).live["counts"])
    assert view(explorer).live["rate"] == "0.0 jobs/s"
