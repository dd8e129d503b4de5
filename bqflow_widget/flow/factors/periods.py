"""The time that both lists cover.

A broker that keeps only its newest jobs makes the two lists differ in age, and so in every field
that changes over time, such as a deploy or a date.
"""

from functools import cached_property
from itertools import pairwise
from math import inf, log
from statistics import median

from bqflow_widget.flow.factors.fields import UNKNOWN, Field
from bqflow_widget.flow.factors.statistics import Counts, log_p_value
from bqflow_widget.flow.factors.table import Rows, Table, rows_where
from bqflow_widget.flow.job import FINISHED, Job
from bqflow_widget.flow.retention import retention_of, strictest

_CONFIRMED = log(0.002)
_CONTRADICTED = log(0.1)


class Period:
    def __init__(self, table: Table, all_affected: int, newest_only: bool) -> None:
        self._table = table
        started, created = Field("started_at"), Field("created_at")
        self.clocks = [clock for clock in (started, created) if self._is_recorded(clock)]
        self._times = table.column(self.clocks[0]) if self.clocks else []
        self.start, self.end = -inf, inf
        if self.clocks:
            start, end = self._bounds(all_affected, newest_only)
            # A few jobs lie beyond the first and the last of the other list by chance.
            self.start = start if self._are_many(self._beyond(start, inf)) else -inf
            self.end = end if self._are_many(self._beyond(-inf, end)) else inf
        self.shared = self.rows_of(table)

    def rows_of(self, table: Table) -> Rows:
        if (self.start, self.end) == (-inf, inf):
            return table.everyone
        times = table.column(self.clocks[0])
        return rows_where([at is not UNKNOWN and self.start <= at <= self.end for at in times])

    def explains(self, field: Field, rows: Rows, scope: Rows, most: float) -> bool:
        """Whether these rows may stand out only because the lists are from different times.

        A field that follows time must reach the log p-value `most` in the shared period alone.
        """
        if self.shared == self._table.everyone:
            return False
        within = self._table.counts(rows, scope & self.shared)
        if self.may_follow_time(field):
            return log_p_value(within) > most
        if log_p_value(within) <= _CONFIRMED:
            return False
        beyond = self._table.counts(rows, scope & ~self.shared)
        affected_differ = Counts(beyond.hits, beyond.affected, within.hits, within.affected)
        others_differ = Counts(within.other_hits, within.others, beyond.other_hits, beyond.others)
        return min(log_p_value(affected_differ), log_p_value(others_differ)) <= _CONTRADICTED

    def may_follow_time(self, field: Field) -> bool:
        """False once the other jobs show that neighbours in time differ as any two jobs do."""
        column = self._table.column(field)
        values = [column[row] for row in self._others_by_time if column[row] is not UNKNOWN]
        near = sum(_distance(*pair) for pair in pairwise(values))
        half = len(values) // 2
        far = sum(map(_distance, values, values[half:] + values[:half]))
        return near <= far / 2

    @cached_property
    def _others_by_time(self) -> list[int]:
        rows = range(self._table.split, len(self._times))
        timed = (row for row in rows if self._times[row] is not UNKNOWN)
        return sorted(timed, key=self._times.__getitem__)

    def _is_recorded(self, clock: Field) -> bool:
        counts = self._table.counts(self._table.known(clock), self._table.everyone)
        return counts.hits >= 0.9 * counts.affected and counts.other_hits >= 0.9 * counts.others

    def _bounds(self, all_affected: int, newest_only: bool) -> tuple[float, float]:
        table, times = self._table, self._times
        timed = [(job, at) for job, at in zip(table.jobs, times, strict=True) if at is not UNKNOWN]
        affected = timed[: sum(at is not UNKNOWN for at in times[: table.split])]
        others = [at for _, at in timed[len(affected) :]]
        start, end = min(others), inf
        kept = strictest(retention_of(job.options.get("removeOnFail")) for job, _ in affected)
        # Failures with other errors count towards the limit too.
        if newest_only or (kept and kept.count and all_affected >= kept.count / 2):
            start = max(start, min(at for _, at in affected))
        if kept and kept.age:
            start = max(start, max(at for _, at in timed) - kept.age.total_seconds())
        if any(job.state not in FINISHED and not job.has_failed for job, _ in affected):
            end = max(others)  # Jobs that are still in line are the newest, whatever holds them.
        elif retried := [_end(job) - at for job, at in affected if job.attempts > 1 and _end(job)]:
            # The newest failures are still in their back-off.
            end = max(_end(job) for job, _ in timed) - median(retried)
        return start, end

    def _beyond(self, start: float, end: float) -> list[bool]:
        return [at is not UNKNOWN and not start <= at <= end for at in self._times]

    def _are_many(self, is_beyond: list[bool]) -> bool:
        beyond = self._table.counts(rows_where(is_beyond), self._table.everyone)
        mirrored = Counts(beyond.other_hits, beyond.others, beyond.hits, beyond.affected)
        return min(log_p_value(beyond), log_p_value(mirrored)) <= _CONFIRMED


def _end(job: Job) -> float:
    return job.finished_at.timestamp() if job.finished_at else 0


def _distance(one: object, other: object) -> float:
    if isinstance(one, int | float) and isinstance(other, int | float):
        return min(abs(one - other), 1e300) if one == one and other == other else 0
    return type(one) is not type(other) if isinstance(one, dict | list) else one != other
