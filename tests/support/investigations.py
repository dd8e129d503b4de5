"""A notebook without a kernel, and answers in a form that can be compared."""

import dataclasses
import itertools
from collections.abc import Mapping

import pytest

import bqflow_widget as bq
from bqflow_widget.api import recorder
from bqflow_widget.api.flow import analysis_of
from bqflow_widget.investigations.entries import Cell

_SKIPPED = (
    "_door",
    "_operator",
    "_plan",
    "_seen",
    "_result",
    "_read_jobs",
    "_known",
    "_read_flows",
)


class Kernel:
    """Runs functions as cells. JupyterLab sends cell ids, nbclient does not, a script has none."""

    FRONT_ENDS = ("lab", "nbclient", "script")

    def __init__(self, monkeypatch):
        self.front_end = "lab"
        self._cell, self._executions = Cell(), itertools.count()
        monkeypatch.setattr(recorder, "current_cell", lambda: self._cell)

    def run(self, cell_id, work, code=None):
        """Gives what the cell returned, or the error of ours that it raised."""
        if self.front_end != "script":
            self._cell = Cell(
                id=cell_id if self.front_end == "lab" else "",
                execution=str(next(self._executions)),
                source=code or cell_id,
            )
        try:
            return attempt(work)
        finally:
            self._cell = Cell()


@pytest.fixture
def kernel(monkeypatch):
    return Kernel(monkeypatch)


def attempt(work):
    try:
        return work()
    except bq.BqflowError as error:
        return error


def facts(value):
    """Equal for two answers only if they have equal values of equal types, and read the same."""
    kind = type(value)
    if isinstance(value, bq.Flow):
        return kind, analysis_of(value).snapshot, value.why()
    if isinstance(value, bq.Overview):
        return kind, repr(value), value.problems, value.queues, value.schedulers
    if isinstance(value, bq.Problem):
        return kind, value, facts(value.flows())
    if isinstance(value, bq.BqflowError):
        public = next(each for each in kind.__mro__ if getattr(bq, each.__name__, None) is each)
        return public, str(value), [facts(getattr(value, n, None)) for n in ("job", "preview")]
    if isinstance(value, str):
        return str(value)
    if isinstance(value, list | tuple):
        return kind, [facts(each) for each in value]
    if isinstance(value, Mapping):
        return kind, {key: facts(each) for key, each in value.items()}
    if kind.__eq__ is object.__eq__ or dataclasses.is_dataclass(value):
        own = getattr(value, "__dict__", {})
        shown = repr(value) if kind.__repr__ is not object.__repr__ else ""
        return kind, shown, {name: facts(own[name]) for name in own if name not in _SKIPPED}
    return kind, value


def fail(site, *children, error="status code 401"):
    """Adds a flow "P<child>" for each child, which fails. Gives the children's keys."""
    site.add(*[site.node(f"P{child}", site.node(child)) for child in children])
    site.driver.drain("q", dict.fromkeys(children, error))
    return [site.key(child) for child in children]


def cut(wire):
    """From now on, the broker behind this proxy seems dead."""
    wire.on_request = lambda data: "drop"
    wire.disconnect()


def mend(wire):
    wire.on_request = lambda data: None


def behind_a_proxy(site):
    """The proxy for reads, and the settings that connect through it."""
    url = site.driver.url
    port = int(url.rpartition(":")[2].partition("/")[0])
    wire = site.proxy(port)
    return wire, {"url": url.replace(f":{port}", f":{wire.port}")}
