"""What `Broker.doctor` gives."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, get_args, overload

from bqflow_widget.api.door import Door
from bqflow_widget.errors import BqflowError, Cancelled, HistoryError
from bqflow_widget.export.text_table import text_table
from bqflow_widget.flow.wording import count, printable, span
from bqflow_widget.protocols.calls import Call
from bqflow_widget.protocols.checks import Check, CheckStatus, checked
from bqflow_widget.protocols.reading import Backend
from bqflow_widget.protocols.task import Task
from bqflow_widget.view.html import cell_output, html_table

if TYPE_CHECKING:
    from bqflow_widget.histories.queries import Queries

_NOUNS: dict[CheckStatus, str] = {
    "error": "error",
    "warning": "warning",
    "limited": "limitation",
    "unknown": "inconclusive check",
}


class Checkup(Sequence[Check]):
    """The checks of one connection, worst first."""

    def __init__(self, title: str, checks: Iterable[Check]) -> None:
        self._title = title
        self._checks = sorted(checks, key=lambda check: get_args(CheckStatus).index(check.status))

    @property
    def status(self) -> CheckStatus:
        """That of the worst check."""
        return self._checks[0].status

    @property
    def ok(self) -> bool:
        """Whether there is no error and no warning."""
        return self.status not in ("error", "warning")

    @property
    def summary(self) -> str:
        statuses = [check.status for check in self]
        found = [count(statuses.count(s), noun) for s, noun in _NOUNS.items() if s in statuses]
        return printable(f"{self._title}: {', '.join(found) or 'all is well'}.")

    def __len__(self) -> int:
        return len(self._checks)

    @overload
    def __getitem__(self, index: int) -> Check: ...
    @overload
    def __getitem__(self, index: slice) -> list[Check]: ...
    def __getitem__(self, index: int | slice) -> Check | list[Check]:
        return self._checks[index]

    def __repr__(self) -> str:
        rows = [(status, name, f"{said} {cure}") for status, name, said, cure in self._rows()]
        return f"{self.summary}\n{text_table(rows)}"

    def _repr_html_(self) -> str:
        head = ["Status", "Check", "What was found", "What to change"]
        return cell_output([self.summary], html_table(head, self._rows()))

    def _rows(self) -> list[list[str]]:
        return [[c.status, c.name, printable(c.message), printable(c.advice)] for c in self]


def examine(door: Door, task: Task) -> Checkup:
    def read() -> list[Check]:
        history = [_history_check(door.history)] if door.history else []
        return [*_checks(door.backend, task), *history]

    source = door.source
    checks = door.call(Call("doctor", {}), read)
    return Checkup(f"{source.kind} at {source.address or 'no URL'}", checks)


def _history_check(history: "Queries") -> Check:
    location = history.database.location
    try:
        keep = history.database.retention_if_started()
    except HistoryError as error:
        advice = "Until you fix that, verdicts do not use the history."
        return checked("history", "warning", str(error), advice)
    if keep is None:
        advice = "Check the spelling, or start it with `bqflow monitor`."
        return checked("history", "warning", f"{location} holds no history yet.", advice)
    return checked("history", "ok", f"The history {location} keeps flows for {span(keep)}.")


def _checks(backend: Backend, task: Task) -> Iterator[Check]:
    """An error ends the checks, and is the last of them."""
    try:
        yield from backend.checks(task)
    except Cancelled:
        raise
    except BqflowError as error:
        yield checked("connection", "error", error.message)
