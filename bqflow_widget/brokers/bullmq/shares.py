"""Divides a limit on jobs among places, each of which is a queue and one of its states."""

from collections.abc import Mapping

from bqflow_widget.flow.job import BLOCKED
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.flow.wording import count

Sizes = Mapping[tuple[str, str], int]


def shares_of(sizes: Sizes, limit: int) -> dict[tuple[str, str], int]:
    """Blocked jobs may take it all. The rest is split evenly, so no backlog hides the others."""
    shares = {}
    blocked = [at for at in sizes if at[1] == BLOCKED]
    for group in (blocked, [at for at in sizes if at[1] != BLOCKED]):
        for done, at in enumerate(sorted(group, key=sizes.__getitem__)):
            shares[at] = min(sizes[at], limit // (len(group) - done))
            limit -= shares[at]
    return shares


def unseen_notes(sizes: Sizes, shares: Sizes, limit: int) -> list[Finding]:
    if not (unseen := sum(sizes.values()) - sum(shares.values())):
        return []
    blocked = sum(size - shares[at] for at, size in sizes.items() if at[1] == BLOCKED)
    among = f"{blocked:,}" if blocked else "none"
    message = (
        f"The limit of {limit:,} left {count(unseen, 'job')} unseen, {among} of them blocked. "
        "Raise limit= to look at more."
    )
    return [Finding(code="cap", severity="warning", message=message)]
