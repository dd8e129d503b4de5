"""Writes a copy of an investigation to hand on."""

import ast
import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path

from bqflow_widget.api.recorder import Recording
from bqflow_widget.api.redacted_answers import AnswerRedactor
from bqflow_widget.api.stored_types import CODEC
from bqflow_widget.errors import InvalidInput, InvestigationError
from bqflow_widget.export.disk import os_reason, shown
from bqflow_widget.investigations.entries import Entry
from bqflow_widget.investigations.file import InvestigationFile
from bqflow_widget.investigations.keys import target_key

# Of any other read, only the keywords below are shown.
_READS_BY_ID = {"flow", "why", "refresh", "wait", "wait_until_done", "get_flow", "details", "job"}
_READS_BY_ID |= {"watch", "flows", "jobs", "repair", "replay", "remove_flow", "problem"}
_READS_BY_ID |= {"scheduler"}
_READS_BY_ID |= {"scheduler"}
_KEYWORDS = {"queue", "name", "states", "error_group", "limit", "scan_limit", "offset", "fresh"}
_WRITES_WITH_NO_DATA = {"repair.run", "remove_flow", "job.retry", "job.promote", "job.remove"}


def write_redacted(
    recording: Recording,
    entries: Sequence[Entry],
    path: Path,
    keep: str | Iterable[str],
    keep_errors: bool,
) -> Path:
    """A new file is built from redacted answers, so no byte of the original is carried over."""
    redactor, source = AnswerRedactor(keep, keep_errors), recording.file.source
    if source is None:
        raise InvalidInput(f"{shown(recording.file.path)} has no entries yet.")
    if not all(entry.redacted for entry in InvestigationFile(path.absolute()).entries.values()):
        raise InvestigationError(f"{shown(path)} is another investigation. Name another file.")
    target = path.resolve()
    copy = InvestigationFile(target.with_name(f".bqflow-{secrets.token_hex(6)}.tmp"))
    try:
        with copy.writing(source):
            for entry in entries:
                answer = redactor.answer(entry.name, recording.answer(entry))
                copy.store(_head(entry, redactor), CODEC.encode(answer))
        copy.path.replace(target)
    except OSError as error:
        raise InvestigationError(f"Could not write {shown(path)}: {os_reason(error)}.") from None
    finally:
        if copy.path.exists():
            copy.path.unlink()
    return path


def _head(entry: Entry, redactor: AnswerRedactor) -> Entry:
    update = {"actions": tuple(map(redactor.action, entry.actions)), "redacted": True}
    if entry.name == "job.preview" or (entry.is_write and entry.name not in _WRITES_WITH_NO_DATA):
        # The notebook makes such data from what it read, which the copy no longer has.
        update["key"] = target_key(entry.name, entry.arguments)
    elif not entry.is_write and entry.name.partition(".")[0] not in _READS_BY_ID:
        update["arguments"] = _shown_keywords(entry.arguments, redactor.keep_errors)
    return entry.model_copy(update=update)


def _shown_keywords(arguments: str, keep_errors: bool) -> str:
    try:
        call = ast.parse(f"call({arguments})", mode="eval").body
    except (SyntaxError, ValueError):  # A long value was cut.
        return "…"
    if not isinstance(call, ast.Call):
        return "…"
    kept = _KEYWORDS | {"error"} if keep_errors else _KEYWORDS
    keywords = [
        ast.unparse(each) if each.arg in kept else f"{each.arg}=…" for each in call.keywords
    ]
    return ", ".join(["…"] * len(call.args) + keywords)
