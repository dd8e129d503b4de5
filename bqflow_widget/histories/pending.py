"""A message in the outbox, with how its delivery has gone so far."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec

from bqflow_widget.histories.entries import hashed
from bqflow_widget.histories.messages import Message, MessageKind


class Pending(msgspec.Struct, frozen=True):
    """A row of the outbox. Its id is negative until it is stored."""

    id: int
    alarm: str
    kind: MessageKind
    title: str
    body: str
    opens: str
    resolves: bool
    posted_at: datetime
    due_at: datetime
    leased_until: datetime | None = None
    attempts: int = 0
    failure: str = ""
    reached: tuple[int, ...] = ()

    @property
    def message(self) -> Message:
        lines = tuple(filter(None, self.body.split("\n")))
        return Message(self.alarm, self.kind, self.title, lines, self.opens, self.resolves)

    def is_leased(self, now: datetime) -> bool:
        return self.leased_until is not None and self.leased_until > now


def pending_of(row: Mapping[str, Any]) -> Pending:
    # A column's name is a subclass of str, which msgspec refuses as a key.
    known = {str(name): value for name, value in row.items() if value is not None}
    return msgspec.convert(known if "alarm" in known else _from_version_1(known), Pending)


def _from_version_1(row: dict[str, Any]) -> dict[str, Any]:
    """Its kind was Apprise's, and the last line of an alarm opened it."""
    cleared = row["kind"] == "success"
    body, _, opens = (row["body"], "", "") if cleared else row["body"].rpartition("\n")
    return row | {
        "alarm": f"{hashed(row['title'].removeprefix('Cleared: ')):016x}",
        "kind": "cleared" if cleared else "raised",
        "body": body,
        "opens": opens,
        "resolves": cleared,
        "posted_at": row["due_at"],
    }
