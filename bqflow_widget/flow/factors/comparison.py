"""Compares affected jobs with others. The search reads a sample, and the counts are of all."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import reduce
from itertools import compress
from operator import and_
from random import Random

from bqflow_widget.flow.factors.candidates import BOUNDS, Candidate, rows_that
from bqflow_widget.flow.factors.conditions import Condition
from bqflow_widget.flow.factors.periods import Period
from bqflow_widget.flow.factors.search import Search
from bqflow_widget.flow.factors.statistics import evidence
from bqflow_widget.flow.factors.table import Rows, Table, has_data
from bqflow_widget.flow.factors.thresholds import best_cut, numbers_in, rows_from, sign_of
from bqflow_widget.flow.factors.values import FEWEST_JOBS, Factor, Factors, Noun
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.masking import MASKED
from bqflow_widget.flow.retention import retention_of
from bqflow_widget.flow.wording import printable

# A factor covers a tenth of the affected jobs or more, which a sample of this size cannot miss.
_SAMPLED_AFFECTED, _SAMPLED_OTHERS = 1000, 3000


def in_common(
    affected: Iterable[Job],
    others: Iterable[Job],
    ancestors: Mapping[str, Job] | None = None,
    *,
    newest_only: bool = False,
) -> Factors:
    """What sets the affected jobs apart. A job in both lists counts as affected.

    `ancestors` has the parents of both lists by key, and their parents in turn. `newest_only`
    says that older affected jobs were left unread.
    """
    these = {job.key: job for job in affected}
    those = {job.key: job for job in others if job.key not in these}
    sample = _sample(these, _SAMPLED_AFFECTED)
    noun: Noun = "failure" if these and all(job.has_failed for job in these.values()) else "job"
    nothing = Factors(
        affected=len(these),
        others=len(those),
        noun=noun,
        without_data=sum(not has_data(job) for jobs in (these, those) for job in jobs.values()),
        removed_on_complete=any(retention_of(j.options.get("removeOnComplete")) for j in sample),
    )
    if len(these) < FEWEST_JOBS or not those:
        return nothing
    sampled = Table(sample, _sample(those, _SAMPLED_OTHERS), ancestors or {})
    period = Period(sampled, len(these), newest_only)
    search = Search(sampled, period)
    counter = _Counter(Table([*these.values()], [*those.values()], ancestors or {}), period, noun)
    found = [counter.factor(rule.parts, search.twins(rule)) for rule in search.rules()]
    found.sort(key=lambda each: -evidence(each.count, each.affected, each.other_count, each.others))
    return replace(nothing, found=tuple(found), periods_differ=search.periods_differ)


def _sample(jobs: Mapping[str, Job], most: int) -> list[Job]:
    """The same in whatever order the jobs were read."""
    keys = sorted(jobs)
    return [jobs[key] for key in (Random(0).sample(keys, most) if len(keys) > most else keys)]


class _Counter:
    """Applies rules to all the jobs, in the order in which they were found."""

    def __init__(self, table: Table, period: Period, noun: Noun) -> None:
        self._table, self._period, self._noun = table, period, noun
        self._left = table.everyone

    def factor(self, rule: Sequence[Candidate], twins: Sequence[Candidate]) -> Factor:
        table = self._table
        parts = [self._applied(part) for part in rule]
        for place, part in enumerate(parts):
            rest = (each.rows & each.known for each in parts if each is not part)
            parts[place] = self._exact(part, reduce(and_, rest, self._left))
        same_as = [self._exact(self._applied(twin), self._left) for twin in twins]
        known = reduce(and_, (part.known for part in parts))
        rows = reduce(and_, (part.rows for part in parts), known)
        self._left &= ~rows
        counts = table.counts(rows, known)
        return Factor(
            conditions=_conditions(parts),
            keys=tuple(job.key for job in compress(table.jobs, table.flags(rows & table.affected))),
            affected=counts.affected,
            other_count=counts.other_hits,
            others=counts.others,
            same_as=_conditions(same_as),
            noun=self._noun,
        )

    def _applied(self, part: Candidate) -> Candidate:
        table, (field, relation, value, *_) = self._table, part
        known = table.known(field) & (self._period.rows_of(table) if field.is_time else -1)
        if relation in BOUNDS:
            numbers = numbers_in(table.column(field), relation, field.measure == "item")
            rows = rows_from(table, numbers, value * sign_of(relation))
        else:
            rows = rows_that(table.column(field), field.measure, relation, value)
        return part._replace(rows=rows, known=known)

    def _exact(self, part: Candidate, scope: Rows) -> Candidate:
        if part.relation not in BOUNDS:
            return part
        table, field, sign = self._table, part.field, sign_of(part.relation)
        numbers = numbers_in(table.column(field), part.relation, field.measure == "item")
        cut = best_cut(table, numbers, scope & part.known, part.value * sign, field.is_time)
        return part._replace(value=cut * sign, rows=rows_from(table, numbers, cut))


def _conditions(parts: Sequence[Candidate]) -> tuple[Condition, ...]:
    """Two bounds on one field become one range."""
    found: dict[object, Condition] = {}
    for part in sorted(parts, key=lambda part: part.preference):
        field, hidden = part.field, part.hidden
        value = datetime.fromtimestamp(part.value, UTC) if field.is_time else part.value
        condition = Condition(
            field=printable(field.name),
            relation=part.relation,
            value=MASKED if hidden else value,
            measure=field.measure,
            hidden=hidden,
        )
        is_bound = part.relation in BOUNDS and field.measure != "item"
        if lower := found.get(key := field if is_bound else part):
            update = {"relation": "between", "value": (lower.value, value)}
            condition = condition.model_copy(update=update)
        found[key] = condition
    return tuple(found.values())
