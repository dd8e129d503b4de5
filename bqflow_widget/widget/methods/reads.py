"""The methods that only read the selected job."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from threading import Event
from typing import Any

import ipywidgets
from markupsafe import Markup

from bqflow_widget.api.broker import Broker
from bqflow_widget.api.explorer_recorder import Reading
from bqflow_widget.api.job_handle import JobHandle
from bqflow_widget.api.pasted import seconds
from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.job import LogLine
from bqflow_widget.flow.wording import clock, named
from bqflow_widget.widget import markup, parts
from bqflow_widget.widget.methods import python_line
from bqflow_widget.widget.methods.fields import number_in, text_box, with_label
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.unsaved import Html

_READS = {
    "get_state": "State",
    "to_json": "toJSON",
    "as_json": "asJSON",
    "get_logs": "Logs",
    "get_dependencies": "Dependencies",
    "get_dependencies_count": "Dependency counts",
    "get_children_values": "Children’s results",
    "get_failed_children_values": "Failed children",
    "get_ignored_children_failures": "Ignored failures",
    "get_parent_results": "Earlier steps’ results",
}
_SECONDS = "Seconds to wait"
_WAIT = "wait_until_finished"
_PREDICATE_STATES = ("waiting", "active", "delayed", "completed", "failed", "waiting-children")


class ReadPanel(parts.Form):
    def __init__(self, session: Session, broker: Broker) -> None:
        super().__init__(session)
        self._broker = broker
        self.runner = session.resources.runner()
        self._seconds = text_box(_SECONDS, 30)
        self._seconds.layout.width = "15em"
        self._answer = Html().add_class("bqf-opens")
        reads = parts.row(*[self._button(method, label) for method, label in _READS.items()])
        wait = parts.row(self._button(_WAIT, "Wait until finished"), self._seconds)
        self.children = [reads, wait, parts.runner_status(self.runner), self._answer]
        session.watch(["opened", "selected"], self._reset)

    def _reset(self) -> None:
        self.runner.cancel()
        self._answer.value = ""

    def _button(self, method: str, label: str) -> ipywidgets.Button:
        return self.button(label, lambda: self._read(method, label), tooltip=f"job.{method}()")

    def _read(self, method: str, label: str) -> None:
        if (job := self._session.job) is None:
            return
        title, typed = f"{label}: {named(job)}", self._seconds.value
        try:
            given = {"timeout": _seconds_in(typed)} if method == _WAIT else {}
        except InvalidInput as error:
            self._answer.value = markup.error(error)
            return
        line = python_line.shown(python_line.job_call(job.key, method, given))

        def read(_: object, cancel: Event) -> Reading[Markup]:
            return self._session.read(lambda: _call(self._broker.job(job), method, given, cancel))

        def answer(reading: Reading[Markup]) -> None:
            body, recorded = reading.value, self._session.when(reading.entry)
            when = markup.muted(f" · {recorded}" if recorded else f" at {clock(datetime.now(UTC))}")
            self._answer.value = markup.tag("div", markup.tag("b", title), when) + body + line
            if method == _WAIT:
                self._session.loader.refresh()

        self._answer.value = ""
        self.runner.start(title, read, answer, lambda error: answer(Reading(markup.error(error))))


def _seconds_in(text: str) -> float:
    try:
        return seconds(number_in(text, "timeout"), _SECONDS, allow_zero=True)
    except InvalidInput as error:
        raise with_label(error, {"timeout": _SECONDS}) from None


def _call(handle: JobHandle, method: str, given: Mapping[str, Any], cancel: Event) -> Markup:
    cancellable = {"cancel": cancel} if method == _WAIT else {}
    value = getattr(handle, method)(**given, **cancellable)
    return _VIEWS.get(method, markup.json_block)(value)


def _state(state: str) -> Markup:
    """One reading answers all six predicates, so they cannot disagree."""
    answers = [(f"is_{name.replace('-', '_')}()", state == name) for name in _PREDICATE_STATES]
    value = Markup(" ").join([markup.state_badge(state), markup.tag("code", repr(state))])
    return markup.facts([("get_state()", value), *answers])


def _logs(lines: tuple[LogLine, ...]) -> Markup:
    if not lines:
        return markup.tag("div", markup.muted("The log is empty."))
    parts_of = ([clock(line.at) if line.at else None, line.level, line.message] for line in lines)
    return markup.code("\n".join("  ".join(filter(None, each)) for each in parts_of))


_VIEWS: Mapping[str, Callable[[Any], Markup]] = {"get_state": _state, "get_logs": _logs}
