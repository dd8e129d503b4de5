"""What a search of a broker did not see or could not judge."""

from collections.abc import Iterable
from dataclasses import dataclass

from bqflow_widget.flow.gaps import is_whole
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.flow.summary import FlowSummary
from bqflow_widget.flow.wording import count, listed, one_line


@dataclass(frozen=True)
class Coverage:
    """Goes with every list that a search made, and with all that is made from that list.

    That something is absent from the list proves nothing unless this is `complete`.
    """

    search_notes: tuple[Finding, ...] = ()
    """What the search itself reported, such as a bound that it hit."""
    unjudged: tuple[FlowSummary, ...] = ()
    """Flows that were left out for their status, which is `unknown` and so may be any."""

    @property
    def complete(self) -> bool:
        return not self.unjudged and is_whole(self.search_notes)

    @property
    def notes(self) -> tuple[Finding, ...]:
        """All that there is to tell the user."""
        if not self.unjudged:
            return self.search_notes
        roots = tuple(flow.root for flow in self.unjudged)
        message = (
            f"{count(len(roots), 'flow')} with an unknown status may belong in this list: "
            f'{listed([one_line(root, 60) for root in roots])}. Filter by the status "unknown" '
            f"to see {'it' if len(roots) == 1 else 'them'}."
        )
        note = Finding(code="unjudged", severity="warning", message=message, keys=roots)
        return (*self.search_notes, note)

    def with_unjudged(self, flows: Iterable[FlowSummary]) -> "Coverage":
        return Coverage(self.search_notes, tuple(flows))

    def __or__(self, other: "Coverage") -> "Coverage":
        """For a result that rests on both searches."""
        return Coverage(
            tuple(dict.fromkeys((*self.search_notes, *other.search_notes))),
            tuple({flow.root: flow for flow in (*self.unjudged, *other.unjudged)}.values()),
        )

    def __repr__(self) -> str:
        heading = "Complete." if self.complete else "Incomplete."
        return " ".join([heading, *[note.message for note in self.notes]])


class Covered:
    """A base for the lists that a search gives."""

    _coverage: Coverage

    @property
    def coverage(self) -> Coverage:
        """What was not seen or could not be judged."""
        return self._coverage

    @property
    def notes(self) -> tuple[Finding, ...]:
        """What the list may lack, in words."""
        return self._coverage.notes

    @property
    def complete(self) -> bool:
        """False if something that belongs in this list may be missing from it."""
        return self._coverage.complete
