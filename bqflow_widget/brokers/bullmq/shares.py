"""Divides a limit on jobs among places, each a queue and one of its states, and into rounds."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.job import BLOCKED
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.flow.wording import count

Sizes = Mapping[tuple[str, str], int]

PAGE_OF_JOBS = 10_000
_IDS_IN_A_ROUND = 100_000


class Span(NamedTuple):
    """Consecutive jobs of one place."""

    queue: str
    state: str
    start: int
    length: int


def shares_of(sizes: Sizes, limit: int) -> dict[tuple[str, str], int]:
    """Blocked jobs may take it all. The rest is split evenly, so no backlog hides the others."""
    shares = {}
    blocked = [at for at in sizes if at[1] == BLOCKED]
    for group in (blocked, [at for at in sizes if at[1] != BLOCKED]):
        for done, at in enumerate(sorted(group, key=sizes.__getitem__)):
            shares[at] = min(sizes[at], limit // (len(group) - done))
            limit -= shares[at]
    return shares


def in_rounds(spans: Iterable[Span]) -> Iterator[list[Span]]:
    """The spans to list together. No span is taken before the round that it belongs to."""
    taken, ids = [], 0
    for span in spans:
        taken.append(span)
        ids += span.length
        if ids >= _IDS_IN_A_ROUND:
            yield taken
            taken, ids = [], 0
    if taken:
        yield taken


def unseen_notes(sizes: Sizes, shares: Sizes, limit: int) -> list[Finding]:
    if not (unseen := sum(sizes.values()) - sum(shares.values())):
        return []
    blocked = sum(size - shares[at] for at, size in sizes.items() if at[1] == BLOCKED)
    among = f"{blocked:,}" if blocked else "none"
    message = (
        f"{count(unseen, 'job')} could not be checked within the limit of {limit:,} ({among} of "
        "them blocked). " + advise("Raise {limit} to look at more.")
    )
    return [ReadGap.CAP.note(message)]
