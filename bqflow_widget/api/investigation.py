"""The public face of an investigation."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, overload

from bqflow_widget.api.broker import Broker
from bqflow_widget.api.door import door_of
from bqflow_widget.api.incident import incident_of
from bqflow_widget.api.offline import offline_broker
from bqflow_widget.api.pasted import clean_text
from bqflow_widget.api.recorder import Recorder, Recording
from bqflow_widget.api.redacted_copy import write_redacted
from bqflow_widget.errors import InvalidInput, InvestigationError
from bqflow_widget.export.disk import PathLike, as_path, is_same_file, shown, text_or_file
from bqflow_widget.export.incident import Incident, incident_html, incident_markdown
from bqflow_widget.flow.wording import clock, count
from bqflow_widget.investigations.entries import Entry
from bqflow_widget.investigations.file import LOCK
from bqflow_widget.view.html import cell_output, html_table

_ROWS_SHOWN = 50


class Investigation:
    """What was asked of one broker, and what came back. Get one from `bq.investigation`."""

    def __init__(self, path: Path) -> None:
        self._recording = Recording(path)
        self._address = ""
        """That of its connections, which the file has only from its first entry."""

    @property
    def path(self) -> Path:
        return self._recording.file.path

    @property
    def entries(self) -> tuple[Entry, ...]:
        """What was read and written, in order."""
        with LOCK:
            self._recording.file.load()
            return tuple(self._recording.file.entries.values())

    def connect(self) -> Broker:
        """A connection that answers from the file alone, whatever `BQFLOW_URL` says."""
        return connect_offline(self, writable=False)

    @contextmanager
    def fresh(self) -> Iterator[None]:
        """The calls in this block go to the broker, even if the file has them from elsewhere.

        They are kept beside the earlier entries, and a later run plays them back too.
        """
        token = self._recording.is_fresh.set(True)
        try:
            yield
        finally:
            self._recording.is_fresh.reset(token)

    @overload
    def to_html(self, path: None = None) -> str: ...
    @overload
    def to_html(self, path: PathLike) -> Path: ...
    def to_html(self, path: PathLike | None = None) -> str | Path:
        """The incident as a timeline, in one page: as text, or written to `path`."""
        self._refuse_own_file(path)
        return text_or_file(incident_html(self._incident()), path)

    @overload
    def to_markdown(self, path: None = None) -> str: ...
    @overload
    def to_markdown(self, path: PathLike) -> Path: ...
    def to_markdown(self, path: PathLike | None = None) -> str | Path:
        """The same timeline without pictures, for a ticket: as text, or written to `path`."""
        self._refuse_own_file(path)
        return text_or_file(incident_markdown(self._incident()), path)

    def redact(
        self, path: PathLike, keep: str | Iterable[str] = (), *, keep_errors: bool = True
    ) -> Path:
        """Writes a copy without job data, results and logs, which plays back the same notebook.

        `keep` names fields of data and results to leave in, such as "customer.country".
        """
        self._refuse_own_file(path)
        return write_redacted(self._recording, self.entries, as_path(path), keep, keep_errors)

    def _incident(self) -> Incident:
        return incident_of(self._recording, self.entries)

    def _refuse_own_file(self, path: PathLike | None) -> None:
        if path is not None and is_same_file(as_path(path), self.path):
            raise InvalidInput(f"{shown(self.path)} is the investigation. Name another file.")

    def __repr__(self) -> str:
        entries = self.entries
        writes = sum(entry.is_write for entry in entries)
        tally = f"{count(len(entries) - writes, 'read')}, {count(writes, 'write')}"
        return f"<Investigation {shown(Path(self.path.name))}: {tally}>"

    def _repr_html_(self) -> str:
        entries, source = self.entries, self._recording.file.source
        if not source or not entries:
            name = shown(Path(self.path.name))
            return cell_output([f"Investigation {name}: empty. The first call makes the file."])
        rows = [
            (str(entry.number), clock(entry.at), entry.call, _remark(entry))
            for entry in entries[-_ROWS_SHOWN:]
        ]
        about = f"{repr(self)[1:-1]}, on {source.kind} at {source.address}."
        more = f" The last {_ROWS_SHOWN} are shown." if len(entries) > _ROWS_SHOWN else ""
        return cell_output([about + more], html_table(["Entry", "Time", "Call", ""], rows))


def _remark(entry: Entry) -> str:
    """Nothing for a cell's read that was answered, so that the writes stand out."""
    remarks = ["in the explorer"] if entry.by_click else []
    if entry.is_write:
        remarks.insert(0, f"write: {entry.outcome.replace('-', ' ')}")
    elif entry.outcome == "raised":
        remarks.insert(0, "raised an error")
    return ", ".join(remarks)


def investigation(path: PathLike) -> Investigation:
    """Opens an investigation, or names a new one, whose file is made at its first entry.

    Pass it to `bq.connect`. Each call of this function starts from the file's first entry again.
    """
    given = clean_text(path, "The investigation's path") if isinstance(path, str) else path
    return Investigation(as_path(given).absolute())


def connect_offline(case: Investigation, *, writable: bool) -> Broker:
    broker = offline_broker(case._recording.file.source, writable=writable)
    door_of(broker).recorder = Recorder(case._recording, broker._operator, None)
    broker._investigation = case
    return broker


def attach(broker: Broker, case: Investigation) -> None:
    door, address = door_of(broker), broker.address
    case._recording.file.require_broker(address)
    if case._address not in ("", address):
        raise InvestigationError(
            f"This investigation is of {case._address}. Name another file for {address}."
        )
    door.recorder = Recorder(case._recording, broker._operator, door.source)
    broker._investigation, case._address = case, address


def answer_of(case: Investigation, entry: Entry) -> Any:
    """The facts that the call's work returned, or its error. For the rest of this package."""
    return case._recording.answer(entry)
