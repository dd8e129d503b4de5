"""The Create tab's state: a text for each method, its review, and what came of sending it."""

import threading
from datetime import UTC, datetime
from typing import NamedTuple

import traitlets

from bqflow_widget.api.broker import Broker, dialect_of
from bqflow_widget.creation.created import Created
from bqflow_widget.creation.document import as_json
from bqflow_widget.creation.plan import Method
from bqflow_widget.creation.templates import templates_for
from bqflow_widget.errors import ActionRefused, AuthError, BrokerUnavailable, InvalidInput
from bqflow_widget.flow.wording import count
from bqflow_widget.protocols.task import Task
from bqflow_widget.widget.create.prefill import Prefill
from bqflow_widget.widget.create.review import Accepted, Rejected, review
from bqflow_widget.widget.runner import Observable, explain
from bqflow_widget.widget.session import Session

_TYPING_PAUSE = 0.25
_NOTHING_ADDED = ActionRefused | InvalidInput | BrokerUnavailable | AuthError


class _Sending(NamedTuple):
    text: str
    at: datetime
    outcome: Created | Exception | None = None


class Draft(Observable):
    text = traitlets.Unicode()
    before_reset = traitlets.Unicode(None, allow_none=True)
    review = traitlets.Any(None, help="Accepted or Rejected; None while the text is checked.")
    sent = traitlets.Bool(False, help="So that a second click does not add the text twice.")
    outcome = traitlets.Any(None, help="Created, or the error.")
    note = traitlets.Unicode(help="What to check in a text that was filled in.")

    def __init__(self, session: Session, broker: Broker) -> None:
        super().__init__()
        self._broker = broker
        self.templates = templates_for(dialect_of(broker))
        self.checker, self.writer = session.resources.runner(), session.resources.runner()
        self._texts = {name: as_json(one.document) for name, one in self.templates.items()}
        self._sendings: dict[Method, _Sending] = {}
        self.choose(next(iter(self.templates)))

    @property
    def can_create(self) -> bool:
        ready = isinstance(self.review, Accepted) and self._broker.writable
        return ready and not self.sent and not self.writer.busy

    def choose(self, method: Method) -> None:
        self.method, self.note = method, ""
        self.edit(self._texts[method], pause=0)

    def prefill(self, prefill: Prefill) -> None:
        """Undoing the reset brings back what was typed before."""
        self.method, typed = prefill.method, self._texts[prefill.method]
        self.edit(prefill.text, pause=0)
        self.note = prefill.note
        if typed not in (prefill.text, as_json(self.templates[self.method].document)):
            self.before_reset = typed

    @property
    def sent_at(self) -> datetime | None:
        return self._sendings[self.method].at if self.method in self._sendings else None

    def edit(self, text: str, pause: float = _TYPING_PAUSE) -> None:
        """The pause also lets keystrokes that a busy kernel has queued arrive before a click."""
        method = self.method

        def check(_: object, cancel: threading.Event) -> Accepted | Rejected:
            Task(cancel=cancel).sleep(pause)
            return review(self._broker, method, text)

        self.text = self._texts[method] = text
        self.review, self.before_reset = None, None
        self._show_sending()
        self.checker.start(
            "Checking",
            check,
            lambda verdict: self.set_trait("review", verdict),
            lambda error: self.reject(explain(error)),
        )

    def reject(self, message: str) -> None:
        self.checker.cancel()
        self.review = Rejected(message)

    def reset(self) -> None:
        """Restores the template. A second reset undoes the first."""
        typed, undone = self.text, self.before_reset
        self.edit(
            as_json(self.templates[self.method].document) if undone is None else undone, pause=0
        )
        self.before_reset, self.note = typed if undone is None else None, ""

    def create(self) -> None:
        if self.can_create:
            accepted, add = self.review, getattr(self._broker, self.method)
            method, sending = self.method, _Sending(self.text, datetime.now(UTC))

            def note(outcome: Created | Exception | None) -> None:
                self._sendings[method] = sending._replace(outcome=outcome)
                self._show_sending()

            note(None)
            label = f"Creating {count(accepted.jobs, 'job')}"
            self.writer.start(label, lambda *_: add(*accepted.arguments), note, note)

    def prepare_another(self) -> None:
        self._sendings.pop(self.method, None)
        self._show_sending()

    def _show_sending(self) -> None:
        """Each method has its own outcome. A refusal applies only to the text that was refused."""
        sending = self._sendings.get(self.method)
        is_same = sending is not None and sending.text == self.text
        outcome = sending.outcome if sending else None
        was_refused = isinstance(outcome, _NOTHING_ADDED)
        self.sent = is_same and not was_refused
        self.outcome = None if was_refused and not is_same else outcome
