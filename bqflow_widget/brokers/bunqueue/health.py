"""Whether the broker's storage is failing."""

from typing import Any

from bqflow_widget.brokers.bunqueue.request import Request
from bqflow_widget.flow.snapshot import ServerFacts
from bqflow_widget.flow.wording import one_line


def storage_facts(status: Any) -> ServerFacts:
    """The broker names its latest error, which need not have stopped every worker."""
    if not (status["diskFull"] or status.get("error")):
        return ServerFacts()
    said = one_line(str(status.get("error") or "")).rstrip(".")
    return ServerFacts(
        fault="disk-full" if status["diskFull"] else "storage-failed",
        evidence=f"The broker's storage status says: {said}." if said else "",
    )


STORAGE = Request("/storage", lambda reply: storage_facts(reply["data"]), "StorageStatus")
