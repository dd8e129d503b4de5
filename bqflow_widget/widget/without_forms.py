"""Where ipywidgets do not run, as in marimo: the Python that does what each form would."""

import inspect
import sys
from collections.abc import Iterator

from bqflow_widget.actions.catalog import ACTIONS
from bqflow_widget.api.broker import Broker, dialect_of
from bqflow_widget.creation.document import arguments_in, as_json, as_python
from bqflow_widget.creation.templates import templates_for
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import named, one_line
from bqflow_widget.widget.messages import Call, Calls
from bqflow_widget.widget.methods.python_line import job_call
from bqflow_widget.widget.screen import Screen
from bqflow_widget.widget.session import Session

_MOST_REMEDIES = 2
_NOTE = "Buttons and forms need ipywidgets, which marimo does not run. Use Python instead"
_REPAIR_GROUP = (
    "broker.repair(broker.flows().groups[0]) plans the repair of the first group. "
    "Call .run(confirm=True) on the plan to start it."
)
_REPAIR_PROBLEM = (
    "broker.repair(broker.overview().problems[0]) plans the repair of the first problem. "
    "Call .run(confirm=True) on the plan to start it."
)
_WHOLE_FLOW = {
    "Retries the jobs that block the flow, in order.": "broker.repair({}).run(confirm=True)",
    "Adds a copy of this flow, with new ids.": "broker.replay({}, confirm=True)",
    "Deletes the whole flow.": "broker.remove_flow({}, confirm=True)",
}


def in_marimo() -> bool:
    """There, no form may even be built: marimo refuses a widget that is made outside a cell."""
    marimo = sys.modules.get("marimo")
    return marimo is not None and bool(marimo.running_in_notebook())


class _ToFillIn:
    def __repr__(self) -> str:
        return "..."


class WithoutForms:
    def __init__(self, session: Session, screen: Screen, broker: Broker) -> None:
        self._session, self._screen, self._broker = session, screen, broker
        session.watch(["flow", "selected", "tool", "outdated"], self._draw)
        session.observe(self._explain_repair, "requested_write")

    def _explain_repair(self, _: object) -> None:
        """Repair would open a form."""
        call = _REPAIR_PROBLEM if self._session.tool == "overview" else _REPAIR_GROUP
        self._session.error = f"{_NOTE}: {call}"

    def _draw(self) -> None:
        session = self._session
        how = "" if self._broker.writable else ", with broker = bq.connect(…, writable=True)"
        note = f"{_NOTE}{how}."
        job = None if session.is_gone else session.job
        title, calls = "", []
        if session.tool == "create":
            title, calls = "Add jobs", list(self._creations())
        elif session.tool == "operations" and job:
            title, calls = f"Methods of {named(job)}", list(self._methods(job))
        elif session.tool == "operations":
            title = "Select a job in Explore to see its methods"
        remedies = [] if session.is_gone else list(self._remedies())[:_MOST_REMEDIES]
        python: Calls = {"note": note, "remedies": remedies, "title": title, "calls": calls}
        self._screen.show(python=python)

    def _remedies(self) -> Iterator[Call]:
        flow = self._session.flow
        for blocker in flow.why().blockers if flow else ():
            for remedy in blocker.remedies:
                if remedy.action and remedy.key and remedy.ready:
                    about = one_line(remedy.text, 300)
                    yield _call(about, remedy.key, remedy.action, **remedy.arguments)

    def _methods(self, job: Job) -> Iterator[Call]:
        for action in self._broker.job(job).valid_actions:
            yield _call(ACTIONS[action].summary, job.key, action)
        for about, call in _WHOLE_FLOW.items():
            yield {"about": about, "code": call.format(f"broker.flow({job.key!r})")}

    def _creations(self) -> Iterator[Call]:
        for method, template in templates_for(dialect_of(self._broker)).items():
            arguments = arguments_in(as_json(template.document), method)
            yield {"about": method, "code": as_python(method, arguments)}


def _call(about: str, key: str, action: str, **given: object) -> Call:
    parameters = inspect.signature(ACTIONS[action]).parameters.values()
    needed = {one.name: _ToFillIn() for one in parameters if one.default is one.empty}
    return {"about": about, "code": job_call(key, action, needed | given)}
