"""Drives an explorer with no browser, by the messages that the front end sends."""

import json
import threading

import ipywidgets

from bqflow_widget.widget.messages import State
from tests.support.bunqueue import node


class _Shown:
    def __init__(self, widget):
        self._widget = widget

    def __getattr__(self, name):
        assert name in State.__annotations__
        return self._widget._sent.get(name)

    def get_state(self):
        return self._widget._sent


def view(explorer):
    """What the browser has been sent, by name."""
    return _Shown(explorer._view)


def send(explorer, command, **fields):
    """Gives the messages that were sent back at once."""
    replies = []
    explorer._view.send = lambda content, buffers=None: replies.append(content)
    explorer._view._handle_custom_msg({"type": command, **fields}, [])
    return [reply for reply in replies if not reply.keys() & {"answered", "changes"}]


def overview_of(explorer):
    assert explorer._overview.scanner.wait(60)
    assert view(explorer).overview_work["error"] == ""
    return view(explorer).overview


def section(explorer, title):
    return next(one for one in view(explorer).inspector["sections"] if one["title"] == title)


def widget_state():
    """All that a notebook would save of the open widgets, as text."""
    return json.dumps(ipywidgets.Widget.get_manager_state(), default=repr)


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("bqflow")]


def stuck_order(driver, name="order", error="card declined", **charge):
    """`name` waits on NAME-charge, which has failed; NAME-ship is done."""
    queue = f"{name}-steps"
    children = [
        node(f"{name}-ship", queue=queue, name="ship", data={"to": "unselected-payload"}),
        node(f"{name}-charge", queue=queue, **{"name": "charge", **charge}),
    ]
    driver.push(node(name, *children, queue="orders"))
    driver.drain(queue, {f"{name}-charge": error})


def port_of(driver):
    return int(driver.url.rpartition(":")[2])
