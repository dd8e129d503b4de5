"""Every condition that is worth testing, with the rows that meet it."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from math import ceil, log
from typing import Any, NamedTuple

from bqflow_widget.flow.factors.conditions import Measure, Relation
from bqflow_widget.flow.factors.fields import MISSING, ROOT, UNKNOWN, Column, Field, Items
from bqflow_widget.flow.factors.periods import Period
from bqflow_widget.flow.factors.privacy import (
    is_private_field,
    is_private_text,
    is_private_value,
    names_a_credential,
    names_an_id,
)
from bqflow_widget.flow.factors.table import Rows, Table, rows_where
from bqflow_widget.flow.factors.thresholds import cuts, is_number, numbers_in, sign_of
from bqflow_widget.flow.factors.values import FEWEST_JOBS

BOUNDS: tuple[Relation, ...] = ("at-least", "at-most")

_SCALARS = frozenset({str, int, float, bool, type(None)})
_LEAST_SHARE = 0.1
# A field with this many values is taken for an id.
_MANY_VALUES = 30
_MOST_VALUES = 20
# Neighbouring cuts pick nearly the same jobs, so all of them are worth about this many tests.
_TESTS_IN_A_RANGE = 40
# A deploy explains more than the time at which it began, and the time more than a counter.
_TESTS_IN_TIME, _TESTS_IN_A_COUNTER = 100, 10_000
_LARGE_PAYLOAD = 4096


class Candidate(NamedTuple):
    field: Field
    relation: Relation
    value: Any
    rows: Rows
    known: Rows
    """The rows of which it can be told."""
    cost: float
    """The log of the number of tests that it is one of (a weighted Bonferroni correction)."""
    is_counter: bool = False

    @property
    def hidden(self) -> bool:
        if self.relation != "is" or self.field.measure in ("type", "extension"):
            return False
        if self.field.attribute in ("data", "options") and self.field.measure != "host":
            return is_private_value(self.field.path, self.value)
        return isinstance(self.value, str) and is_private_text(self.value)

    @property
    def preference(self) -> tuple[Any, ...]:
        """Of conditions that pick the same jobs, the least says it most plainly."""
        field = self.field
        return (
            *(self.is_counter, field.is_time, field.measure == "bytes"),
            *(self.hidden, names_an_id(field.path)),
            *(1.5 if field.level == ROOT else field.level, self.relation in BOUNDS),
            *(
                field.measure != "value",
                len(field.path),
                self.relation,
                field.attribute != "started_at",
            ),
            field.name,
        )


def fewest_of_an_id(affected: int) -> int:
    """The affected jobs that one customer or order needs, since each of them has a few."""
    return max(5, ceil(0.2 * affected))


def rows_that(column: Column, measure: Measure, relation: Relation, value: Any) -> Rows:
    """For any relation but a bound."""
    if relation == "missing":
        return rows_where([each is MISSING for each in column])
    if relation == "present":
        absent = (MISSING, UNKNOWN, None)
        return rows_where([each not in absent for each in column])
    if measure == "item":
        return rows_where([isinstance(each, list) and value in each for each in column])
    return rows_where([each == value for each in column])


class Candidates:
    def __init__(self, table: Table, period: Period) -> None:
        self._table, self._period = table, period
        self.fewest = max(FEWEST_JOBS, ceil(_LEAST_SHARE * table.split))
        """The affected jobs that a factor must cover."""
        self.identifying: list[Field] = []
        """Fields such as a customer's id, which has many values that repeat."""
        self._families = 0
        found = [each for field in table.fields(self.fewest) for each in self._of(field)]
        for clock in period.clocks:
            found += self._bounds(clock, table.known(clock) & period.shared)
        shared_cost = log(max(self._families, 1))
        self.all = [each._replace(cost=each.cost + shared_cost) for each in found]

    def _of(self, field: Field) -> Iterator[Candidate]:
        column, known = self._table.column(field), self._table.known(field)
        types = set(map(type, column))
        if field.path:
            yield from self._presence(field, known)
        if types & _SCALARS:
            yield from self._values(field, known)
        if types & {int, float}:
            yield from self._bounds(field, known)
        for measure in self._measures(field, column, types):
            part = field._replace(measure=measure)
            if measure not in ("items", "characters", "bytes"):
                yield from self._values(part, known)
            if measure not in ("type", "host", "extension"):
                yield from self._bounds(part, self._table.known(part))

    def _measures(self, field: Field, column: Column, types: set[type]) -> Iterator[Measure]:
        if field.attribute not in ("data", "options") or names_a_credential(field.path):
            return
        if len({str, bool, list, dict} & types) + bool({int, float} & types) > 1:
            yield "type"
        if types & {list, Items}:
            yield "item"
        if list in types:
            yield "items"
        texts = {each for each in column if type(each) is str} if str in types else set()
        if any("." in text for text in texts):
            yield "host"
            if not is_private_field(field.path):
                yield "extension"
        # The length of one of a few words would only be a way to list some of them.
        if len(texts) >= _MANY_VALUES and max(map(len, texts)) > 2 * min(map(len, texts)):
            yield "characters"
        if field == Field("data") and dict in types and not self._table.has_partial_data(0):
            sizes = self._table.column(field._replace(measure="bytes"))
            if max(filter(is_number, sizes), default=0) >= _LARGE_PAYLOAD:
                yield "bytes"

    def _presence(self, field: Field, known: Rows) -> Iterator[Candidate]:
        column = self._table.column(field)
        if MISSING in column or None in column:
            self._families += 1
            for relation in ("missing", "present"):
                rows = rows_that(column, "value", relation, None)
                yield Candidate(field, relation, None, rows, known, log(2))

    def _values(self, field: Field, known: Rows) -> Iterator[Candidate]:
        column, split = self._table.column(field), self._table.split
        affected, everywhere = _tally(column[:split], field), _tally(column, field)
        fewest = self.fewest
        if len(everywhere) >= _MANY_VALUES and field.measure != "item":
            fewest = fewest_of_an_id(split)
            is_label = names_an_id(field.path) or str in map(type, everywhere)
            if is_label and len(everywhere) < everywhere.total():
                self.identifying.append(field)
        tests = sum(fewest <= number < known.bit_count() for number in everywhere.values())
        self._families += bool(tests)
        for value, number in affected.most_common(_MOST_VALUES) if tests else ():
            if number >= fewest:
                rows = rows_that(column, field.measure, "is", value)
                yield Candidate(field, "is", value, rows, known, log(tests))

    def _bounds(self, field: Field, known: Rows) -> Iterator[Candidate]:
        column, of_items = self._table.column(field), field.measure == "item"
        is_size = field.measure in ("items", "characters", "bytes")
        if not is_size and (names_an_id(field.path) or is_private_field(field.path)):
            return
        numbers = numbers_in(column, "at-least", of_items)
        distinct = set(numbers.values())
        if len(distinct) < 2 or (not field.is_time and _are_timestamps(distinct)):
            return
        tests = min(len(distinct), _TESTS_IN_A_RANGE)
        is_counter = False
        if field.is_time:
            tests = _TESTS_IN_TIME
        elif len(distinct) >= _MANY_VALUES and self._period.clocks and not of_items:
            is_counter = self._period.may_follow_time(field)
            tests = _TESTS_IN_A_COUNTER if is_counter else tests
        self._families += 1
        for relation in BOUNDS:
            if relation == "at-most":
                numbers = numbers_in(column, relation, of_items)
            for cut, rows in cuts(self._table, numbers, self.fewest):
                value = cut * sign_of(relation)
                yield Candidate(field, relation, value, rows, known, log(2 * tests), is_counter)


def _tally(column: Column, field: Field) -> Counter[Any]:
    """How many jobs have each value."""
    if field.measure != "item":
        return Counter([value for value in column if type(value) in _SCALARS])
    lists = (items for items in column if isinstance(items, list))
    scalars = (dict.fromkeys(i for i in items if type(i) in _SCALARS) for items in lists)
    return Counter(chain.from_iterable(scalars))


def _are_timestamps(numbers: set[float]) -> bool:
    """In seconds or milliseconds, from 2017 to 2096. The job's own times say it better."""
    low, high = min(numbers), max(numbers)
    return any(low >= 1.5e9 * scale and high <= 4e9 * scale for scale in (1, 1000))
