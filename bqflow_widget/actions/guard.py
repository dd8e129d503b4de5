"""Every write goes through here: refused if read-only, sent once, and added to the record."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import takewhile
from typing import TypeVar

from bqflow_widget.actions.record import ActionEntry, ActionRecord, WriteOutcome
from bqflow_widget.creation.problems import Problem, written
from bqflow_widget.errors import (
    ActionRefused,
    AuthError,
    BqflowError,
    BrokerError,
    BrokerUnavailable,
    ConfirmationRequired,
    InvalidInput,
    OutcomeUnknown,
)
from bqflow_widget.flow.wording import count, listed, one_line, printable

T = TypeVar("T")

READ_ONLY = "This connection is read-only. To change anything, connect with writable=True."
_LEAST_SECONDS = 2.0
_OUR_OWN_KEYS = frozenset(
    [
        "attempts",
        "backoff",
        "children",
        "confirm",
        "data",
        "delay",
        "final",
        "jobId",
        "jobs",
        "keep",
        "level",
        "lifo",
        "message",
        "name",
        "opts",
        "parallel",
        "priority",
        "progress",
        "queue",
        "queueName",
        "steps",
        "trees",
        "ttl",
    ]
)


@dataclass
class Write:
    """One write in progress. Its attributes go into the record."""

    action: str
    target: str
    state_before: str | None
    state_after: str | None = None
    arguments: str = ""
    """As they would be typed, with no job data or secret."""
    message: str = "Done."
    outcome: WriteOutcome = "done"
    commands_made: int = 0
    commands_described: list[str] = field(default_factory=list)
    """For a write of several commands, which may stop between them."""
    changed: bool = False
    in_flight: bool = False
    entry: ActionEntry = field(init=False, repr=False)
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

    def conclude(self, outcomes: Sequence[str], message: str) -> None:
        """Sets the outcome of a write from those of its parts, each of which has its own entry."""
        self.message, self.commands_made = message, outcomes.count("done")
        if "unknown" in outcomes:
            self.outcome = "unknown"
        elif self.commands_made < len(outcomes):
            self.outcome = "partial" if self.commands_made else "refused"

    def _recover(self, lost: BrokerUnavailable, find_out: Callable[[], T | None] | None) -> T:
        try:
            found = find_out() if find_out else None
        except BqflowError:
            found = None
        if found is None:
            raise OutcomeUnknown(
                f"The reply to {self._what} was lost, so the write may have happened, or may "
                "still happen. It was not sent again. Check the broker before you repeat it. "
                f"({lost})"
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
        self.listeners: list[Callable[[ActionEntry], object]] = []

    @contextmanager
    def write(self, action: str, target: str = "", state: str | None = None) -> Iterator[Write]:
        """Put the checks inside too, so that what they refuse is recorded."""
        write = Write(action, target, state)
        try:
            if not self.writable:
                raise ActionRefused(READ_ONLY)
            yield write
        except BaseException as error:
            ours = isinstance(error, BqflowError)
            said = _without_data(error)
            if write.commands_described:
                said = f"Already done: {listed(write.commands_described, 6)}. {said}"
            if write.in_flight:
                self._note(write, "unknown", said)
                if write.commands_described and isinstance(error, OutcomeUnknown):
                    raise OutcomeUnknown(said) from error
            elif write.commands_made:
                said = f"{action} stopped after {count(write.commands_made, 'step')}. {said}"
                self._note(write, "partial", said)
                if ours:
                    # Not an ActionRefused, which promises that nothing changed.
                    raise BrokerError(said) from error
            else:
                self._note(write, "refused", said)
            raise
        self._note(write, write.outcome, write.message)

    def restore(self, entries: Sequence[ActionEntry]) -> None:
        """Adds writes that were made in an earlier run. No listener is told, since none is new."""
        known = {(entry.at, entry.target) for entry in self._entries}
        self._entries += [entry for entry in entries if (entry.at, entry.target) not in known]
        self._entries.sort(key=lambda entry: entry.at)

    def _note(self, write: Write, outcome: WriteOutcome, message: str) -> None:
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
        for listener in tuple(self.listeners):
            listener(write.entry)


def _without_data(error: BaseException) -> str:
    """The error's text for the record, without the input that it quotes, which may be job data."""
    if isinstance(error, InvalidInput):
        path = error.path if isinstance(error, Problem) else ()
        ours = tuple(takewhile(lambda part: isinstance(part, int) or part in _OUR_OWN_KEYS, path))
        return f"The input was not valid{f', at {written(ours)}' if ours else ''}."
    if isinstance(error, ConfirmationRequired):
        return "The action was not confirmed, or now affects more jobs than its preview showed."
    if isinstance(error, ActionRefused):
        return error.plain
    return str(error) if isinstance(error, BqflowError) else f"Stopped by {type(error).__name__}."


def with_polling(read: Callable[[], T | None]) -> Callable[[], T | None]:
    """A `find_out` that repeats `read` until it finds something. Make it just before sending.

    The broker may still be running the command, so this polls for as long as the reply was awaited.
    """
    sent_at = time.monotonic()

    def find_out() -> T | None:
        now, pause = time.monotonic(), 0.05
        deadline = now + max(_LEAST_SECONDS, now - sent_at)
        while (found := read()) is None and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(pause, left))
            pause = min(2 * pause, 1)
        return found

    return find_out
