"""What a report holds, said for whoever is about to hand it on."""

from collections.abc import Iterable

from bqflow_widget.actions.record import ActionEntry
from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.snapshot import Snapshot
from bqflow_widget.flow.wording import listed


def action_entries(actions: Iterable[ActionEntry]) -> list[ActionEntry]:
    entries = list(actions) if isinstance(actions, Iterable) else [actions]
    if not all(isinstance(entry, ActionEntry) for entry in entries):
        raise InvalidInput("actions= takes an action record, as in actions=broker.record.")
    return entries


def contents(snapshot: Snapshot, *, logs: bool, actions: bool) -> str:
    """It names what may be shown, since only a reader can tell whether a text quotes job data."""
    words = (
        "This report leaves out job data and results. It includes job ids, names, queues, "
        "workers, some options and the broker's address."
    )
    texts = [
        *["error texts", "stack traces"] * (not snapshot.errors_redacted),
        *["logs"] * (logs and any(snapshot.logs.values())),
        *["the action record's messages"] * actions,
    ]
    if snapshot.errors_redacted:
        words += " The jobs' error texts and stack traces were removed."
    if texts:
        words += f" It also includes {listed(texts, len(texts))}, which may quote job data."
    return words
