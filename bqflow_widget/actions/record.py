"""The record of every write and every refusal."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, overload

from pydantic import AfterValidator, AwareDatetime, TypeAdapter, ValidationError

from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.job import Value
from bqflow_widget.flow.masking import mask_credentials
from bqflow_widget.flow.wording import clock, one_line, printable
from bqflow_widget.view.html import cell_output, html_table

WriteOutcome = Literal["done", "refused", "partial", "unknown"]

_Masked = Annotated[str, AfterValidator(mask_credentials)]
_ROWS_SHOWN = 200
_EMPTY = "No write has been made or refused on this connection."


class ActionEntry(Value):
    """One write that was asked for. It holds no job's data or error, and no credentials."""

    at: AwareDatetime
    broker: str
    action: str
    """The name of the method."""
    target: str
    """A job's key, or the name of a queue or another thing."""
    arguments: _Masked = ""
    outcome: WriteOutcome
    """`partial`: only some of its commands took effect. `unknown`: a reply was lost."""
    message: _Masked
    state_before: str | None = None
    state_after: str | None = None

    @property
    def call(self) -> str:
        return f"{self.action}({self.arguments})"

    def __str__(self) -> str:
        what = f"{self.outcome:<7}  {self.call}  {one_line(self.target)}"
        return printable(f"{clock(self.at)}  {what}: {one_line(self.message, 1000)}")

    __repr__ = __str__


class ActionRecord(Sequence[ActionEntry]):
    """What a connection wrote or refused to write, oldest first. It grows as you work."""

    def __init__(self, entries: list[ActionEntry]) -> None:
        self._entries = entries

    def __len__(self) -> int:
        return len(self._entries)

    @overload
    def __getitem__(self, index: int) -> ActionEntry: ...
    @overload
    def __getitem__(self, index: slice) -> list[ActionEntry]: ...
    def __getitem__(self, index: int | slice) -> ActionEntry | list[ActionEntry]:
        return self._entries[index]

    def to_json(self) -> list[dict[str, str | None]]:
        """The entries as plain values, fit for `json.dumps` or a data frame."""
        return [entry.model_dump(mode="json") for entry in self]

    def save(self, path: str | os.PathLike[str], *, overwrite: bool | None = None) -> Path:
        """Writes the entries to a JSON file, and gives its path.

        Only an earlier record is replaced. With `overwrite=True` any file is; with False, only
        one that this record continues, so that no entry is lost.
        """
        try:
            file = Path(path).expanduser()
            if not overwrite and file.is_file() and file.stat().st_size:
                self._refuse_to_replace(file, any_record=overwrite is None)
            file.write_text(json.dumps(self.to_json(), indent=2) + "\n", encoding="utf-8")
        except (OSError, TypeError, ValueError) as error:
            raise InvalidInput(f"Cannot save the record to {path!r}: {error}.") from error
        return file

    def _refuse_to_replace(self, file: Path, *, any_record: bool) -> None:
        try:
            saved = TypeAdapter(list[ActionEntry]).validate_json(file.read_bytes())
        except ValidationError:
            raise FileExistsError("that file holds something else. Choose another name") from None
        if not any_record and saved != self[: len(saved)]:
            raise FileExistsError("that file holds another record. Choose another name")

    def __repr__(self) -> str:
        return "\n".join(map(str, self)) or _EMPTY

    def _repr_html_(self) -> str:
        if not self:
            return cell_output([_EMPTY])
        hidden = len(self) - _ROWS_SHOWN
        more = [f"{hidden:,} earlier entries are not shown."] if hidden > 0 else []
        head = ["Time", "Outcome", "Action", "Target", "What happened"]
        rows = [
            [clock(entry.at), entry.outcome, entry.call, entry.target, entry.message]
            for entry in self[-_ROWS_SHOWN:]
        ]
        return cell_output(more, html_table(head, rows))
