"""When to speak: pure functions from a state and a pass to the next state and its messages."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from bqflow_widget.flow.grouping import grouped
from bqflow_widget.histories.alarms.values import (
    Alarm,
    Condition,
    Fate,
    Observation,
    Outage,
    Seen,
    State,
)
from bqflow_widget.histories.alarms.wording import Wording
from bqflow_widget.histories.messages import Message

_GROWTH = 10
# A problem that comes and goes must be quiet for longer each time, up to so many times `patience`.
_QUIET_GROWTH, _LONGEST_QUIET = 4, 60
_MOST_APART = 3


class Rules:
    def __init__(self, address: str, patience: timedelta) -> None:
        self._words, self._patience = Wording(address), patience

    def after_pass(self, state: State, found: Observation) -> tuple[State, list[Message]]:
        seen, alarms = _still_seen(state, found), dict(state.alarms)
        due = {each.id: each for each in found.conditions if _is_due(each, seen[each.id], found)}
        messages: list[Message] = []
        for each in due.values():
            if each.id in alarms:
                alarms[each.id], news = self._continued(alarms[each.id], each, found.now)
                messages += news
        new = [each for each in due.values() if each.id not in alarms]
        alarms |= {each.id: opened(each, found.now) for each in new}
        for group in _message_groups(new, is_first=state.checked_at is None):
            if len(group) == 1:
                messages.append(self._words.raised(group[0]))
                continue
            summary = self._words.summary(group, found.now, is_first=state.checked_at is None)
            alarms |= {each.id: replace(alarms[each.id], summary=summary.alarm) for each in group}
            messages.append(summary)
        alarms, endings = self._without_ended(alarms, due, found)
        return replace(state, checked_at=found.now, alarms=alarms, seen=seen), messages + endings

    def while_down(
        self, state: State, what: Outage, reason: str, now: datetime
    ) -> tuple[State, list[Message]]:
        since = state.down_since.get(what, now)
        state = replace(state, down_since=state.down_since | {what: since})
        if what in state.outages or now - since < self._patience:
            return state, []
        message = self._words.outage(what, reason, now - since)
        return replace(state, outages=state.outages | {what}), [message]

    def while_up(
        self, state: State, what: Outage, now: datetime, *, has_lost_jobs: bool = False
    ) -> tuple[State, list[Message]]:
        others = {each: since for each, since in state.down_since.items() if each != what}
        after = replace(state, down_since=others, outages=state.outages - {what})
        if what not in state.outages:
            return after, []
        length = now - state.down_since[what]
        return after, [self._words.outage_over(what, length, has_lost_jobs=has_lost_jobs)]

    def _continued(
        self, alarm: Alarm, condition: Condition, now: datetime
    ) -> tuple[Alarm, list[Message]]:
        if condition.count is None:
            times = [at for key, at in condition.failed_at.items() if key not in alarm.jobs]
            times += condition.losses
            own, size = len(times), alarm.size + len(times)
            gap = min(times, default=alarm.active_at) - alarm.active_at
            active_at = max([alarm.active_at, *times])
        else:
            own = size = condition.count
            gap, active_at = now - alarm.active_at if alarm.is_away else timedelta(), now
        is_back = gap > self._quiet_spell(alarm)
        fates = Counter({} if is_back and alarm.only_losses else alarm.fates)
        fates["deleted"] += len(condition.losses)
        after = replace(
            alarm,
            active_at=active_at,
            is_away=False,
            size=own if is_back else size,
            # Failures beyond the limit of a pass would otherwise be followed without bound.
            jobs={**({} if condition.is_cut else alarm.jobs), **condition.jobs},
            fates=dict(+fates),
            only_losses=alarm.only_losses and not condition.jobs,
            is_cut=condition.is_cut,
        )
        if is_back:
            message = self._words.came_back(condition, own, gap)
            after = replace(after, quiet=max(gap, alarm.quiet))
        elif size >= _GROWTH * alarm.told:
            message = self._words.grew(condition, alarm.told, size)
        else:
            return after, []
        told = max(after.size, 1)
        return replace(after, title=condition.title, told=told, summary=""), [message]

    def _quiet_spell(self, alarm: Alarm) -> timedelta:
        longest = _LONGEST_QUIET * self._patience
        return min(max(self._patience, _QUIET_GROWTH * alarm.quiet), longest)

    def _without_ended(
        self, alarms: Mapping[str, Alarm], due: Mapping[str, Condition], found: Observation
    ) -> tuple[dict[str, Alarm], list[Message]]:
        present = {each.id: each.jobs for each in found.conditions}
        left: dict[str, Alarm] = {}
        ended: dict[str, Alarm] = {}
        for name, before in alarms.items():
            held = present.get(name, {})
            fates = {k: found.fates[k] for k in before.jobs if k in found.fates and k not in held}
            alarm = _with_fates(before, {key: f for key, f in fates.items() if f != "moved"})
            if name in due:
                left[name] = alarm
            elif alarm.only_losses:
                # It is kept only so that the next loss is not news.
                if found.now - alarm.active_at <= _LONGEST_QUIET * self._patience:
                    left[name] = alarm
            elif len(fates) < len(before.jobs) or (alarm.is_cut and not found.complete):
                left[name] = replace(alarm, is_away=name not in present or alarm.is_away)
            else:
                ended[name] = _with_fates(before, fates)
        return left, self._endings(ended, left, complete=found.complete)

    def _endings(
        self, ended: Mapping[str, Alarm], left: Mapping[str, Alarm], *, complete: bool
    ) -> list[Message]:
        """Problems that were raised together, and end together, are one message again."""
        messages = []
        open_summaries = {alarm.summary for alarm in left.values()}
        for names in grouped(ended, lambda name: ended[name].summary or name).values():
            alarms = [ended[name] for name in names]
            message = self._words.ending(names[0], alarms, complete=complete)
            if (summary := alarms[0].summary) and summary not in open_summaries:
                message = message._replace(alarm=summary)
            elif summary:  # It never had an incident of its own, and its end must open none.
                message = message._replace(resolves=True)
            messages.append(message)
        return messages


def opened(condition: Condition, now: datetime) -> Alarm:
    times = [*condition.failed_at.values(), *condition.losses]
    size = len(times) if condition.count is None else condition.count
    return Alarm(
        title=condition.title,
        queue=condition.queue,
        opens=condition.opens,
        unit=condition.unit,
        active_at=max(times, default=now),
        size=size,
        told=max(size, 1),
        jobs=dict(condition.jobs),
        fates={"deleted": len(condition.losses)} if condition.losses else {},
        only_losses=bool(condition.losses) and not condition.jobs,
        is_cut=condition.is_cut,
    )


def _still_seen(state: State, found: Observation) -> dict[str, Seen]:
    """A pass that cannot judge a queue does not start its wait again."""
    seen = {name: own for name, own in state.seen.items() if own.queue in found.unjudged}
    for each in found.conditions:
        # A broker shows since when jobs have waited, which may be long before their workers left.
        since = each.first_seen if state.checked_at is None else None
        seen[each.id] = state.seen.get(each.id) or Seen(each.queue, since or found.now)
    return seen


def _is_due(condition: Condition, seen: Seen, found: Observation) -> bool:
    """Two passes may each meet a short gap in the workers, with other jobs waiting each time."""
    since = max(seen.since, condition.first_seen or seen.since)
    return not condition.must_last or found.now - since >= condition.must_last


def _message_groups(new: Sequence[Condition], *, is_first: bool) -> list[list[Condition]]:
    """A loss is always news, so it is never hidden in a list of old problems."""
    if is_first:
        losses = [[each] for each in new if each.losses]
        old = [each for each in new if not each.losses]
        return [*losses, old] if old else losses
    groups: list[list[Condition]] = []
    for own in grouped(new, lambda each: each.queue).values():
        groups += [own] if len(own) > _MOST_APART else [[each] for each in own]
    return groups


def _with_fates(alarm: Alarm, fates: Mapping[str, Fate]) -> Alarm:
    counted = (
        fate
        for key, fate in fates.items()
        if fate not in ("succeeded", "replayed") or not alarm.jobs[key].fails_with_child
    )
    tally = Counter(alarm.fates) + Counter(counted)
    if "replayed" in fates.values():
        tally["replayed"] = max(tally["replayed"], 1)
    jobs = {key: job for key, job in alarm.jobs.items() if key not in fates}
    return replace(alarm, jobs=jobs, fates=dict(tally))
