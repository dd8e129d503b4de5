"""The explorer as Python sees it."""

import threading
from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any

import ipywidgets
import traitlets
from IPython.display import display

from bqflow_widget.api.broker import Broker
from bqflow_widget.api.connect import connect
from bqflow_widget.api.flow import Flow
from bqflow_widget.api.history import History
from bqflow_widget.api.investigation import Investigation, investigation
from bqflow_widget.api.links import TOOLS, Link, parse_link
from bqflow_widget.api.pasted import clean_id, clean_queue, whole_number
from bqflow_widget.errors import InvalidInput
from bqflow_widget.export.disk import shown
from bqflow_widget.flow.wording import named
from bqflow_widget.reading.load import LARGEST_MAX_JOBS, MAX_JOBS
from bqflow_widget.widget.controllers import Controllers
from bqflow_widget.widget.fallback import is_unattended
from bqflow_widget.widget.frame import framed
from bqflow_widget.widget.parts import close_tree
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.toolbar import link_of
from bqflow_widget.widget.view import View
from bqflow_widget.widget.without_forms import WithoutForms, in_marimo

_HEIGHT, _LEAST_HEIGHT, _MOST_HEIGHT = 480, 240, 4000
_WIDGET_TYPE = "application/vnd.jupyter.widget-view+json"
_WITHOUT_WIDGETS = "Run this cell for the interactive explorer."
_SUFFIX = ".bqflow"

Source = Broker | Investigation | History | Flow | PathLike[str] | str | None


class _SessionTrait(traitlets.TraitType[Any, Any]):
    """A trait whose value the session keeps. The explorer passes its changes on."""

    def __init__(self, *, waits: bool, check: Callable[[Session, Any], None] | None = None) -> None:
        super().__init__(read_only=check is None)
        self._waits, self._check = waits, check

    def get(self, obj: Any, cls: object = None) -> Any:
        return getattr(obj._settled() if self._waits else obj._session, str(self.name))

    def set(self, obj: Any, value: Any) -> None:
        if self._check:
            self._check(obj._session, value)
            with (obj._settled() if self._waits else obj._session).lock:
                obj._session.set_trait(self.name, value)


def _check_key(session: Session, key: object) -> None:
    if key is not None and not isinstance(key, str):
        raise InvalidInput("selected must be the key of a job, such as flow.root.key.")


def _check_tool(session: Session, tool: object) -> None:
    if tool not in TOOLS:
        raise InvalidInput(f"tool must be one of {', '.join(TOOLS)}.")


def _check_live(session: Session, on: object) -> None:
    if not isinstance(on, bool):
        raise InvalidInput("live must be True or False.")
    if on and session.broker is None:
        raise InvalidInput("A recording cannot be live. Use bq.explore(broker, job_id).")


class FlowExplorer(ipywidgets.Box):  # type: ignore[misc]
    """The widget that `bq.explore` gives.

    `flow`, `selected` (a key), `tool`, `live` and `error` can be observed, and `selected`, `tool`
    and `live` can be set. Reading `flow`, `selected`, `link` or `error` waits for a pending load.
    """

    _session: Session

    flow = _SessionTrait(waits=True)
    error = _SessionTrait(waits=True)
    selected = _SessionTrait(waits=True, check=_check_key)
    tool = _SessionTrait(waits=False, check=_check_tool)
    live = _SessionTrait(waits=False, check=_check_live)

    def __init__(
        self,
        source: Source = None,
        *,
        height: int = _HEIGHT,
        max_jobs: int = MAX_JOBS,
        _opens_on: Mapping[str, object] | None = None,
    ) -> None:
        self._session = session = _session_for(source, max_jobs, height, _opens_on)
        controllers = Controllers(session)
        self._screen, self._toolbar = controllers.screen, controllers.toolbar
        self._flows, self._after_writes = controllers.flows, controllers.after_writes
        self._overview, self._entries = controllers.overview, controllers.entries
        self._view = view = View(self._screen, height)
        self._fallback = controllers.fallback
        has_forms = not in_marimo()
        if not has_forms:
            self._screen.show(framed=False)
            if session.broker:
                WithoutForms(session, self._screen, session.broker)
        super().__init__([framed(session, view) if has_forms else view], _dom_classes=["bqflow"])
        session.observe(self._pass_on, ["flow", "selected", "tool", "live", "error"])

    @property
    def link(self) -> str:
        """`root=…&node=…&mode=…`, which `bq.explore(broker, link=…)` and the id box take."""
        return str(link_of(self._settled()))

    def show(self, job_id: str | int, queue: str | None = None) -> None:
        """Opens the flow of a job id or a link in the background, as the id box does."""
        self._toolbar.open(job_id, queue)

    def refresh(self) -> None:
        """Reads the flow again in the background, unless an investigation has that reading."""
        if self._session.plays_back:
            self._settled()
        self._session.loader.refresh_from_cell()

    def back(self) -> None:
        self._toolbar.back()

    def forward(self) -> None:
        self._toolbar.forward()

    def close(self) -> None:
        """Removes the widget, and releases its threads and any connection that it made itself."""
        session = getattr(self, "_session", None)  # Also called when `__init__` has raised.
        if session is not None and not session.resources.closed:
            session.close()
            super().close()
            for part in (*self.children, self.layout):
                close_tree(part)

    def __repr__(self) -> str:
        flow = self._session.flow
        about = f" of {named(flow.root)}: {flow.why().status}" if flow else ""
        return f"<FlowExplorer{about}>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        self._wait_for_content()
        return self._fallback.bundle() | self._widget_bundle()

    def _ipython_display_(self) -> None:
        if is_unattended():
            self._wait_for_content()
        else:
            self._view.send_ahead()
        self._fallback.display()
        hint = f'<small style="opacity:.7">{_WITHOUT_WIDGETS}</small>'
        words = {"text/plain": _WITHOUT_WIDGETS, "text/html": hint}
        if widget := self._widget_bundle():
            display(words | widget, raw=True)  # type: ignore[no-untyped-call]

    def _display_(self) -> View:
        """What marimo shows."""
        return self._view

    def _widget_bundle(self) -> dict[str, Any]:
        if self._session.resources.closed:
            return {}
        return {_WIDGET_TYPE: {"version_major": 2, "version_minor": 0, "model_id": self.model_id}}

    def _settled(self) -> Session:
        # A load is not over until its observers have run, so an observer cannot wait for one.
        if self._session.lock.notifying != threading.get_ident():
            try:
                self._after_writes.pause.wait()
                self._session.loader.runner.wait()
            except KeyboardInterrupt:
                self._session.loader.runner.cancel()
                raise
        return self._session

    def _wait_for_content(self) -> None:
        if self._settled().flow is None and (tab := self._fallback.scan):
            tab.scanner.wait()

    def _pass_on(self, change: traitlets.Bunch) -> None:
        def notify() -> None:
            try:
                self.notify_change(traitlets.Bunch(change, owner=self))
            except Exception as error:
                if change.name != "error":
                    self._session.report(error)

        self._session.lock.defer(notify)


def explore(
    source: Source = None,
    job_id: str | int | None = None,
    queue: str | None = None,
    *,
    link: str | None = None,
    live: bool = False,
    height: int = _HEIGHT,
    max_jobs: int = MAX_JOBS,
) -> FlowExplorer:
    """Shows the flow of any of its jobs, with what blocks it selected.

    `source` is a broker, a broker's URL (by default `BQFLOW_URL`), or a `History`, a `Flow`, or
    an `Investigation` or its path, to look at with no broker. With neither `job_id` nor `link`, it
    opens on a broker's overview, a history's flows or an investigation's entries. The flow loads in
    the background, and what goes wrong there is shown in the widget. `height` is in pixels.
    """
    if job_id is not None and link is not None:
        raise InvalidInput("Give a job id or link=, not both.")
    opens_on = {
        "job_id": None if job_id is None else clean_id(job_id),
        "queue": clean_queue(queue),
        "link": None if link is None else str(parse_link(link)),
    }
    explorer = FlowExplorer(source, height=height, max_jobs=max_jobs, _opens_on=opens_on)
    try:
        # Run All tells the story as it was recorded. The Live switch still reaches the present.
        explorer.live = False if live is True and explorer._session.plays_back else live
        if job_id is not None:
            explorer.show(job_id, queue)
        elif link is not None:
            explorer._toolbar.follow(parse_link(link), queue)
        elif explorer._entries and not isinstance(source, Broker):
            explorer._entries.start()
        elif not isinstance(source, Flow):
            explorer._toolbar.follow(Link(mode=explorer._session.first_tool))
    except BaseException:
        explorer.close()
        raise
    return explorer


def _session_for(
    source: object, max_jobs: int, height: int, opens_on: Mapping[str, object] | None
) -> Session:
    if whole_number(height, "height", _MOST_HEIGHT) < _LEAST_HEIGHT:
        raise InvalidInput(f"height must be at least {_LEAST_HEIGHT} pixels.")
    whole_number(max_jobs, "max_jobs", LARGEST_MAX_JOBS)
    if isinstance(source, Flow):
        return Session(flow=source)
    if isinstance(source, History):
        return Session(history=source)
    if isinstance(source, Broker):
        return Session(source, max_jobs=max_jobs, opens_on=opens_on)
    if isinstance(source, Investigation):
        return _session_of_file(source.path)
    if isinstance(source, PathLike) or (isinstance(source, str) and _is_path(source)):
        if not (path := investigation(source).path).exists():
            raise InvalidInput(f"There is no investigation at {shown(path)}.")
        return _session_of_file(path)
    if source is not None and not isinstance(source, str):
        raise InvalidInput(
            "explore() takes a broker, a broker's URL, an Investigation, a History or a Flow, "
            f"not {type(source).__name__}. For a saved file, use bq.explore(bq.load(path))."
        )
    return Session(connect(source), max_jobs=max_jobs, owns_broker=True)


def _is_path(text: str) -> bool:
    return "://" not in text and text.strip().strip("\"'").endswith(_SUFFIX)


def _session_of_file(path: PathLike[str]) -> Session:
    """In a run of its own, so that the notebook's place in the investigation does not move."""
    session = Session(investigation(path).connect(), owns_broker=True)
    assert session.recorder is not None
    for last in session.recorder.entries[-1:]:
        session.recorder.restore_record(last.number)
    return session
