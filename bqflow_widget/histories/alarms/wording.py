"""An alarm's messages in words."""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from bqflow_widget.flow.wording import capitalised, count, one_line, queue_words, span
from bqflow_widget.histories.alarms.values import Alarm, Condition, Fate, Outage
from bqflow_widget.histories.entries import hashed
from bqflow_widget.histories.messages import Message, MessageKind

_TITLE, _LINE, _MOST_LISTED = 200, 400, 10
# What follows the count, for one job and for several. Worst first.
_FATES: dict[Fate, tuple[str, str]] = {
    "left-out": (
        "was deleted, and its parent went on without it",
        "were deleted, and their parents went on without them",
    ),
    "deleted": ("was deleted before it succeeded", "were deleted before they succeeded"),
    "gone": ("is gone, and was not seen to succeed", "are gone, and were not seen to succeed"),
    "failed": ("failed, but holds up no flow", "failed, but hold up no flow"),
    "moved": (
        "has now failed with an error that has its own alarm",
        "have now failed with errors that have their own alarms",
    ),
    "replayed": ("was replaced by a replay", "were replaced by a replay"),
    "succeeded": ("succeeded", "succeeded"),
}
_SCHEDULER_FATES: dict[Fate, tuple[str, str]] = {
    "deleted": ("was removed", "were removed"),
    "succeeded": ("is on time again", "are on time again"),
}
_WORK_LOST: frozenset[Fate] = frozenset({"left-out", "deleted", "gone"})


def titled(queue: str, headline: str) -> str:
    """The headline, with its queue in front unless it names that already."""
    name = one_line(queue, 60)
    if not queue or any(f"{word} {name} " in f"{headline} " for word in ("ueue", " in")):
        return one_line(headline, _TITLE)
    return one_line(f"{capitalised(queue_words(queue))} · {headline}", _TITLE)


class Wording:
    def __init__(self, address: str) -> None:
        self._address = address

    def raised(self, condition: Condition) -> Message:
        return self._about(condition, "raised")

    def grew(self, condition: Condition, before: int, now: int) -> Message:
        line = f"This has grown from {before:,} to {count(now, condition.unit)}."
        return self._about(condition, "grew", line)

    def came_back(self, condition: Condition, number: int, gap: timedelta) -> Message:
        new = count(number, f"new {condition.unit}" if condition.count is None else condition.unit)
        return self._about(condition, "grew", f"This is back after {span(gap)}, with {new}.")

    def summary(self, conditions: Sequence[Condition], now: datetime, *, is_first: bool) -> Message:
        problems, worst = count(len(conditions), "problem"), conditions[0]
        if is_first:
            title = f"The monitor has started, and found {problems} on {self._address}"
        else:
            title = titled(worst.queue, f"{problems} have begun")
        lines = _some([each.title for each in conditions])
        kind: MessageKind = "summary" if is_first else "raised"
        name = f"summary:{worst.id}:{now.timestamp()}"
        return self._message(name, kind, title, lines, worst.opens)

    def ending(self, name: str, alarms: Sequence[Alarm], *, complete: bool) -> Message:
        first, tally = alarms[0], Counter[tuple[Fate, str]]()
        for each in alarms:
            tally.update({(fate, each.unit): number for fate, number in each.fates.items()})
        fates = [
            f"{count(tally[fate, unit], unit)} {words[fate][tally[fate, unit] > 1]}"
            for fate in _FATES
            for unit, words in (("job", _FATES), ("scheduler", _SCHEDULER_FATES))
            if tally[fate, unit]
        ]
        kinds = {fate for fate, _ in tally}
        lines = [f"{words}." for words in fates]
        if not complete:
            lines.append("Not every job could be read, so others may still have this problem.")
        titles = _some([each.title for each in alarms])
        if kinds <= {"succeeded"}:
            title = f"Cleared: {count(len(alarms), 'problem') if alarms[1:] else first.title}"
            lines += titles if alarms[1:] else []
            return self._message(name, "cleared", title, lines)._replace(resolves=True)
        queue = first.queue if all(each.queue == first.queue for each in alarms) else ""
        lines = [*lines[1:], *(f"This ends the alarm: {title}" for title in titles)]
        message = self._message(name, "ended", titled(queue, fates[0]), lines, first.opens)
        return message._replace(resolves=_WORK_LOST.isdisjoint(kinds))

    def outage(self, what: Outage, reason: str, length: timedelta) -> Message:
        since = f"This has lasted {span(length)}."
        if what == "history":
            title = f"The monitor cannot record {self._address}"
            lines = [reason, since, "Alarms go on, but flows that vanish are not noticed."]
            return self._message(what, "raised", title, lines)
        lines = [reason, since, "No other problem can be seen until the broker answers."]
        title, doctor = f"The broker {self._address} cannot be read", shlex.quote(self._address)
        return self._message(what, "raised", title, lines, f"bqflow doctor {doctor}")

    def outage_over(self, what: Outage, length: timedelta, *, has_lost_jobs: bool) -> Message:
        lines = [f"The outage lasted {span(length)}."]
        kind: MessageKind = "ended" if has_lost_jobs else "cleared"
        if what == "history":
            title = f"Cleared: The monitor records {self._address} again"
        elif has_lost_jobs:
            title = f"The broker {self._address} is back, but has lost jobs"
            lines.append("The loss has its own alarm.")
        else:
            title = f"Cleared: The broker {self._address} is back"
        return self._message(what, kind, title, lines)._replace(resolves=True)

    def _about(self, condition: Condition, kind: MessageKind, *news: str) -> Message:
        lines = [*news, *condition.lines]
        return self._message(condition.id, kind, condition.title, lines, condition.opens)

    def _message(
        self, name: str, kind: MessageKind, title: str, lines: Iterable[str], opens: str = ""
    ) -> Message:
        where = [] if self._address in title else [f"Broker: {self._address}"]
        body = tuple(one_line(line, _LINE) for line in (*lines, *where) if line)
        alarm = f"{hashed(self._address, name):016x}"
        return Message(alarm, kind, one_line(title, _TITLE), body, opens)


def _some(titles: Sequence[str]) -> list[str]:
    hidden = len(titles) - _MOST_LISTED
    return [*titles[:_MOST_LISTED], *([f"{count(hidden, 'more problem')}."] if hidden > 0 else [])]
