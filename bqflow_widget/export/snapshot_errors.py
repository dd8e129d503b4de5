"""Why a snapshot cannot be opened or saved."""

from bqflow_widget.flow.wording import one_line


class BadSnapshot(Exception):
    """Its message is a clause, to follow the file's name."""


class NewerSnapshot(BadSnapshot):
    """It is sound, but of a later format."""


def damaged(fault: str) -> BadSnapshot:
    return BadSnapshot(
        f"it is damaged ({one_line(fault, 300)}). Use another copy, or save the flow again"
    )
