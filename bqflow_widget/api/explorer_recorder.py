"""Keeps what is opened, searched for and written by clicking in one explorer."""

from collections.abc import Callable, Mapping
from copy import copy
from datetime import UTC, datetime
from typing import TypeVar

from bqflow_widget.api.broker import Broker
from bqflow_widget.api.door import door_of
from bqflow_widget.api.recorder import Recorder
from bqflow_widget.api.watch import Update
from bqflow_widget.investigations.entries import Entry, EntryOutcome
from bqflow_widget.investigations.file import LOCK
from bqflow_widget.investigations.keys import call_key, shown_arguments
from bqflow_widget.investigations.matching import ReadMatch
from bqflow_widget.investigations.notebook import current_cell
from bqflow_widget.protocols.calls import Call

_Broker = TypeVar("_Broker", bound=Broker)


class ExplorerRecorder(Recorder):
    """An explorer that an earlier run has recorded answers from the file, until it is `live`.

    A write is always new, since somebody has just confirmed it.
    """

    def __init__(self, of_cells: Recorder, arguments: Mapping[str, object]) -> None:
        super().__init__(of_cells.recording, of_cells.operator, of_cells.source)
        self.on_recorded: Callable[[Entry], object] = lambda entry: None
        """Called on the calling thread, whenever an answer comes from the file."""
        self.on_warning: Callable[[str], object] = lambda message: None
        self._last_status = ""
        with LOCK:
            self._file.load()
            self._run.enter(current_cell())
            self._explorers = len(self._run.place.explorers)
            self._explorer, was_recorded = self._run.open_explorer(
                call_key(Call("explore", arguments))
            )
            last_click = self._run.position.click
        self.live = not was_recorded
        if was_recorded:
            self.restore_record(last_click)

    def _asked(self, call: Call, key: str) -> Entry:
        return Entry(
            at=datetime.now(UTC),
            name=call.name,
            arguments=shown_arguments(call),
            kind=call.kind,
            outcome="unknown",
            key=key,
            position=self._explorer[1],
            explorers=self._explorers,
            explorer=self._explorer[0],
            run=self._run.id,
            writable=self.operator.guard.writable,
        )

    def _match_read(self, asked: Entry) -> ReadMatch:
        if asked.kind == "refresh":
            return ReadMatch()
        recorded = self._run.match_click(asked.key, self._explorer)
        return ReadMatch(fallback=recorded) if self.live else ReadMatch(recorded)

    def _match_write(self, asked: Entry) -> None:
        return None

    def _keep_read(self, asked: Entry, outcome: EntryOutcome, answer: object) -> None:
        self.live |= asked.kind == "refresh"
        if asked.name.startswith("watch"):
            # Live reads several times a second. Only a new status is evidence worth keeping.
            if not isinstance(answer, Update) or answer.flow.why().status == self._last_status:
                return
            self._last_status = answer.flow.why().status
        super()._keep_read(asked, outcome, answer)

    def _passed(self, entry: Entry, *, is_new: bool) -> None:
        self.live |= entry.is_write

    def _announce(self, entry: Entry, *, differs: bool) -> None:
        self.on_recorded(entry)

    def _warn(self, message: str) -> None:
        self.on_warning(message)


def for_explorer(
    broker: _Broker, arguments: Mapping[str, object]
) -> tuple[_Broker, ExplorerRecorder | None]:
    """The broker that an explorer is to use. `arguments` are those that say what it opens on."""
    door = copy(door_of(broker))
    if not isinstance(door.recorder, Recorder):
        return broker, None
    door.recorder = recorder = ExplorerRecorder(door.recorder, arguments)
    own = copy(broker)
    own._door = door
    return own, recorder
