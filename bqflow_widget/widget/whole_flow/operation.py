"""One operation on whole flows, from its preview to what came of it."""

import threading
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

import traitlets

from bqflow_widget.api.broker import Broker
from bqflow_widget.api.flow import Flow
from bqflow_widget.api.repair import RepairResult
from bqflow_widget.api.repair_outcome import RepairOutcome
from bqflow_widget.creation.created import Created
from bqflow_widget.errors import ActionRefused
from bqflow_widget.protocols.task import OnProgress, Task
from bqflow_widget.widget.panel_requests import FlowRequest
from bqflow_widget.widget.runner import Observable
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.whole_flow.offers import Offer, removal_offer, repair_offer, replay_offer
from bqflow_widget.widget.whole_flow.sending import Sending

_TYPING_PAUSE = 0.25
_LONGEST_WAIT = timedelta(days=1)


class Stage(NamedTuple):
    """With no offer and no problem, its preview is being read."""

    request: FlowRequest
    offer: Offer | None = None
    refusal: ActionRefused | None = None
    """Why the last offer was confirmed in vain. This preview replaces it."""
    problem: Exception | None = None
    """Why there is no offer or, after an outcome, why its jobs are no longer followed."""
    sending: Sending | None = None
    outcome: object = None
    ended_at: datetime | None = None
    followed: tuple[RepairOutcome, ...] = ()
    """What has become of a repair's jobs: of each run that it continues, and lastly of its own."""

    @property
    def is_open(self) -> bool:
        return not (self.sending or self.outcome)


class FlowOperation(Observable):
    """While it writes, it takes no requests, and outlasts a change of flow or tab."""

    stage = traitlets.Instance(Stage, allow_none=True)

    def __init__(self, session: Session, broker: Broker) -> None:
        super().__init__()
        self._session, self._broker = session, broker
        self.runner = session.resources.runner()
        self._replay_arguments: Callable[[], dict[str, Any]] = dict
        session.observe(lambda change: self._begin(change.new), "flow_request")
        session.observe(lambda _: self._leave(), "opened")
        session.observe(lambda _: self.follow(), "abandoned")
        with session.lock:
            self._show_other_sending()

    def revise(self, arguments: Callable[[], dict[str, Any]]) -> None:
        """Previews a replay again. `arguments` gives those of `replay_offer`, or raises."""
        self._replay_arguments = arguments
        if self.stage and self.stage.is_open:
            self.preview(self.stage.request)

    def preview(self, request: FlowRequest, refusal: ActionRefused | None = None) -> None:
        broker, replay_arguments = self._broker, self._replay_arguments

        def offer(progress: OnProgress, cancel: threading.Event) -> Offer:
            if request.operation == "repair":
                return repair_offer(broker, request, progress, cancel)
            if request.operation == "remove_flow":
                return removal_offer(broker, request.flow, progress, cancel)
            task = Task(progress, cancel)
            task.sleep(_TYPING_PAUSE)
            return replay_offer(broker, request.flow, task, **replay_arguments())

        self.stage = Stage(request)
        self.runner.start(
            "Checking what would follow",
            offer,
            lambda offer: self.set_trait("stage", Stage(request, offer, refusal)),
            lambda error: self.set_trait("stage", Stage(request, problem=error)),
        )

    def confirm(self, stage: Stage, **settings: object) -> None:
        # The second click of a double click arrives after its offer is gone.
        if stage is self.stage and stage.offer and stage.offer.preview.allowed:
            self._refuse_if_sending()
            sending = Sending(self._broker.address, stage.request, stage.offer, settings)
            self._session.resources.on_close(sending.stop)
            self._show_sending(sending)

    def follow(self) -> None:
        """Watches the jobs that a repair has sent, while there is a view to show them in."""
        stage = self.stage
        if not (stage and isinstance(stage.outcome, RepairResult)):
            return
        if stage.followed and all(outcome.settled for outcome in stage.followed):
            return
        if self._session.abandoned:
            self.runner.cancel()
            return
        results = (*stage.request.earlier, stage.outcome)

        def watch(_: OnProgress, cancel: threading.Event) -> None:
            def seen(number: int, outcome: RepairOutcome) -> None:
                outcomes[number] = outcome
                with self._session.lock:
                    if not cancel.is_set():
                        self._update(followed=tuple(outcomes))

            outcomes = [result.wait(timeout=0, cancel=cancel) for result in results]
            seen(0, outcomes[0])
            for number in reversed(range(len(results))):
                if not outcomes[number].settled:
                    so_far = partial(seen, number)
                    results[number].wait(timeout=_LONGEST_WAIT, so_far=so_far, cancel=cancel)

        self._update(problem=None)
        self.runner.start(
            "Following the jobs",
            watch,
            lambda _: self._announce(),
            lambda error: self._update(problem=error),
        )

    def dismiss(self) -> None:
        if not (self.stage and self.stage.sending):
            self.runner.cancel()
            self.stage = None

    def _begin(self, request: FlowRequest) -> None:
        self._refuse_if_sending()
        if request.operation == "replay":
            self.stage = Stage(request)  # Its form calls `revise`.
        else:
            self.preview(request)

    def _refuse_if_sending(self) -> None:
        if (self.stage and self.stage.sending) or self._show_other_sending():
            raise ActionRefused("Another operation is under way. Wait for it to end, or stop it.")

    def _show_other_sending(self) -> bool:
        if sending := Sending.under_way(self._broker.address):
            self._show_sending(sending)
        return sending is not None

    def _show_sending(self, sending: Sending) -> None:
        request, offer = sending.request, sending.offer

        def ended(outcome: object) -> None:
            if isinstance(outcome, ActionRefused):
                self.preview(request, outcome)
            elif isinstance(outcome, Exception):
                self.stage = Stage(request, problem=outcome)
            else:
                self.stage = Stage(request, offer, outcome=outcome, ended_at=datetime.now(UTC))
                self.follow()
            self._announce()

        self.stage = Stage(request, offer, sending=sending)
        self.runner.start(offer.preview.title, sending.outcome, ended, ended)

    def _announce(self) -> None:
        self._session.flow_writes += 1

    def _update(self, **changes: Any) -> None:
        self.stage = self.stage and self.stage._replace(**changes)

    def _leave(self) -> None:
        """A group's repair stays, and so does an outcome when its flow or that one's copy opens."""
        stage, opened = self.stage, self._session.flow
        if stage and opened and isinstance(stage.request.target, Flow):
            copy = stage.outcome.root if isinstance(stage.outcome, Created) else None
            if not (stage.outcome and opened.root.key in (stage.request.flow.root.key, copy)):
                self.dismiss()
