"""Where to cut a column of numbers or times."""

from collections.abc import Iterator
from decimal import ROUND_FLOOR, Context, Decimal
from itertools import compress
from math import floor

from bqflow_widget.flow.factors.conditions import Relation
from bqflow_widget.flow.factors.fields import Column
from bqflow_widget.flow.factors.statistics import evidence
from bqflow_widget.flow.factors.table import Rows, Table, rows_where

Numbers = dict[int, float]
"""By row. They are negated for `at-most`, so that a condition always holds from its cut up."""

_MOST_CUTS = 40
_LARGEST = 1e300
_TIME_STEPS = (3600, 600, 60, 10, 1)


def sign_of(relation: Relation) -> int:
    return 1 if relation == "at-least" else -1


def numbers_in(column: Column, relation: Relation, of_items: bool) -> Numbers:
    """A list stands for its most extreme item."""
    sign = sign_of(relation)
    if not of_items:
        return {row: sign * value for row, value in enumerate(column) if is_number(value)}
    lists = ((row, items) for row, items in enumerate(column) if isinstance(items, list))
    found = ((row, [sign * item for item in items if is_number(item)]) for row, items in lists)
    return {row: max(numbers) for row, numbers in found if numbers}


def is_number(value: object) -> bool:
    return (type(value) is int or type(value) is float) and -_LARGEST < value < _LARGEST


def rows_from(table: Table, numbers: Numbers, cut: float) -> Rows:
    flags = bytearray(len(table.jobs))
    for row, number in numbers.items():
        flags[row] = number >= cut
    return rows_where(flags)


def cuts(table: Table, numbers: Numbers, fewest: int) -> Iterator[tuple[float, Rows]]:
    """The best cut is always at an affected job's value. Of many values, some are tried."""
    affected = sorted(number for row, number in numbers.items() if row < table.split)
    usable = affected[: max(len(affected) - fewest + 1, 0)]
    places = range(_MOST_CUTS) if usable else ()
    chosen = {usable[len(usable) * place // _MOST_CUTS] for place in places}
    ascending = sorted(numbers, key=numbers.__getitem__)
    flags = bytearray(len(table.jobs))
    for cut in sorted(chosen, reverse=True):
        while ascending and numbers[ascending[-1]] >= cut:
            flags[ascending.pop()] = True
        yield cut, rows_where(flags)


def best_cut(table: Table, numbers: Numbers, scope: Rows, rough: float, is_time: bool) -> float:
    """The exact cut, as the roundest number that picks the same jobs."""
    rows = [row for row in compress(range(len(table.jobs)), table.flags(scope)) if row in numbers]
    rows.sort(key=numbers.__getitem__, reverse=True)
    _, affected, _, others = table.counts(0, scope)
    fewest = 0.8 * sum(row < table.split and numbers[row] >= rough for row in rows)
    hits, is_new, best, found = 0, False, 0.0, None
    for seen, row in enumerate(rows, 1):
        if row < table.split:
            hits, is_new = hits + 1, True
        below = numbers[rows[seen]] if seen < len(rows) else None
        if is_new and below != numbers[row] and hits >= fewest:
            is_new = False
            if (strength := evidence(hits, affected, seen - hits, others)) > best:
                best, found = strength, (numbers[row], below)
    cut, below = found or (rough, None)
    return cut if below is None else _roundest(below, cut, is_time)


def _roundest(below: float, cut: float, is_time: bool) -> float:
    """Above `below`, and not above `cut`."""
    if is_time:
        rounded: list[float] = [floor(cut / step) * step for step in _TIME_STEPS]
    else:
        digits = (Context(n, ROUND_FLOOR).plus(Decimal(repr(cut))) for n in range(1, 16))
        rounded = [int(each) if each == int(each) else float(each) for each in digits]
    return next((each for each in rounded if below < each <= cut), cut)
