"""The Create tab's state: a text for each method, its review, and what came of sending it."""

import threading

import traitlets

from bqflow_widget.api.broker import Broker
from bqflow_widget.creation.created import Created
from bqflow_widget.creation.document import as_json
from bqflow_widget.creation.plan import Method
from bqflow_widget.creation.templates import TEMPLATES
from bqflow_widget.errors import ActionRefused, AuthError, BrokerUnavailable, InvalidInput
from bqflow_widget.flow.wording import count
from bqflow_widget.protocols.task import Task
from bqflow_widget.widget.create.review import Accepted, Rejected, review
from bqflow_widget.widget.runner import Observable, explain
from bqflow_widget.widget.session import Session

_TYPING_PAUSE = 0.25


class Draft(Observable):
    text = traitlets.Unicode()
    before_reset = traitlets.Unicode(None, allow_none=True)
    review = traitlets.Any(None, help="Accepted or Rejected; None while the text is checked.")
    sent = traitlets.Bool(False, help="So that a second click does not add the text twice.")
    outcome = traitlets.Any(None, help="Created, or the error.")

    def __init__(self, session: Session, broker: Broker) -> None:
        super().__init__()
        self._broker = broker
        self.checker, self.writer = session.runner(), session.runner()
        self._texts = {name: as_json(template.document) for name, template in TEMPLATES.items()}
        self.choose(next(iter(TEMPLATES)))

    @property
    def can_create(self) -> bool:
        ready = isinstance(self.review, Accepted) and self._broker.writable
        return ready and not self.sent and not self.writer.busy

    def choose(self, method: Method) -> None:
        self.method = method
        self.edit(self._texts[method], pause=0)

    def edit(self, text: str, pause: float = _TYPING_PAUSE) -> None:
        """The pause also lets keystrokes that queued behind a busy kernel overtake a click."""
        method = self.method

        def check(_: object, cancel: threading.Event) -> Accepted | Rejected:
            Task(cancel=cancel).sleep(pause)
            return review(self._broker, method, text)

        self.text = self._texts[method] = text
        self.review, self.before_reset, self.sent = None, None, False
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
        """To the template. A second reset undoes the first."""
        typed, undone = self.text, self.before_reset
        self.edit(as_json(TEMPLATES[self.method].document) if undone is None else undone, pause=0)
        self.before_reset = typed if undone is None else None

    def create(self) -> None:
        if self.can_create:
            accepted, add = self.review, getattr(self._broker, self.method)
            self.sent, self.outcome = True, None
            label = f"Creating {count(accepted.jobs, 'job')}"
            self.writer.start(label, lambda *_: add(*accepted.arguments), self._ended, self._ended)

    def prepare_another(self) -> None:
        self.sent, self.outcome = False, None

    def _ended(self, outcome: Created | Exception) -> None:
        if isinstance(outcome, ActionRefused | InvalidInput | BrokerUnavailable | AuthError):
            self.sent = False  # Nothing was added, so it may be tried again.
        self.outcome = outcome
