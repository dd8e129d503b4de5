"""Which entry answers a call, given how far this run of the notebook has come."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from bqflow_widget.investigations.entries import Cell, Entry, Position
from bqflow_widget.investigations.file import InvestigationFile

Explorer = tuple[str, Position]
"""An `explore` call: its key, and where it was made."""


class Place(NamedTuple):
    """How far a run has come: its last write from a cell, and the explorers that it has opened."""

    write: int = 0
    explorers: frozenset[Explorer] = frozenset()

    def joined(self, other: "Place") -> "Place":
        return Place(max(self.write, other.write), self.explorers | other.explorers)


class ReadMatch(NamedTuple):
    entry: Entry | None = None
    """If there is none, the broker is asked."""
    fallback: Entry | None = None
    """For when the broker is out of reach."""


class Run:
    """One pass through a notebook. Hold the file's `LOCK` for every method."""

    def __init__(self, file: InvestigationFile) -> None:
        self.id = secrets.token_hex(8)
        self.cell = Cell()
        self.place = Place()
        self._file = file
        self._furthest = Place()
        self._cell_starts: dict[str, Place] = {}
        self._writes_passed: dict[int, str] = {}
        """By entry, the id of the cell that made it or played it back."""
        self._last_reads: dict[tuple[str, Position], tuple[Entry, str]] = {}
        """By key and position, the entry that was last given, and in which execution."""

    def enter(self, cell: Cell) -> None:
        """A cell that is run again starts where it first started, and so tells the same story."""
        if cell.execution != self.cell.execution:
            self.place = self._furthest
            if cell.id:
                self.place = self._cell_starts.setdefault(cell.id, self._furthest)
                passed = self._writes_passed.items()
                self._writes_passed = {number: by for number, by in passed if by != cell.id}
        self.cell = cell

    @property
    def position(self) -> Position:
        return Position(self.place.write, max((e.number for e in self._clicks()), default=0))

    def match_read(self, key: str, *, is_refresh: bool) -> ReadMatch:
        same_call = [entry for entry in self._entries if entry.key == key]
        series = _current(self._nearest([entry for entry in same_call if not entry.by_click]))
        if not series:
            clicked = self._nearest([entry for entry in same_call if entry.by_click])
            return ReadMatch(fallback=next(iter(clicked), None))
        last, execution = self._last_reads.get((key, series[0].position), (None, ""))
        if last is None:
            return ReadMatch(series[0])
        following = next((entry for entry in series if entry.number > last.number), None)
        # Within one execution, a repeated read is a loop, and not a cell that is run twice.
        is_loop = bool(execution) and execution == self.cell.execution
        was_loop = following and last.cell.execution and following.cell == last.cell
        if following and (is_refresh or is_loop or was_loop):
            return ReadMatch(following)
        if last.run == self.id and (is_refresh or is_loop):
            return ReadMatch()
        return ReadMatch(fallback=last) if is_refresh else ReadMatch(last)

    def pass_read(self, entry: Entry) -> None:
        self._last_reads[entry.key, entry.position] = entry, self.cell.execution

    def match_write(self, asked: Entry, *, is_allowed: bool) -> Entry | None:
        """The recorded write that `asked` repeats, if it repeats one."""
        writes = [
            entry
            for entry in self._entries
            if entry.is_write and entry.name == asked.name and not entry.by_click
            # Once the connection is put right, what it could not do before is done.
            if entry.outcome != "not-allowed"
            or (not is_allowed and entry.writable == asked.writable)
        ]
        same = _current([entry for entry in writes if entry.key == asked.key])
        if unused := [entry for entry in same if entry.number not in self._writes_passed]:
            return next((entry for entry in unused if entry.number > self.place.write), unused[0])
        if source := self.cell.source:
            # The same code may give other arguments each time, such as a time or a random id.
            for entry in writes:
                is_unused = entry.number not in self._writes_passed and entry.outcome != "refused"
                if is_unused and (entry.cell.source, entry.arguments) == (source, asked.arguments):
                    return entry
        # With no cell ids, a repeat may be a cell that is run twice, so it must send nothing new.
        if same and not self.cell.id and same[-1].run != self.id and not _can_continue(same[-1]):
            return same[-1]
        return None

    def claim_write(self, entry: Entry) -> None:
        """So that no other thread of this run takes a write under way for a recorded one."""
        self._writes_passed[entry.number] = self.cell.id

    def pass_write(self, entry: Entry, *, is_new: bool) -> None:
        if is_new and entry.outcome == "refused" and self.cell.id:
            # Nothing has changed, so running the cell again tries again, from fresh reads.
            self._cell_starts.pop(self.cell.id, None)
            self._writes_passed[entry.number] = ""
        else:
            self._writes_passed[entry.number] = self.cell.id
        if entry.outcome == "not-allowed":
            return
        self._move(self.place._replace(write=entry.number), later_cells_too=is_new)

    def open_explorer(self, key: str) -> tuple[Explorer, bool]:
        """Also whether an earlier run has recorded it. Its clicks count as made here."""
        clicks = self._nearest([entry for entry in self._entries if entry.explorer == key])
        explorer = key, clicks[0].position if clicks else self.position
        self._move(self.place.joined(Place(0, frozenset([explorer]))), later_cells_too=not clicks)
        return explorer, bool(clicks) and all(entry.run != self.id for entry in clicks)

    def match_click(self, key: str, explorer: Explorer) -> Entry | None:
        """What this explorer first read, or else the nearest reading that the file has."""
        same_call = [entry for entry in self._entries if entry.key == key]
        own = [entry for entry in same_call if (entry.explorer, entry.position) == explorer]
        later = [entry for entry in same_call if entry.position >= explorer[1]]
        return next(iter(own or later or same_call[-1:]), None)

    @property
    def _entries(self) -> Iterable[Entry]:
        return self._file.entries.values()

    def _clicks(self) -> list[Entry]:
        """The writes made in the explorers that the run has passed."""
        opened = self.place.explorers
        entries = self._entries if opened else ()
        return [e for e in entries if e.is_write and (e.explorer, e.position) in opened]

    def _nearest(self, entries: Sequence[Entry]) -> list[Entry]:
        """Those at this position, or else at the next later one. None is from before a write."""
        if not entries:
            return []
        here, opened = self.position, len(self.place.explorers)
        sent = max((entry.number for entry in self._clicks() if entry.run == self.id), default=0)
        # A cell below an explorer may have been run before that explorer's clicks.
        fitting = [
            entry.position
            for entry in entries
            if entry.position.write == here.write and sent <= entry.position.click <= here.click
            if entry.position == here or entry.explorers >= opened
        ]
        later = [entry.position for entry in entries if entry.position > here]
        chosen = max(fitting) if fitting else min(later, default=None)
        return [entry for entry in entries if entry.position == chosen]

    def _move(self, place: Place, *, later_cells_too: bool) -> None:
        self.place, self._furthest = place, self._furthest.joined(place)
        if later_cells_too:
            self._cell_starts |= _joined_after(self._cell_starts, self.cell.id, place)


def _joined_after(starts: Mapping[str, Place], cell: str, place: Place) -> dict[str, Place]:
    """An edited cell's new write comes before the cells that were first run after that cell."""
    cells = list(starts)
    later = cells[cells.index(cell) + 1 :] if cell in starts else []
    return {each: starts[each].joined(place) for each in later}


def _current(series: Sequence[Entry]) -> list[Entry]:
    """Without the refreshes and refusals that a later run of the same cell has replaced."""
    latest = {(entry.run, entry.cell.id): entry.cell.execution for entry in series}
    return [
        entry
        for entry in series
        if not (entry.cell.id and (entry.kind == "refresh" or entry.outcome == "refused"))
        or latest[entry.run, entry.cell.id] == entry.cell.execution
    ]


def _can_continue(entry: Entry) -> bool:
    """A repair sends only what is unchanged since its plan, so a second run does the rest."""
    return entry.name == "repair.run" and entry.outcome in ("partial", "unknown")
