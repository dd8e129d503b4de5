"""What differs from one kind of write to another. `Confirmation` does the rest."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from threading import Event
from typing import Any

from markupsafe import Markup

from bqflow_widget.actions.preview import Preview
from bqflow_widget.api.broker import Broker
from bqflow_widget.api.flow import Flow
from bqflow_widget.api.repair import Repair
from bqflow_widget.errors import ActionRefused
from bqflow_widget.protocols.task import OnProgress
from bqflow_widget.widget.runner import Work
from bqflow_widget.widget.session import Session

Send = Callable[..., object]
"""Takes `progress`, `cancel` and the form's settings, and returns the write's result."""


@dataclass(eq=False)
class PreviewedWrite:
    preview: Preview
    send: Send
    """Does no more than the preview says."""
    label: str | None
    """Of the button that confirms. None if there is nothing to confirm."""
    is_dangerous: bool = False
    repair: Repair | None = None
    was_replayed: bool = False


class Write(ABC):
    """A change that the user has asked for."""

    outlasts_cell = False
    """Whether other explorers of the same broker show it while it is being sent."""
    nothing_to_do = ""
    """Stands in for an empty preview."""
    title = ""
    """Names the write where no preview does."""
    can_stop = True

    @abstractmethod
    def preview(self, broker: Broker, progress: OnProgress, cancel: Event) -> PreviewedWrite:
        """Runs in the background."""

    def asks_again(self, refusal: ActionRefused) -> bool:
        """Whether this refusal of the confirmed write leads to a new preview."""
        return True

    def after_preview(self, session: Session, preview: Preview) -> None:
        return

    @abstractmethod
    def after_sending(self, session: Session, outcome: object) -> None:
        """Has the other panels read the broker again. `outcome` is a result or an exception."""

    def follow_in(self, flow: Flow, result: Any, followed: Any) -> Any:
        """What has become of the jobs, by a newer reading of the open flow."""
        return followed

    def poll(self, result: Any, followed: Any, report: Callable[[Any], None]) -> Work[None] | None:
        """Work that asks the broker what becomes of the jobs, if any is left to follow."""
        return None

    @abstractmethod
    def outcome(self, result: Any, followed: Any, when: Markup) -> Markup:
        """What the card says once the write has a result."""
