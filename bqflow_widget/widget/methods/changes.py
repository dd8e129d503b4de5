"""Every method that changes the selected job, with the reason beside those that cannot now."""

import ipywidgets

from bqflow_widget.actions.catalog import ACTIONS
from bqflow_widget.api.broker import Broker
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import state_word
from bqflow_widget.widget import markup, parts
from bqflow_widget.widget.methods import advice
from bqflow_widget.widget.methods.editor import JobEditor
from bqflow_widget.widget.session import Session


class ChangePanel(parts.Form):
    def __init__(self, session: Session, broker: Broker) -> None:
        super().__init__(session)
        self._broker = broker
        self._rows = {action: self._row(action) for action in ACTIONS}
        self._editor = JobEditor(session, broker).add_class("bqf-side")
        self.confirmation = self._editor.confirmation
        self._list = parts.stack(*self._rows.values())
        self.children = [self._list, self._editor]
        self.add_class("bqf-columns").add_class("bqf-changes")

    def draw(self, job: Job | None) -> None:
        handle = self._broker.job(job) if job else None
        state_said = f"The job is {state_word(job)}. " if job else ""
        valid = handle.valid_actions if handle else ACTIONS
        valid_first = sorted(self._rows, key=lambda action: action not in valid)
        self._list.children = [self._rows[action] for action in valid_first]
        for action, row in self._rows.items():
            button, reason = row.children
            why_not = (handle.why_not(action) or "") if handle else "No job is selected."
            of_flow = advice.ruled_out(self._session.flow, action)
            why_not = of_flow or why_not
            button.disabled, button.tooltip = bool(why_not), why_not
            # A reason that holds for every action, such as read-only, is shown once in the header.
            is_valid = not of_flow and action in valid
            own = ACTIONS[action].summary if is_valid else why_not
            reason.value = markup.muted(own.removeprefix(state_said))

    def _row(self, action: str) -> ipywidgets.HBox:
        button = self.button(f"{ACTIONS[action].label}…", lambda: self._editor.begin(action))
        button.layout.flex = "0 0 19em"
        row = parts.row(button, parts.saved_html(layout={"flex": "1 1 12em"}))
        return row.add_class("bqf-method")
