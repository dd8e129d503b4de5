"""Every public member goes through the door, and its answer comes back from a file unchanged.

A new method fails here until it can be called: give it arguments in `arguments_for`. An object of
a new class that holds the door is examined as soon as some method returns one.
"""

import inspect
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice

import psycopg

import bqflow_widget as bq
from bqflow_widget.api import door
from bqflow_widget.api.reading import ReadingBroker
from bqflow_widget.protocols.task import Task
from tests.support.investigations import attempt, facts, fail

# These describe the connection, which is another one in each run.
ABOUT_THE_CONNECTION = {"investigation", "has_credentials", "why_not_writable", "why_not", "record"}
CALLED_LAST = ("repair", "run", "retry", "replay", "remove", "remove_flow")
STEP = {"name": "step", "queueName": "added"}


def arguments_for(method, broker, site):
    """By the names of its parameters: those with no default, and those that make it do its work."""
    child = site.key("A")
    chosen = {"confirm": True, "timeout": 0.1, "poll": 0.01} | {
        "job": {"key": site.key("B")},
        "find": {"error": "401"},
        "plan": {"method": "add"},
        "add_jobs": {"jobs": [{"data": {}}]},
        "add_cron": {"name": "nightly", "schedule": "0 3 1 1 *"},
        "add_webhook": {"url": "https://hooks.invalid", "events": "job.failed", "queue": "unused"},
        "set_dlq_config": {"auto_retry": False},
        "set_stall_config": {"max_stalls": 2},
        "update_progress": {"progress": 50},
    }.get(method.__name__, {})
    required = {
        **dict.fromkeys(["job_id", "key", "scheduler_id"], child),
        **dict.fromkeys(["tree", "final"], STEP),
        **dict.fromkeys(["trees", "steps", "parallel"], (STEP, STEP)),
        **{"queue": "q", "action": "retry", "data": {"n": 1}, "message": "looked at"},
        **{"delay": 1000, "priority": 1, "limit": 1000, "test": bool},
    }
    given = {}
    for name, parameter in inspect.signature(method).parameters.items():
        if name in chosen:
            given[name] = chosen[name]
        elif parameter.default is parameter.empty and "VAR" not in parameter.kind.name:
            given[name] = broker.flow(child) if name in ("flow", "target") else required[name]
    positional = [given.pop(name) for name in ("action", "method") if name in given]
    return positional + [STEP] * (method.__name__ == "plan"), given


def members(value):
    left_out = ("close", "count", "index")
    names = [name for name in dir(type(value)) if name[0] != "_" and name not in left_out]
    names += ["__repr__"] * (type(value).__repr__ is not object.__repr__)
    names += ["_repr_html_"] * hasattr(value, "_repr_html_")
    return sorted(names, key=lambda name: CALLED_LAST.index(name) if name in CALLED_LAST else -1)


def examine(value, broker, site, answers, seen):
    """Uses every member, and then those of each new kind of object that can reach the broker."""
    seen.add(type(value))
    for name in members(value):
        answer = getattr(value, name)
        if inspect.ismethod(answer):
            positional, named = arguments_for(answer, broker, site)
            answer = attempt(partial(answer, *positional, **named))
        if isinstance(answer, Iterator):
            answer = list(islice(answer, 1))
        elif hasattr(answer, "to_csv"):
            answer = answer.to_csv()
        if name not in ABOUT_THE_CONNECTION:
            told = bq.Watch if isinstance(answer, bq.Watch) else facts(answer)
            answers[f"{type(value).__name__}.{name}"] = told
        if name == "problems":
            answer = answer[0]
        can_ask = any(isinstance(v, door.Door) for v in getattr(answer, "__dict__", {}).values())
        if can_ask and type(answer) not in seen:
            examine(answer, broker, site, answers, seen)
    return answers


@contextmanager
def requests_past_the_door(monkeypatch):
    """Gives the stacks at which this thread sent something, or had another thread do so."""
    strays, thread = [], threading.get_ident()

    def watch(owner, name):
        send = getattr(owner, name)

        def watched(*arguments, **named):
            if threading.get_ident() == thread and not door._is_inside.get():
                strays.append([frame.function for frame in inspect.stack(0)[1:25]])
            return send(*arguments, **named)

        patch.setattr(owner, name, watched)

    with monkeypatch.context() as patch:
        watch(socket.socket, "send")
        watch(socket.socket, "sendall")
        watch(psycopg.Connection, "wait")
        watch(Task, "call")
        yield strays


def test_every_public_member_is_kept_and_given_back(site, tmp_path, monkeypatch, capsys):
    fail(site, "A", "B")
    path = tmp_path / "case.bqflow"
    live = site.connect(investigation=path)

    with requests_past_the_door(monkeypatch) as strays:
        first = examine(live, live, site, {}, set())
    offline = bq.connect(investigation=path, writable=True)
    second = examine(offline, offline, site, {}, set())

    assert strays == []
    assert "was not kept" not in capsys.readouterr().err
    assert {
        name: (told, second[name]) for name, told in first.items() if told != second[name]
    } == {}
    assert list(offline.record) == list(live.record)
    examined = {name.partition(".")[0] for name in first}
    assert examined >= {"JobHandle", "JobList", "Problem", "Repair", "RepairResult", "Watch"}


def test_a_method_that_goes_past_the_door_is_noticed(site, tmp_path, monkeypatch):
    (key,) = fail(site, "A")

    def peek(self):
        return self._backend.reader(Task()).logs(key)

    monkeypatch.setattr(ReadingBroker, "peek", peek, raising=False)
    broker = site.connect(investigation=tmp_path / "case.bqflow")

    with requests_past_the_door(monkeypatch) as strays:
        broker.peek()

    assert "peek" in members(broker)
    assert strays
