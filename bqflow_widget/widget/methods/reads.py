"""The methods that only read the selected job."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from threading import Event
from typing import Any

import ipywidgets
from markupsafe import Markup

from bqflow_widget.api.job_handle import JobHandle
from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.job import LogLine
from bqflow_widget.flow.wording import clock, named
from bqflow_widget.widget import markup, parts
from bqflow_widget.widget.methods import python_line
from bqflow_widget.widget.methods.fields import number_in, text_box
from bqflow_widget.widget.runner import explain
from bqflow_widget.widget.session import Session

_READS = {
    "get_state": "State",
    "to_json": "toJSON",
    "as_json": "asJSON",
    "get_logs": "Logs",
    "get_dependencies": "Dependencies",
    "get_dependencies_count": "Dependency counts",
    "get_children_values": "Children’s values",
    "get_failed_children_values": "Failed children",
    "get_ignored_children_failures": "Ignored failures",
    "get_parent_results": "Parent results",
}
_WAIT = "wait_until_finished"
_PREDICATE_STATES = ("waiting", "active", "delayed", "completed", "failed", "waiting-children")


class ReadPanel(ipywidgets.VBox):  # type: ignore[misc]
    def __init__(self, session: Session) -> None:
        self._session = session
        self.runner = session.runner()
        self._seconds = text_box("Seconds", 30)
        self._seconds.layout.width = "10em"
        self._answer = ipywidgets.HTML()
        buttons = [self._button(method, label) for method, label in _READS.items()]
        wait = [self._button(_WAIT, "Wait until finished"), self._seconds]
        rows = [ipywidgets.HBox(row).add_class("bqf-row") for row in (buttons, wait)]
        super().__init__([*rows, parts.RunnerStatus(self.runner), self._answer])
        self.add_class("bqf-stack")
        self.reset()

    def reset(self) -> None:
        """Widget state is saved, so it must not keep the data of a job that is not selected."""
        self.runner.cancel()
        self._show(Markup())

    def _button(self, method: str, label: str) -> ipywidgets.Button:
        button = ipywidgets.Button(description=label, tooltip=f"job.{method}()")
        button.on_click(lambda _: self._read(method, label))
        return button

    def _read(self, method: str, label: str) -> None:
        with self._session.handling():
            broker, job = self._session.broker, self._session.job
            if broker is None or job is None:
                return
            title = f"{label}: {named(job)}"
            try:
                given = {"timeout": number_in(self._seconds, "timeout")} if method == _WAIT else {}
            except InvalidInput as error:
                self._show(markup.note(explain(error), kind="error"))
                return
            line = python_line.shown(python_line.job_call(job.key, method, given))

            def answer(body: Markup) -> None:
                when = markup.muted(f" at {clock(datetime.now(UTC))}")
                self._show(markup.tag("div", markup.tag("b", title), when) + body + line)
                if method == _WAIT:
                    self._session.refresh()

            self._show(Markup())
            self.runner.start(
                title,
                lambda progress, cancel: _call(broker.job(job), method, given, cancel),
                answer,
                lambda error: answer(markup.note(explain(error), kind="error")),
            )

    def _show(self, content: Markup) -> None:
        self._answer.value = content
        parts.set_visible(self._answer, bool(content))


def _call(handle: JobHandle, method: str, given: Mapping[str, Any], cancel: Event) -> Markup:
    cancellable = {"cancel": cancel} if method == _WAIT else {}
    value = getattr(handle, method)(**given, **cancellable)
    return _VIEWS.get(method, markup.json_block)(value)


def _state(state: str) -> Markup:
    """One reading answers all six predicates, so they cannot disagree."""
    answers = [(f"is_{name.replace('-', '_')}()", state == name) for name in _PREDICATE_STATES]
    return markup.facts([("get_state()", markup.state_badge(state)), *answers])


def _logs(lines: tuple[LogLine, ...]) -> Markup:
    if not lines:
        return markup.tag("div", markup.muted("The log is empty."))
    parts_of = ([clock(line.at) if line.at else None, line.level, line.message] for line in lines)
    return markup.code("\n".join("  ".join(filter(None, each)) for each in parts_of))


_VIEWS: Mapping[str, Callable[[Any], Markup]] = {"get_state": _state, "get_logs": _logs}
