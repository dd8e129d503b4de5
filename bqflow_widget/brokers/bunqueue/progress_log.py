"""Remembers the progress of active jobs, since Bunqueue does not say when it last changed."""

import threading
from collections import OrderedDict
from datetime import datetime
from typing import NamedTuple

from bqflow_widget.flow.snapshot import ActiveJob

_MOST_JOBS = 10_000


class _Reading(NamedTuple):
    run: ActiveJob
    at: datetime


class ProgressLog:
    """One connection's readers share it, so that a refresh or a monitor settles a doubt."""

    def __init__(self) -> None:
        self._last: OrderedDict[str, _Reading] = OrderedDict()
        self._lock = threading.Lock()

    def compared(self, key: str, run: ActiveJob, now: datetime) -> ActiveJob:
        """The run, with what earlier readings show of its progress."""
        if run.progress_mark is None:
            return run
        times: dict[str, datetime | None] = {"progress_same_since": now}
        with self._lock:
            last = self._last.pop(key, None)
            if last and last.run.started_at == run.started_at:
                if last.run.progress_mark == run.progress_mark:
                    times["progress_same_since"] = last.run.progress_same_since
                    times["progressed_at"] = last.run.progressed_at
                else:
                    times["progressed_at"] = last.at  # At the earliest.
            run = run.model_copy(update=times)
            self._last[key] = _Reading(run, now)
            if len(self._last) > _MOST_JOBS:
                self._last.popitem(last=False)
        return run
