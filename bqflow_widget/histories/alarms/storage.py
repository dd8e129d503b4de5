"""Keeps the state of the alarms in the history, so that a restart repeats no message."""

import json
import zlib
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec
import sqlalchemy as sql
from msgspec.structs import replace

from bqflow_widget.flow.masking import mask_credentials
from bqflow_widget.flow.overview.affected import FAILURES
from bqflow_widget.flow.overview.problem import ProblemSummary
from bqflow_widget.histories.alarms.conditions import condition_id
from bqflow_widget.histories.alarms.rules import opened
from bqflow_widget.histories.alarms.values import Alarm, Condition, Fate, Followed, State
from bqflow_widget.histories.entries import KeptFlow, hashed
from bqflow_widget.histories.queries import Queries
from bqflow_widget.histories.schema import alarm_states, alarms, settings


class StateStore:
    """One state for each broker and set of targets: other targets have not had its messages."""

    def __init__(self, queries: Queries, address: str, channel_ids: Sequence[int]) -> None:
        self._queries, self._channel_ids = queries, channel_ids
        self._id = hashed(address, sorted(channel_ids))

    def read(self, connection: sql.Connection) -> State:
        """A damaged state starts again, with a summary of the problems."""
        query = sql.select(alarm_states.c.state).where(alarm_states.c.id == self._id)
        if (stored := connection.scalar(query)) is None:
            return State()
        try:
            return msgspec.convert(json.loads(zlib.decompress(stored)), State)
        except (TypeError, ValueError, zlib.error, msgspec.ValidationError):
            return State()

    def write(self, connection: sql.Connection, state: State) -> None:
        now = datetime.now(UTC)
        unused = alarm_states.c.saved_at < now - connection.scalar(sql.select(settings.c.keep))
        connection.execute(alarm_states.delete().where((alarm_states.c.id == self._id) | unused))
        # Unlike msgspec's encoder, this one takes half a surrogate pair, which an id may hold.
        content = zlib.compress(json.dumps(msgspec.to_builtins(state)).encode(), 1)
        connection.execute(alarm_states.insert().values(id=self._id, saved_at=now, state=content))
        if state.checked_at:
            connection.execute(alarms.delete().where(alarms.c.channel.in_(self._channel_ids)))

    def from_version_1(
        self, problems: Sequence[ProblemSummary], conditions: Sequence[Condition], now: datetime
    ) -> dict[str, Alarm]:
        """The alarms that it left open. They were about flows, by each one's worst blocker."""
        query = sql.select(alarms).where(alarms.c.channel.in_(self._channel_ids))
        with self._queries.database.reading() as connection:
            rows = {row.reason: row for row in connection.execute(query)}
        by_id, found = {each.id: each for each in conditions}, {}
        for reason, row in rows.items():
            flows = self._queries.flows_by_id(row.flows)
            same = [each for each in problems if _is_about(each, flows)]
            for problem in same:
                alarm = opened(by_id[condition_id(problem)], now)
                # Flows that have joined since count as growth.
                told = max(1, alarm.size * len(flows) // len(problem.roots))
                found[condition_id(problem)] = replace(alarm, told=told)
            if not same:
                found[f"earlier:{reason}"] = _following_roots(row.title, flows, now)
        return found


def _is_about(problem: ProblemSummary, flows: Sequence[KeptFlow]) -> bool:
    roots = set(problem.roots)
    if problem.cause in FAILURES and problem.error:
        return any(flow.root in roots and flow.error_group == problem.error.id for flow in flows)
    return any(flow.root in roots and flow.cause == problem.cause for flow in flows)


def _following_roots(title: str, flows: Sequence[KeptFlow], now: datetime) -> Alarm:
    done = Counter[Fate](
        "left-out" if flow.deleted_failures else "succeeded"
        for flow in flows
        if flow.status == "done"
    )
    return Alarm(
        title=mask_credentials(title),
        queue="",
        active_at=now,
        size=len(flows),
        told=len(flows),
        jobs={flow.root: Followed() for flow in flows if flow.status != "done"},
        fates=dict(done) if flows else {"gone": 1},
    )
