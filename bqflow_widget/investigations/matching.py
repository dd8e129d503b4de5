"""Which entry answers a call, given how far this run of the notebook has come."""

import math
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
        self._reads_passed: dict[int, Position] = {}
        """By entry, where the run was when it was last given."""
        self._first_reads: dict[tuple[str, str, Position], Entry] = {}
        """By cell id, key and position, the entry that a cell was given first."""
        self._last_reads: dict[tuple[str, Position], Entry] = {}
        """By key and position, the entry that was last given in this execution of a cell."""

    def enter(self, cell: Cell) -> None:
        """A cell that is run again starts where it first started, and so tells the same story."""
        if cell.execution != self.cell.execution:
            self.place, self._last_reads = self._furthest, {}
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
        from_cells = [entry for entry in same_call if not entry.by_click]
        own = [entry for entry in from_cells if self._is_own(entry)]
        series = self._nearest(self._reachable(own) or from_cells)
        if not series:
            # A write that has since been put above this cell must not cost it its reading.
            clicked = self._nearest([entry for entry in same_call if entry.by_click])
            earlier = [entry for entry in own if entry.run != self.id]
            return ReadMatch(fallback=next(iter(clicked or earlier[-1:]), None))
        series = [entry for entry in from_cells if entry.position == series[0].position]
        return self._match_refresh(series) if is_refresh else self._match_plain_read(series)

    def _match_refresh(self, series: Sequence[Entry]) -> ReadMatch:
        """Each answer is given once, and only to the cell that asked for it."""
        ours = _without_replaced_refreshes(self._of_this_cell(series))
        here, passed = self.position, self._reads_passed
        if unused := [e for e in ours if e.run != self.id and passed.get(e.number) != here]:
            return ReadMatch(unused[0])
        last = (ours or series)[-1]
        return ReadMatch(fallback=None if last.run == self.id else last)

    def _match_plain_read(self, series: Sequence[Entry]) -> ReadMatch:
        key, position = series[0].key, series[0].position
        passed = [entry for entry in series if entry.number in self._reads_passed]
        if not self.cell.execution:
            # A script takes in turn what a loop in a cell has read, and else repeats itself.
            return ReadMatch(series[min(len(passed), len(series) - 1)])
        if not (last := self._last_reads.get((key, position))):
            first = self._first_reads.get((self.cell.id, key, position))
            return ReadMatch(first or (passed[-1] if passed else series[0]))
        # Within one execution, a repeated read is a loop, and not a cell that is run twice.
        later = [entry for entry in self._of_this_cell(series) if entry.number > last.number]
        if last.run == self.id or later:
            return ReadMatch(next(iter(later), None))
        # A script's entry stands for all of its repeats.
        return ReadMatch(fallback=last) if last.cell.execution else ReadMatch(last)

    def pass_read(self, entry: Entry) -> None:
        self._reads_passed[entry.number] = self.position
        self._last_reads[entry.key, entry.position] = entry
        if self.cell.id:
            self._first_reads.setdefault((self.cell.id, entry.key, entry.position), entry)

    def match_write(self, asked: Entry, *, is_allowed: bool) -> Entry | None:
        """The recorded write that `asked` repeats, if it repeats one."""
        writes = [e for e in self._entries if e.name == asked.name and not e.by_click]
        made_by = {entry.key: entry.run for entry in writes if entry.outcome != "not-allowed"}
        writes = [
            entry
            for entry in writes
            # Once the connection is put right, what it could not do before is done.
            if entry.outcome != "not-allowed"
            or (
                not is_allowed
                and entry.writable == asked.writable
                and made_by.get(entry.key, entry.run) == entry.run
            )
        ]
        same = _without_repeated_refusals([entry for entry in writes if entry.key == asked.key])
        # A cell keeps its own write, even if a copy of it above has played that back.
        used = {n for n, by in self._writes_passed.items() if by in (self.cell.id, "")}
        own = [entry for entry in same if self._is_own(entry) and entry.number not in used]
        if unused := own or [entry for entry in same if entry.number not in self._writes_passed]:
            return next((entry for entry in unused if entry.number > self.place.write), unused[0])
        for entry in _without_repeated_refusals(writes):
            if entry.number not in self._writes_passed and self._is_same_code(entry, asked):
                return entry
        # With no cell ids, a repeat may be a cell that is run twice, so it must send nothing new.
        if same and not self.cell.id and same[-1].run != self.id:
            return None if is_allowed and _can_continue(same[-1]) else same[-1]
        return None

    def has_passed(self, write: Entry) -> bool:
        return write.number in self._writes_passed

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

    def _is_own(self, entry: Entry) -> bool:
        return bool(self.cell.id) and entry.cell.id == self.cell.id

    def _is_same_code(self, write: Entry, asked: Entry) -> bool:
        """The same code may give other arguments each time, such as a time or a random id."""
        if not self.cell.source or write.cell.source != self.cell.source:
            return False
        # A repair's jobs come from readings, which are new if cells are run out of order.
        if write.name == "repair.run" and write.run != self.id:
            return True
        return write.arguments == asked.arguments and write.outcome != "refused"

    def _of_this_cell(self, series: Sequence[Entry]) -> list[Entry]:
        """By id, or else by code: nbclient sends no ids, and some editors keep none for long."""
        source = self.cell.source
        return (
            [entry for entry in series if self._is_own(entry)]
            or [entry for entry in series if entry.cell.source == source]
            or [entry for entry in series if not (source and entry.cell.source)]
        )

    def _reachable(self, own: Sequence[Entry]) -> list[Entry]:
        """This cell's readings from here on, up to its next write. Cells above may be left out."""
        here = self.position
        writes = (e.number for e in self._entries if e.is_write and self._is_own(e))
        end = min((number for number in writes if number > here.write), default=math.inf)
        return [e for e in own if e.position == here or here.write < e.position.write < end]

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


def _without_replaced_refreshes(series: Sequence[Entry]) -> list[Entry]:
    """A cell that was run again shows what it read last."""
    latest = {(entry.run, entry.cell.id): entry.cell for entry in series}
    return [e for e in series if not e.cell.id or latest[e.run, e.cell.id] == e.cell]


def _without_repeated_refusals(series: Sequence[Entry]) -> list[Entry]:
    """Of a cell's attempts at a write, the one that was sent counts, or else the first."""
    counted: dict[tuple[str, str], Cell] = {}
    for entry in sorted(series, key=lambda entry: entry.outcome == "refused"):
        counted.setdefault((entry.run, entry.cell.id), entry.cell)
    return [
        entry
        for entry in series
        if entry.outcome != "refused"
        or not entry.cell.id
        or counted[entry.run, entry.cell.id] == entry.cell
    ]


def _can_continue(entry: Entry) -> bool:
    """A repair sends only what is unchanged since its plan, so a second run does the rest."""
    return entry.name == "repair.run" and entry.outcome in ("partial", "unknown")
