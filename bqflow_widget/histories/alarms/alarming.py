"""Gives the rules each pass of a monitor, and posts their messages."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from bqflow_widget.errors import BqflowError, Cancelled, HistoryError
from bqflow_widget.flow.overview.queues import QueueOverview
from bqflow_widget.flow.snapshot import PATIENCE
from bqflow_widget.histories.alarms.conditions import Places, of_problems, with_losses
from bqflow_widget.histories.alarms.fates import FateFinder
from bqflow_widget.histories.alarms.losses import Losses, LossFinder, emptied, last_change
from bqflow_widget.histories.alarms.recent_events import RecentEvents
from bqflow_widget.histories.alarms.rules import Rules
from bqflow_widget.histories.alarms.storage import StateStore
from bqflow_widget.histories.alarms.values import Condition, Observation, State
from bqflow_widget.histories.delivery import Delivery
from bqflow_widget.histories.event_log import EventLog
from bqflow_widget.histories.messages import Message
from bqflow_widget.histories.monitor import Pass, PassOverview
from bqflow_widget.histories.queries import Queries
from bqflow_widget.protocols.reading import Backend, Reader
from bqflow_widget.protocols.task import Task

_EPOCH = datetime.fromtimestamp(0, UTC)


class Alarms:
    """Of one broker. Make it before the first pass, so that it sees what that pass loses."""

    def __init__(
        self, queries: Queries, backend: Backend, task: Task, events: EventLog, delivery: Delivery
    ) -> None:
        self._queries, self._backend, self._task = queries, backend, task
        self._address, self._patience = backend.source.address, backend.source.patience or PATIENCE
        self._delivery, self._events = delivery, RecentEvents(events, task)
        self._rules = Rules(self._address, self._patience)
        self._store = StateStore(queries, self._address, delivery.channel_ids)
        self._state, self._lost = State(), Losses()
        self.save_error: HistoryError | None = None
        """Why the latest state is only in memory."""
        self._queues: Sequence[QueueOverview] = ()
        self._was_listening = False
        self._searched_until: datetime | None = None
        with suppress(HistoryError):
            self._searched_until = last_change(queries, self._address) or _EPOCH

    def after(self, result: Pass) -> Losses:
        """It goes on from memory while the history cannot be used. Gives what the pass lost."""
        self._lost = Losses()
        before, now = self._current_state(), datetime.now(UTC)
        state, messages = self._about_broker(before, result, now)
        trouble = result.error if isinstance(result.error, HistoryError) else None
        try:
            self._save(before, *self._about_history(state, messages, result, trouble, now))
        except HistoryError as error:
            self._state, messages = self._about_history(
                state, messages, result, trouble or error, now
            )
            self.save_error = error
            self._delivery.post(messages)
        return self._lost

    def _current_state(self) -> State:
        if not self.save_error:
            with suppress(HistoryError), self._queries.database.reading() as connection:
                self._state = self._store.read(connection)
        return self._state

    def _save(self, before: State, state: State, messages: Sequence[Message]) -> None:
        with self._queries.database.writing() as connection:
            # Another monitor has come first, and has said whatever there was to say.
            if not self.save_error and self._store.read(connection) != before:
                return
            self._store.write(connection, state)
            self._delivery.post(messages, connection)
        self._state, self.save_error = state, None

    def _about_history(
        self,
        state: State,
        messages: list[Message],
        result: Pass,
        trouble: HistoryError | None,
        now: datetime,
    ) -> tuple[State, list[Message]]:
        more: list[Message] = []
        if trouble:
            state, more = self._rules.while_down(state, "history", str(trouble), now)
        elif not result.error:
            state, more = self._rules.while_up(state, "history", now)
        return state, messages + more

    def _about_broker(
        self, state: State, result: Pass, now: datetime
    ) -> tuple[State, list[Message]]:
        if (overview := result.overview) is None:
            return self._rules.while_down(state, "broker", str(result.error), now)
        if state.checked_at and overview.began_at < state.checked_at <= overview.survey.captured_at:
            return state, []  # Another monitor has judged a later reading.
        try:
            return self._judged(state, result, overview, now)
        except Cancelled:
            raise
        except BqflowError as error:
            return self._rules.while_down(state, "broker", str(error), now)

    def _judged(
        self, state: State, result: Pass, overview: PassOverview, now: datetime
    ) -> tuple[State, list[Message]]:
        reader, survey = self._backend.reader(self._task, payloads=False), overview.survey
        self._events.turn_over()
        places = Places(
            None if self._backend.has_credentials else self._address,
            None if result.error else self._queries.database.location,
        )
        conditions = of_problems(overview.problems, survey, state.alarms, places, self._patience)
        if state.checked_at is None:
            with suppress(HistoryError):
                earlier = self._store.from_version_1(
                    overview.problems, conditions, survey.captured_at
                )
                state = replace(state, alarms=earlier)
        losses = Losses()
        with suppress(HistoryError):
            losses, until = self._losses(state, overview, conditions, reader)
            state = replace(state, searched_until=until)
        has_missed_events = any(note.code == "no-events" for note in result.notes)
        was_cut_off = "broker" in state.down_since or (has_missed_events and self._was_listening)
        # Bunqueue also forgets a queue whose jobs were all removed as they completed.
        if was_cut_off or not (overview.queues or survey.source.rules.removal_hides_success):
            losses = losses._replace(emptied=emptied(self._queues, overview.queues))
        conditions = with_losses(conditions, losses, places, survey.captured_at)
        # A new reader, since each may read only so many jobs.
        finder = FateFinder(
            self._backend.reader(self._task, payloads=False), overview, self._events
        )
        found = Observation(
            survey.captured_at,
            conditions,
            finder.fates(state.alarms, conditions),
            frozenset(each.queue or "" for each in overview.problems if each.status == "unknown"),
            overview.complete,
        )
        self._queues, self._was_listening = overview.queues, not (has_missed_events or result.error)
        state, messages = self._rules.after_pass(state, found)
        self._lost, has_lost_jobs = losses, bool(losses.flows or losses.emptied or losses.children)
        state, more = self._rules.while_up(state, "broker", now, has_lost_jobs=has_lost_jobs)
        return state, messages + more

    def _losses(
        self, state: State, overview: PassOverview, conditions: Sequence[Condition], reader: Reader
    ) -> tuple[Losses, datetime]:
        since = state.searched_until or self._searched_until or overview.began_at
        finder = LossFinder(self._queries, self._address, reader, self._events)
        changed, until = finder.changed_flows(since)
        losses = finder.vanished(changed, overview.survey, was_listening=self._was_listening)
        awaited = {
            key for each in overview.problems if each.cause == "missing" for key in each.keys
        }
        failures = finder.failures_outside_flows(self._events.new_failures(), since, awaited)
        failures += [*losses.failures, *finder.failures_in(changed, since)]
        counted = {key for each in conditions for key in each.failed_at}
        counted.update(
            key
            for name, own in state.alarms.items()
            if name.startswith("failed:")
            for key in own.jobs
        )
        losses = finder.deleted(failures, counted)._replace(flows=losses.flows)
        children = finder.vanished_children(changed, since, was_listening=self._was_listening)
        return losses._replace(children=children), until
