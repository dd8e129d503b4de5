"""Sends each alarm's messages to every channel, in order, and tries again after a failure."""

import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sql
from msgspec.structs import replace

from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.wording import clock, count, one_line, span
from bqflow_widget.histories.channels import Channel, Failure
from bqflow_widget.histories.database import Database
from bqflow_widget.histories.entries import hashed
from bqflow_widget.histories.messages import Message
from bqflow_widget.histories.outbox import Outbox
from bqflow_widget.histories.pending import Pending

# A message is tried on this many passes in a row. Then it backs off, and holds up no other.
_QUICK_ATTEMPTS = 3
_FIRST_WAIT, _LONGEST_WAIT = timedelta(minutes=1), timedelta(minutes=10)
# A message that got no answer may have arrived, so each further attempt may repeat it.
_FIRST_WAIT_UNANSWERED, _LONGEST_WAIT_UNANSWERED = timedelta(minutes=2), timedelta(hours=1)
_GIVE_UP_AFTER = timedelta(hours=24)
_LATE = timedelta(minutes=5)
# The monitor does not read the broker while it sends.
_SECONDS_A_PASS = 30.0
_FAILED_RETRIES_A_PASS = 3


class Report(NamedTuple):
    log: list[str]
    """What happened this time."""
    troubles: list[str]
    """What is still wrong, in the same words while it lasts."""
    undelivered: int


class Delivery:
    """Of one broker's messages."""

    def __init__(self, database: Database, address: str, channels: Sequence[Channel]) -> None:
        by_id = {hashed(address, channel.digest): channel for channel in channels}
        self.channel_ids = tuple(by_id)
        schemes = Counter(channel.name for channel in by_id.values())
        self._senders = []
        for place, (channel_id, channel) in enumerate(by_id.items(), 1):
            name = channel.name + f" (URL {place})" * (schemes[channel.name] > 1)
            self._senders.append(_Sender(channel, name, Outbox(database, channel_id)))

    def post(self, messages: Sequence[Message], connection: sql.Connection | None = None) -> None:
        """Inside the caller's transaction, or with no connection in memory."""
        for sender in self._senders:
            sender.outbox.add(messages, _now(), connection)

    def deliver(self) -> Report:
        """To all channels at once, so that one that hangs delays no other."""
        with ThreadPoolExecutor(len(self._senders) or 1) as pool:
            reports = list(pool.map(_Sender.deliver, self._senders))
        return Report(
            [line for report in reports for line in report.log],
            [line for report in reports for line in report.troubles],
            sum(report.undelivered for report in reports),
        )


class _Sender:
    def __init__(self, channel: Channel, name: str, outbox: Outbox) -> None:
        self._channel, self._name, self.outbox = channel, name, outbox

    def deliver(self) -> Report:
        self.outbox.refresh()
        log: list[str] = []
        end, failed_retries = time.monotonic() + _SECONDS_A_PASS, 0
        for messages in self._due():
            is_retry = messages[-1].attempts > 0
            if is_retry and failed_retries >= _FAILED_RETRIES_A_PASS:
                continue
            failure = self._send_in_order(messages, log)
            failed_retries += is_retry and failure is not None
            if time.monotonic() > end or (failure and (failure.unanswered or failure.rate_limited)):
                break
        waiting = self.outbox.waiting()
        reasons = Counter(pending.failure for pending in waiting if pending.failure)
        troubles = [
            f"{count(number, 'message')} to {self._name} could not be sent, "
            f"and will be tried again: {reason}."
            for reason, number in reasons.items()
        ]
        return Report(log, troubles, len(waiting))

    def _due(self) -> list[list[Pending]]:
        """Each alarm's messages. A new one makes the earlier ones due, as they must go first."""
        now = _now()
        due = [
            messages
            for messages in grouped(self.outbox.waiting(), lambda pending: pending.alarm).values()
            if any(pending.due_at <= now for pending in messages)
            and not any(pending.is_leased(now) for pending in messages)
        ]
        return sorted(due, key=lambda messages: messages[-1].attempts >= _QUICK_ATTEMPTS)

    def _send_in_order(self, messages: Sequence[Pending], log: list[str]) -> Failure | None:
        """The messages of one alarm. Gives the last failure."""
        failure, passed = None, list[Pending]()
        for place, pending in enumerate(messages):
            if not self.outbox.lease(pending, _now()):
                break
            reached, title = set(pending.reached), one_line(pending.title, 300)
            failure = self._channel.send(_dated(pending), reached)
            if failure is None:
                # Sent after this one, an earlier message would reopen a resolved incident.
                self.outbox.remove([*passed, pending])
                log += [self._gave_up(each, "a later message was sent") for each in passed]
                log.append(f"Sent to {self._name}: {title}")
                passed = []
                continue
            failed = _after(failure, pending, reached)
            if failed.attempts > _QUICK_ATTEMPTS and _now() - failed.posted_at > _GIVE_UP_AFTER:
                self.outbox.remove([failed])
                log.append(self._gave_up(failed, f"it is over {span(_GIVE_UP_AFTER)} old"))
            elif failed.attempts < _QUICK_ATTEMPTS or failure.unanswered or failure.rate_limited:
                held = [*passed, failed, *messages[place + 1 :]]
                self.outbox.update([replace(each, due_at=failed.due_at) for each in held])
                break
            else:
                self.outbox.update([failed])
                passed.append(failed)
        return failure

    def _gave_up(self, pending: Pending, why: str) -> str:
        return (
            f"Gave up on a message to {self._name}, as {why}. It failed "
            f"{count(pending.attempts, 'time')}: {pending.failure}. "
            f"Its title: {one_line(pending.title, 300)}"
        )


def _after(failure: Failure, pending: Pending, reached: set[int]) -> Pending:
    attempts = pending.attempts + 1
    if failure.unanswered:
        wait = min(_FIRST_WAIT_UNANSWERED * 2 ** min(attempts - 1, 10), _LONGEST_WAIT_UNANSWERED)
    elif attempts >= _QUICK_ATTEMPTS:
        wait = min(_FIRST_WAIT * 2 ** min(attempts - _QUICK_ATTEMPTS, 10), _LONGEST_WAIT)
    else:
        wait = timedelta()
    return replace(
        pending,
        attempts=attempts,
        failure=failure.reason,
        due_at=_now() + wait,
        leased_until=None,
        reached=tuple(sorted(reached)),
    )


def _dated(pending: Pending) -> Message:
    message = pending.message
    if _now() - pending.posted_at < _LATE:
        return message
    late = f"This message was delayed. It is from {clock(pending.posted_at)}."
    return message._replace(lines=(*message.lines[:1], late, *message.lines[1:]))


def _now() -> datetime:
    return datetime.now(UTC)
