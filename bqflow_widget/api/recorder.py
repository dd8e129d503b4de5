"""Answers a connection's calls from its investigation, or asks the broker and keeps the answer."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar, cast

from bqflow_widget.actions.operator import Operator
from bqflow_widget.actions.record import ActionEntry
from bqflow_widget.api.outages import is_answer
from bqflow_widget.api.stored_types import CODEC
from bqflow_widget.errors import (
    AuthError,
    BqflowError,
    BrokerUnavailable,
    InvestigationError,
    NotRecorded,
    OutcomeUnknown,
)
from bqflow_widget.export.snapshot_errors import BadSnapshot
from bqflow_widget.flow.snapshot import Source
from bqflow_widget.flow.wording import clock, one_line
from bqflow_widget.investigations.entries import Entry, EntryOutcome
from bqflow_widget.investigations.file import LOCK, InvestigationFile
from bqflow_widget.investigations.keys import call_key, shown_arguments, target_key
from bqflow_widget.investigations.matching import ReadMatch, Run
from bqflow_widget.investigations.notebook import Notices, current_cell
from bqflow_widget.protocols.calls import Call, interrupted_result

T = TypeVar("T")

_NO_BROKER = "There is no broker to ask."
_MOST_NEAREST = 3


class Recording:
    """An investigation's file, and one run through it, which several connections may share."""

    def __init__(self, path: Path) -> None:
        self.file = InvestigationFile(path)
        self.run = Run(self.file)
        self.notices = Notices()
        self.is_fresh = ContextVar("is_fresh", default=False)

    def answer(self, entry: Entry) -> Any:
        """What the call's work returned, or the error that it raised."""
        if (body := self.file.body(entry)) is None:
            return OutcomeUnknown(
                f"{entry.call} was started at {clock(entry.at)}, and its outcome was never "
                "stored. It may have been sent, so it is not sent again. Read the flow in a new "
                "cell to see what is left to do."
            )
        try:
            return CODEC.decode(body)
        except (BadSnapshot, BqflowError, AttributeError, LookupError, TypeError, ValueError):
            raise self.file.damaged() from None


class Recorder:
    """For the calls of cells and scripts. `source` is None if there is no broker to ask."""

    def __init__(self, recording: Recording, operator: Operator, source: Source | None) -> None:
        self.recording, self.operator, self.source = recording, operator, source
        self._file, self._run = recording.file, recording.run

    def call(self, call: Call, work: Callable[[], T]) -> T:
        if self.recording.is_fresh.get():
            kind = "refresh" if call.kind == "read" else call.kind
            call = Call(call.name, {**call.arguments, "fresh": True}, kind)
        key = call_key(call)
        with LOCK:
            self._file.load()
            asked = self._asked(call, self._redacted_key(call) or key)
        return self._write(asked, work) if asked.is_write else self._read(asked, work)

    def _redacted_key(self, call: Call) -> str | None:
        """A redacted copy knows a call that was given job data only by its target."""
        keys = {entry.key for entry in self._file.entries.values() if entry.redacted}
        key = target_key(call.name, shown_arguments(call)) if keys else None
        return key if key in keys else None

    def _asked(self, call: Call, key: str) -> Entry:
        run = self._run
        run.enter(current_cell())
        return Entry(
            at=datetime.now(UTC),
            name=call.name,
            arguments=shown_arguments(call),
            kind=call.kind,
            outcome="unknown",
            key=key,
            position=run.position,
            explorers=len(run.place.explorers),
            run=run.id,
            cell=run.cell,
            writable=self.operator.guard.writable,
        )

    def _match_read(self, asked: Entry) -> ReadMatch:
        return self._run.match_read(asked.key, is_refresh=asked.kind == "refresh")

    def _match_write(self, asked: Entry) -> Entry | None:
        return self._run.match_write(asked, is_allowed=not self.operator.obstacle)

    def _passed(self, entry: Entry, *, is_new: bool) -> None:
        with LOCK:
            if entry.is_write:
                self._run.pass_write(entry, is_new=is_new)
            else:
                self._run.pass_read(entry)

    def _read(self, asked: Entry, work: Callable[[], T]) -> T:
        with LOCK:
            entry, fallback = self._match_read(asked)
        if entry:
            self._passed(entry, is_new=False)  # A fallback stays due to the call that made it.
            return cast(T, self._played_back(entry))
        if self.source is None and fallback and asked.name.startswith("watch"):
            return cast(T, None)  # With no broker, a watch ends where its recording does.
        try:
            result = self._from_broker(work)
        except (BrokerUnavailable, AuthError) as error:
            if fallback:
                return cast(T, self._played_back(fallback))
            raise self._not_recorded(asked, error) from None
        except BqflowError as error:
            if is_answer(error, self.operator.backend):
                self._keep_read(asked, "raised", error)
            raise
        if is_answer(result, self.operator.backend):
            self._keep_read(asked, "answered", result)
        return result

    def _from_broker(self, work: Callable[[], T]) -> T:
        if self.source is None:
            raise BrokerUnavailable(_NO_BROKER)
        return work()

    def _keep_read(self, asked: Entry, outcome: EntryOutcome, answer: object) -> None:
        entry = asked.model_copy(update={"outcome": outcome, "at": datetime.now(UTC)})
        if stored := self._keep(entry, answer):
            self._passed(stored, is_new=True)

    def _keep(self, entry: Entry, answer: object) -> Entry | None:
        """A file that cannot be written must not cost the user the broker's answer."""
        assert self.source is not None
        try:
            body = CODEC.encode(answer)
            with self._file.writing(self.source):
                return self._file.store(entry, body)
        except (BadSnapshot, InvestigationError, RecursionError, TypeError) as error:
            self._warn(f"The answer to {entry.call} was not kept. {error}")
            return None

    def _write(self, asked: Entry, work: Callable[[], T]) -> T:
        with LOCK:
            recorded = self._match_write(asked)
            if not recorded:
                if self.source is None:
                    raise self._not_recorded(asked, BrokerUnavailable(_NO_BROKER))
                # Stored before it is sent, so that neither a kill nor another kernel repeats it.
                try:
                    with self._file.writing(self.source):
                        recorded = self._match_write(asked)
                        started = recorded or self._file.store(asked, None)
                except InvestigationError as error:
                    raise InvestigationError(f"{error} So {asked.call} was not sent.") from None
                if not recorded:
                    self._run.claim_write(started)
        if recorded:
            return cast(T, self._played_back(recorded, asked))
        with self._collecting_actions() as actions:
            try:
                result = work()
            except BaseException as error:
                self._finish(started, actions, error)
                if isinstance(error, BrokerUnavailable) and not _sent(actions):
                    raise self._not_recorded(asked, error) from None
                raise
        self._finish(started, actions, result)
        return result

    @contextmanager
    def _collecting_actions(self) -> Iterator[list[ActionEntry]]:
        actions: list[ActionEntry] = []
        thread, listeners = threading.get_ident(), self.operator.guard.listeners

        def collect(action: ActionEntry) -> None:
            if threading.get_ident() == thread:
                actions.append(action)

        listeners.insert(0, collect)
        try:
            yield actions
        finally:
            listeners.remove(collect)

    def _finish(self, started: Entry, actions: Sequence[ActionEntry], answer: object) -> None:
        assert self.source is not None
        sent = _sent(actions)
        is_foreign = isinstance(answer, BaseException) and not isinstance(answer, BqflowError)
        if not sent and (is_foreign or not is_answer(answer, self.operator.backend)):
            try:
                with self._file.writing(self.source):
                    self._file.drop(started)
            except InvestigationError as error:
                self._warn(f"{started.call} was not sent, but the file will not say so. {error}")
            return
        if isinstance(answer, BaseException) and is_foreign:
            answer = interrupted_result(answer) or OutcomeUnknown(
                f"{started.call} was interrupted at {clock(sent[-1].at)}, and is not sent again. "
                f"{sent[-1].message}"
            )
        refusal = "not-allowed" if self.operator.obstacle else "refused"
        outcome = sent[-1].outcome if sent else refusal
        entry = started.model_copy(update={"outcome": outcome, "actions": tuple(actions)})
        self._passed(self._keep(entry, answer) or started, is_new=True)

    def _played_back(self, entry: Entry, asked: Entry | None = None) -> Any:
        answer = self.recording.answer(entry)
        if entry.is_write:
            self.restore_record(entry.number)
            self._restore(lambda other: _is_same_attempt(entry, other))
            self._passed(entry, is_new=False)
        self._announce(entry, differs=bool(asked and asked.key != entry.key))
        if isinstance(answer, BqflowError):
            raise answer
        return answer

    def restore_record(self, last: int) -> None:
        """With the writes up to that entry that this run has left out, or that were clicked."""
        run, writable = self._run, self.operator.guard.writable
        self._restore(
            lambda entry: (
                entry.number <= last
                and entry.run != run.id
                and not run.has_passed(entry)
                and (entry.outcome != "not-allowed" or entry.writable == writable)
            )
        )

    def _restore(self, is_wanted: Callable[[Entry], bool]) -> None:
        with LOCK:
            entries = [e for e in self._file.entries.values() if e.actions and is_wanted(e)]
        self.operator.guard.restore([action for entry in entries for action in entry.actions])

    def _announce(self, entry: Entry, *, differs: bool) -> None:
        name, has_broker = self._file.path.name, self.source is not None
        self.recording.notices.played_back(name, entry, differs=differs, has_broker=has_broker)

    def _warn(self, message: str) -> None:
        self.recording.notices.say(message)

    def _not_recorded(self, asked: Entry, error: BqflowError) -> BqflowError:
        with LOCK:
            entries = list(self._file.entries.values())
        if self.source and (not entries or isinstance(error, AuthError)):
            return error
        name = one_line(self._file.path.name, 60)
        same = [entry.position for entry in entries if entry.key == asked.key]
        if not same:
            lacks = f"{name} does not have {asked.call}."
        elif asked.is_write or max(same) >= asked.position:
            lacks = f"{name} has no further {asked.call}."
        else:
            lacks = f"{name} has {asked.call} only from before the last write."
        calls = list(dict.fromkeys(entry.call for entry in entries if entry.key != asked.key))
        nearest = get_close_matches(asked.call, calls, _MOST_NEAREST, cutoff=0)
        hint = f"\nThe nearest calls that it has: {'; '.join(nearest)}." if nearest else ""
        return NotRecorded(f"{lacks}\n" + error.message + hint)


def _sent(actions: Sequence[ActionEntry]) -> list[ActionEntry]:
    return [action for action in actions if action.outcome != "refused"]


def _is_same_attempt(write: Entry, other: Entry) -> bool:
    """That write, or a refusal of it in another execution of its cell."""
    is_same_cell = bool(write.cell.id) and (other.run, other.cell.id) == (write.run, write.cell.id)
    is_repeat = is_same_cell and other.key == write.key and other.outcome == "refused"
    return is_repeat or other.number == write.number
