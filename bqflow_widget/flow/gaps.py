"""What a read did not see. Whether a flow or a list is whole is decided here alone."""

from collections.abc import Iterable
from enum import StrEnum

from bqflow_widget.flow.snapshot import Finding, Severity


class ReadGap(StrEnum):
    """Each value is the `Finding.code` by which users and saved files know the gap."""

    CAP = "cap"
    UNREADABLE = "unreadable"
    MALFORMED = "malformed"
    STALE_REPLICA = "stale-replica"
    NO_QUEUES = "no-queues"
    NO_PASS = "no-pass"
    OLD_PASS = "old-pass"
    MISSED = "missed"
    ROOT_GONE = "root-gone"
    FLOW_GONE = "flow-gone"
    LATER_STEPS = "search"

    def note(
        self, message: str, keys: Iterable[str] = (), severity: Severity = "warning"
    ) -> Finding:
        return Finding(code=self.value, severity=severity, message=message, keys=tuple(keys))


_BY_CODE = {gap.value: gap for gap in ReadGap}
_REMOVED_FROM_BROKER = {ReadGap.ROOT_GONE, ReadGap.FLOW_GONE, ReadGap.LATER_STEPS}


def gap_of(note: Finding) -> ReadGap | None:
    """A note that only informs, such as that an unused broker has no queues, is no gap."""
    return None if note.severity == "info" else _BY_CODE.get(note.code)


def gaps_in(notes: Iterable[Finding]) -> set[ReadGap]:
    return {gap for note in notes if (gap := gap_of(note))}


def is_whole(notes: Iterable[Finding]) -> bool:
    """Whether all that the broker holds was seen. Jobs that it has removed do not count."""
    return gaps_in(notes) <= _REMOVED_FROM_BROKER
