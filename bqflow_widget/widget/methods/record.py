"""The record of writes and refusals, with a way to keep it."""

from bqflow_widget.actions.record import ActionEntry, ActionRecord
from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.wording import count, one_line
from bqflow_widget.widget import markup, parts
from bqflow_widget.widget.methods import python_line
from bqflow_widget.widget.methods.fields import text_box
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.unsaved import Html

_ROWS_SHOWN = 50
_TONES = {"done": "green", "refused": "grey", "partial": "amber", "unknown": "amber"}


class RecordPanel(parts.Form):
    def __init__(self, session: Session, record: ActionRecord) -> None:
        super().__init__(session)
        self._record = record
        self._drawn = -1
        self._table, self._said = Html(), Html()
        self._path = text_box("File", "bqflow-actions.json")
        self._saving = parts.row(self._path, self.button("Save record", self._save), self._said)
        self.children = [self._table, self._saving]
        self.draw()

    def draw(self) -> None:
        if self._drawn == len(self._record):
            return
        self._drawn = len(self._record)
        parts.set_visible(self._saving, bool(self._record))
        if not self._record:
            self._table.value = markup.muted(
                "No writes yet. Each will be listed here, even if it is refused."
            )
            return
        rows = map(_row, reversed(self._record[-_ROWS_SHOWN:]))
        table = markup.table(["Time (UTC)", "Outcome", "Action", "Target", "What happened"], rows)
        if self._drawn > _ROWS_SHOWN:
            table += markup.muted(f"Showing the newest {_ROWS_SHOWN} of {self._drawn:,} actions.")
        self._table.value = table + python_line.shown("broker.record")

    def _save(self) -> None:
        try:
            path = self._record.save(self._path.value.strip(), overwrite=False)
        except InvalidInput as error:
            self._said.value = markup.error(error)
        else:
            self._said.value = markup.muted(
                f"Saved {count(len(self._record), 'action')} to {path.resolve()}."
            )


def _row(entry: ActionEntry) -> list[object]:
    return [
        entry.at.strftime("%H:%M:%S"),
        markup.tag("span", entry.outcome, classes=f"bqf-badge bqf-{_TONES[entry.outcome]}"),
        markup.tag("code", entry.call),
        one_line(entry.target, 60),
        one_line(entry.message, 600),
    ]
