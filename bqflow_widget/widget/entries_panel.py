"""An investigation's entries, as a list to step through."""

from collections.abc import Sequence
from datetime import UTC
from typing import Any

from bqflow_widget.api.door import door_of
from bqflow_widget.api.explorer_recorder import FLOW_READS, ExplorerRecorder, snapshots_in
from bqflow_widget.api.flow import Flow
from bqflow_widget.api.flow_list import FlowList, without_replaced
from bqflow_widget.api.job_list import JobList
from bqflow_widget.api.overview import Overview
from bqflow_widget.flow.coverage import Coverage
from bqflow_widget.flow.overview.facts import Survey
from bqflow_widget.flow.summary import summarise
from bqflow_widget.flow.wording import clock, count, one_line
from bqflow_widget.investigations.entries import Entry, EntryOutcome
from bqflow_widget.reading.job_search import Found
from bqflow_widget.view.styles import Tone
from bqflow_widget.widget import messages
from bqflow_widget.widget.entry_words import entry_words
from bqflow_widget.widget.flows_tab import FlowsTab
from bqflow_widget.widget.loader import analysed
from bqflow_widget.widget.matches import Matches
from bqflow_widget.widget.overview.tab import OverviewTab
from bqflow_widget.widget.recorded_flow import RecordedFlow
from bqflow_widget.widget.screen import Screen
from bqflow_widget.widget.session import Session

_ROWS_AROUND = 100
_OUTCOMES: dict[EntryOutcome, tuple[str, Tone]] = {
    "answered": ("read", "grey"),
    "raised": ("error", "red"),
    "done": ("written", "green"),
    "partial": ("partly written", "amber"),
    "unknown": ("outcome unknown", "amber"),
    "refused": ("refused", "red"),
    "not-allowed": ("refused", "red"),
}


class EntriesPanel:
    def __init__(
        self,
        session: Session,
        screen: Screen,
        recorder: ExplorerRecorder,
        matches: Matches,
        flows: FlowsTab,
        overview: OverviewTab,
    ) -> None:
        self._session, self._screen, self._recorder = session, screen, recorder
        self._matches, self._flows, self._overview = matches, flows, overview
        self._entries: Sequence[Entry] = _listed(recorder.entries)
        self._chosen: Entry | None = None
        self._words = ""
        self._unfolded = False
        screen.on(entry=self._choose, step=self._step, unfold_entries=self._unfold)
        session.observe(self._follow_flow, "flow")
        self._draw()

    def start(self) -> None:
        """Opens the list on its first overview or flow, or else on its first entry."""
        calls = ("overview", *FLOW_READS)
        screens = [e for e in self._entries if e.name in calls and e.outcome == "answered"]
        with self._session.lock:
            self._unfold(on=True)
            for first in (screens or self._entries)[:1]:
                self._choose(first.number)

    def _unfold(self, on: bool) -> None:
        self._unfolded, self._entries = on, _listed(self._recorder.entries)
        self._draw()

    def _step(self, by: int) -> None:
        self._entries = _listed(self._recorder.entries)
        if 0 <= (index := self._index + by) < len(self._entries):
            self._choose(self._entries[index].number)

    def _choose(self, number: int) -> None:
        entry = next((each for each in self._entries if each.number == number), None)
        if entry is None:
            return
        self._session.live = False
        self._recorder.step_to(entry)
        self._chosen, self._words, self._unfolded = entry, "", True
        self._session.loader.read_entry(lambda *_: self._read(entry), self._show)
        self._draw()

    def _read(self, entry: Entry) -> tuple[Entry, object, str]:
        answer = self._public_value(entry, self._recorder.recording.answer(entry))
        return entry, answer, entry_words(entry, answer)

    def _public_value(self, entry: Entry, answer: Any) -> object:
        if isinstance(answer, Found):
            assert self._session.broker is not None
            coverage, door = Coverage(tuple(answer.notes)), door_of(self._session.broker)
            return JobList(answer.matches, coverage, answer.scanned, door)
        if isinstance(answer, Survey):
            assert self._session.broker is not None
            return Overview(answer, door_of(self._session.broker))
        snapshots = snapshots_in(entry, answer)
        if entry.name in FLOW_READS and snapshots:
            return analysed(RecordedFlow(Flow(snapshots[0]), entry))
        if entry.name.endswith("flows") and entry.outcome == "answered":
            return without_replaced(summarise(snapshots), answer[1])
        return answer

    def _show(self, read: tuple[Entry, object, str]) -> None:
        entry, answer, self._words = read
        session = self._session
        self._matches.close()
        if isinstance(answer, RecordedFlow):
            session.show(answer, tool="timeline" if session.tool == "timeline" else "explore")
        elif isinstance(answer, JobList):
            self._matches.show_recorded(answer, entry)
        elif isinstance(answer, FlowList):
            self._flows.show_recorded(answer, entry)
        elif isinstance(answer, Overview):
            self._overview.show_recorded(answer, entry)
        self._draw()

    def _follow_flow(self, _: object) -> None:
        """The list marks the entry that the flow on screen comes from."""
        flow, entry = self._session.flow, self._session.entry
        if entry and entry != self._chosen and entry.name in FLOW_READS:
            self._chosen, self._words = entry, entry_words(entry, flow)
            self._entries = _listed(self._recorder.entries)
        elif not entry:
            self._chosen, self._words = None, ""
        self._draw()

    @property
    def _index(self) -> int:
        chosen = self._chosen.number if self._chosen else None
        return next((i for i, entry in enumerate(self._entries) if entry.number == chosen), -1)

    def _draw(self) -> None:
        entries, index, chosen = self._entries, self._index, self._chosen
        # In whole pages, so that the rows do not shift with each step.
        first = max(0, index // _ROWS_AROUND - 1) * _ROWS_AROUND
        writes = sum(entry.is_write for entry in entries)
        tally = f"{count(len(entries) - writes, 'read')}, {count(writes, 'write')}"
        how = "From a click in the explorer" if chosen and chosen.by_click else "From a cell"
        shown: messages.Entries = {
            "name": self._recorder.name,
            "summary": f"Entry {index + 1:,} of {len(entries):,} · {tally}" if chosen else tally,
            "unfolded": self._unfolded,
            "rows": [_row(entry) for entry in entries[first : first + 3 * _ROWS_AROUND]],
            "chosen": chosen.number if chosen else None,
            "can_back": index > 0,
            "can_forward": index < len(entries) - 1,
            "when": f"{how}, at {clock(chosen.at)}" if chosen else "",
            "answer": self._words,
        }
        self._screen.show(entries=shown)


def _listed(entries: Sequence[Entry]) -> list[Entry]:
    """Without the id box's tries of a text as an id, which lead up to its search for the text."""
    searching: set[str] = set()
    listed = []
    for entry in reversed(entries):
        if entry.by_click and entry.name == "find":
            searching.add(entry.explorer)
        elif entry.name == "flow" and entry.explorer in searching:
            if entry.outcome == "raised":
                continue
            searching.remove(entry.explorer)
        listed.append(entry)
    return listed[::-1]


def _row(entry: Entry) -> messages.EntryRow:
    outcome, tone = _OUTCOMES[entry.outcome]
    if (entry.name, entry.outcome) == ("flow", "raised"):
        outcome, tone = "no such id", "grey"
    return {
        "number": entry.number,
        "time": entry.at.astimezone(UTC).strftime("%H:%M:%S"),
        "call": one_line(entry.call, 200),
        "outcome": outcome,
        "tone": tone,
    }
