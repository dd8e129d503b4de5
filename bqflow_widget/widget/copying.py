"""The text behind "Copy as Markdown"."""

from bqflow_widget.widget.screen import Screen
from bqflow_widget.widget.session import Session


class MarkdownCopy:
    def __init__(self, session: Session, screen: Screen) -> None:
        self._session, self._screen = session, screen
        self._first_keys: set[str] = set()
        screen.on(markdown=self._answer)
        session.watch(["opened"], self._remember)

    def _remember(self) -> None:
        """Includes the actions on jobs that have since left the flow."""
        self._first_keys = set(self._session.flow.jobs if self._session.flow else ())

    def _answer(self) -> None:
        flow, broker = self._session.flow, self._session.broker
        if flow:
            actions = [
                entry
                for entry in (broker.record if broker else ())
                if entry.target in flow.jobs or entry.target in self._first_keys
            ]
            self._screen.tell(markdown=flow.to_markdown(actions=actions))
