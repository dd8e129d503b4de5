"""One operation on whole flows, from its preview to its outcome."""

import threading
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

import traitlets

from bqflow_widget.actions.preview import Preview
from bqflow_widget.api.broker import Broker, removal_preview, replaying
from bqflow_widget.api.flow import Flow
from bqflow_widget.api.replaying import wishes_for
from bqflow_widget.errors import ActionRefused
from bqflow_widget.protocols.task import OnProgress, Task
from bqflow_widget.widget.proposals import FlowRequest
from bqflow_widget.widget.runner import Observable
from bqflow_widget.widget.session import Session

_TYPING_PAUSE = 0.25


class Offer(NamedTuple):
    preview: Preview
    send: Callable[..., object]
    """Takes `progress`, `cancel` and the form's settings. It does what the preview says."""
    size: int = 0
    """A repair's number of steps."""


class Stage(NamedTuple):
    """With nothing but a request, its preview is being read."""

    request: FlowRequest
    offer: Offer | None = None
    problem: Exception | None = None
    """Why there is no offer."""
    writing: bool = False
    outcome: object = None
    ended_at: datetime | None = None


class FlowOperation(Observable):
    """While it writes, it takes no requests, and outlasts a change of flow or tab."""

    stage = traitlets.Instance(Stage, allow_none=True)

    def __init__(self, session: Session, broker: Broker) -> None:
        super().__init__()
        self._session, self._broker = session, broker
        self.runner = session.runner()
        session.observe(lambda change: self._begin(change.new), "flow_request")
        session.observe(lambda _: self._leave(), "opened")

    def revise(self, arguments: Callable[[], dict[str, Any]]) -> None:
        """Previews a replay again. `arguments` gives those of `broker.replay`, or raises."""
        if (stage := self.stage) is None or stage.writing or stage.outcome:
            return

        def prepare(_: OnProgress, cancel: threading.Event) -> Offer:
            Task(cancel=cancel).sleep(_TYPING_PAUSE)
            return self._replay(stage.request.flow, **arguments())

        self._prepare(stage.request, prepare)

    def confirm(self, stage: Stage, **settings: object) -> None:
        # The second click of a double click arrives after its offer is gone.
        if stage is not self.stage or not (stage.offer and stage.offer.preview.allowed):
            return
        offer = stage.offer

        def ended(outcome: object) -> None:
            self.stage = Stage(stage.request, offer, outcome=outcome, ended_at=datetime.now(UTC))
            self._session.flow_operations += 1

        self.stage = stage._replace(writing=True)
        self.runner.start(
            offer.preview.title,
            lambda progress, cancel: offer.send(progress=progress, cancel=cancel, **settings),
            ended,
            ended,
        )

    def dismiss(self) -> None:
        if not (self.stage and self.stage.writing):
            self.runner.cancel()
            self.stage = None

    def _leave(self) -> None:
        """A group's repair stays, since its flows may be opened to check them."""
        if self.stage and isinstance(self.stage.request.target, Flow):
            self.dismiss()

    def _begin(self, request: FlowRequest) -> None:
        if self.stage and self.stage.writing:
            raise ActionRefused("Another operation is under way. Wait for it to end, or stop it.")
        broker = self._broker

        def repair(progress: OnProgress, cancel: threading.Event) -> Offer:
            plan = broker.repair(request.target, progress=progress, cancel=cancel)
            return Offer(plan.preview, lambda **how: plan.run(confirm=True, **how), len(plan.steps))

        def removal(progress: OnProgress, cancel: threading.Event) -> Offer:
            preview = removal_preview(broker, request.flow, Task(progress, cancel))
            return Offer(
                preview, lambda **how: broker.remove_flow(request.flow, confirm=True, **how)
            )

        if request.operation == "replay":
            self.stage = Stage(request)  # Its form calls `revise`.
        else:
            self._prepare(request, repair if request.operation == "repair" else removal)

    def _replay(self, flow: Flow, jobs: dict[str, Any], unfinished_only: bool) -> Offer:
        def send(**_: object) -> object:
            return self._broker.replay(
                flow, jobs=jobs, unfinished_only=unfinished_only, confirm=True
            )

        wishes = wishes_for(flow, None, jobs, unfinished_only, None)
        return Offer(replaying(self._broker, flow, wishes).preview(), send)

    def _prepare(
        self, request: FlowRequest, work: Callable[[OnProgress, threading.Event], Offer]
    ) -> None:
        self.stage = Stage(request)
        self.runner.start(
            "Checking what would follow",
            work,
            lambda offer: self.set_trait("stage", Stage(request, offer)),
            lambda error: self.set_trait("stage", Stage(request, problem=error)),
        )
