"""How jobs ended, from the events that the monitor heard and those that the broker keeps."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from bqflow_widget.errors import BrokerError
from bqflow_widget.flow.job import Job
from bqflow_widget.histories.entries import JobEvents
from bqflow_widget.histories.event_log import EventLog
from bqflow_widget.protocols.reading import Ending, Reader
from bqflow_widget.protocols.task import Task

# A job that is removed on completion is gone a moment before its event arrives.
_EVENT_DELAY_SECONDS = 0.3


class RecentEvents:
    """Of the last two passes, since a job may end just after a pass has seen it held up."""

    def __init__(self, log: EventLog, task: Task) -> None:
        self._log, self._task = log, task
        self._earlier: Mapping[str, JobEvents] = {}
        self._latest: Mapping[str, JobEvents] = {}
        self._has_waited = False

    def turn_over(self) -> None:
        """After a pass."""
        self._earlier, self._latest, self._has_waited = self._latest, self._log.by_job(), False

    def new_failures(self) -> dict[str, JobEvents]:
        return {
            key: own
            for key, own in self._latest.items()
            if own.error is not None and own != self._earlier.get(key)
        }

    def has_succeeded(self, key: str) -> bool:
        own = self._latest.get(key) or self._earlier.get(key)
        return bool(own and own.ended_at and own.error is None)

    def endings(self, gone: Sequence[Job], reader: Reader) -> dict[str, Ending]:
        found: dict[str, Ending] = {}
        with suppress(BrokerError):  # The events may be closed to this user.
            found = reader.job_queries().endings(gone) if gone else {}
        if not (others := [job.key for job in gone if job.key not in found]):
            return found
        if not self._has_waited:
            self._task.sleep(_EVENT_DELAY_SECONDS)
            self._has_waited = True
        newest = self._log.by_job()
        for key in others:
            own = newest.get(key) or self._latest.get(key) or self._earlier.get(key)
            if own and own.ended_at:
                found[key] = Ending(own.error is None, own.error, own.removed)
            elif own and own.removed:
                found[key] = Ending(False, removed_by_hand=True)
        return found
