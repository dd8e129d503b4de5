"""The one way to a write: refused if read-only, sent once, and recorded whatever comes of it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TypeVar

from bqflow_widget.actions.gates import READ_ONLY
from bqflow_widget.actions.record import ActionEntry, ActionRecord, Outcome
from bqflow_widget.errors import (
    ActionRefused,
    AuthError,
    BqflowError,
    BrokerError,
    BrokerUnavailable,
    InvalidInput,
    OutcomeUnknown,
)
from bqflow_widget.flow.wording import count, listed, one_line, printable

T = TypeVar("T")


class Write:
    """One write in progress. Its attributes go into the record."""

    def __init__(self, action: str, target: str, arguments: str) -> None:
        self.action = action
        self.target = target
        self.arguments = arguments
        """As they would be typed, with no job data or secret."""
        self.message = "Done."
        self.state_before: str | None = None
        self.state_after: str | None = None
        self.commands_made = 0
        self.steps_made: list[str] = []
        """In words, for a write of several commands that may stop between them."""
        self.in_flight = False
        self.entry: ActionEntry | None = None
        """Set once it is over."""

    def send(self, command: Callable[[], T], find_out: Callable[[], T | None] | None = None) -> T:
        """Calls `command`, once. Connect first: any failure to get a reply here is a lost reply.

        `find_out` then looks at the broker. It gives the result if the write is seen to have
        happened, else None: a write that is not seen may still be on its way.
        """
        self.in_flight = True
        try:
            result = command()
        except (ActionRefused, AuthError, InvalidInput):
            self.in_flight = False
            raise
        except BrokerError as error:
            self.in_flight = False
            said = one_line(error.reason or str(error), 500).rstrip(".")
            raise ActionRefused(f"The broker declined {self._what}: {said}.") from error
        except BrokerUnavailable as error:
            result = self._recover(error, find_out)
        self.in_flight = False
        self.commands_made += 1
        return result

    def _recover(self, lost: BrokerUnavailable, find_out: Callable[[], T | None] | None) -> T:
        try:
            found = find_out() if find_out else None
        except BqflowError:
            found = None
        if found is None:
            raise OutcomeUnknown(
                f"The reply to {self._what} was lost, so it may have happened, or may yet. It was "
                f"not sent again: look at the broker before you repeat it. ({lost})"
            ) from lost
        return found

    @property
    def _what(self) -> str:
        return f"{self.action} on {one_line(self.target, 80)}" if self.target else self.action


class Guard:
    def __init__(self, address: str, *, writable: bool) -> None:
        self.writable = writable
        self._address = address
        self._entries: list[ActionEntry] = []
        self.record = ActionRecord(self._entries)

    @contextmanager
    def write(self, action: str, target: str = "", arguments: str = "") -> Iterator[Write]:
        """Put the checks inside too, so that what they refuse is recorded."""
        write = Write(action, target, arguments)
        try:
            if not self.writable:
                raise ActionRefused(READ_ONLY)
            yield write
        except BaseException as error:
            said = str(error) if isinstance(error, BqflowError) else _stopped_by(error)
            if write.steps_made:
                said = f"Made: {listed(write.steps_made, 6)}. {said}"
            if write.in_flight:
                self._note(write, "unknown", said)
                if write.steps_made and isinstance(error, OutcomeUnknown):
                    raise OutcomeUnknown(said) from error
            elif write.commands_made:
                said = f"{action} stopped after {count(write.commands_made, 'step')}. {said}"
                self._note(write, "partial", said)
                if isinstance(error, BqflowError):
                    # Not an ActionRefused, which promises that nothing changed.
                    raise BrokerError(said) from error
            else:
                self._note(write, "refused", said)
            raise
        self._note(write, "done", write.message)

    def _note(self, write: Write, outcome: Outcome, message: str) -> None:
        write.entry = ActionEntry(
            at=datetime.now(UTC),
            broker=self._address,
            action=write.action,
            target=printable(write.target),
            arguments=printable(write.arguments),
            outcome=outcome,
            message=printable(message),
            state_before=write.state_before,
            state_after=write.state_after,
        )
        self._entries.append(write.entry)


def _stopped_by(error: BaseException) -> str:
    return f"Stopped by {type(error).__name__}."
