"""Chooses the conditions that set the affected jobs apart, and that chance does not explain.

A rule is one to three conditions. Each rule after the first must stand out among the jobs that
the earlier rules leave, so a field that merely goes along with the cause is not reported.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from math import log
from operator import and_
from typing import NamedTuple

from bqflow_widget.flow.factors.candidates import BOUNDS, Candidate, Candidates
from bqflow_widget.flow.factors.clusters import Clusters
from bqflow_widget.flow.factors.periods import Period
from bqflow_widget.flow.factors.statistics import evidence, log_p_value
from bqflow_widget.flow.factors.table import Rows, Table
from bqflow_widget.flow.grouping import grouped

# The chance of a rule where there is no cause, and of a needless condition in a true rule.
_FALSE_RULE, _FALSE_PART = log(0.005), log(0.05)
_LEAST_ODDS_RATIO = 3
# A further condition must keep this share of the rule's affected jobs.
_LEAST_KEPT = 0.6
_MOST_RULES, _MOST_CONDITIONS, _MOST_TWINS = 5, 3, 3
_STARTS = 4
_SHORTLIST = 12


class Rule(NamedTuple):
    parts: tuple[Candidate, ...]
    score: float
    """Its evidence, less the cost of having looked for it."""

    @property
    def rows(self) -> Rows:
        return reduce(and_, (part.rows for part in self.parts))


class Search:
    def __init__(self, table: Table, period: Period) -> None:
        self._table, self._period = table, period
        candidates = Candidates(table, period)
        self._all, self._fewest = candidates.all, candidates.fewest
        self._clusters = Clusters(table, candidates.identifying)
        # Each clock keeps all its cuts, since both ends of a window must be on one clock.
        same_rows = grouped(self._all, lambda c: (c.rows, c.known, c.field.is_time and c.field))
        self._distinct = list(map(_plainest, same_rows.values()))
        self.periods_differ = False
        """Whether something stood out that the age of the jobs may explain."""

    def rules(self) -> list[Rule]:
        """Two causes may lose to one field that covers both, so a few first rules are tried."""
        lists = [self._completed(first) for first in self._best(self._table.everyone, [])[:3]]
        return max(lists, key=lambda rules: sum(rule.score for rule in rules), default=[])

    def twins(self, rule: Rule) -> list[Candidate]:
        """Conditions on other fields that pick nearly the same jobs as a part of the rule."""
        on_one_field = grouped(rule.parts, lambda part: part.field).values()
        joined = [_joined(parts, self._table.everyone) for parts in on_one_field]
        alike = [each for each in self._all if any(self._is_twin(each, *to) for to in joined)]
        shown = list(rule.parts)
        # In one large flow, "since 03:12" may really be "from page 380".
        has_time = any(part.field.is_time for part in rule.parts)
        alike = [each for each in alike if has_time or not each.is_counter]
        for each in sorted(alike, key=lambda each: each.preference):
            if not any(_says_the_same(each, other) for other in shown):
                shown.append(each)
        return shown[len(rule.parts) :][:_MOST_TWINS]

    def _is_twin(self, candidate: Candidate, rows: Rows, known: Rows) -> bool:
        scope = candidate.known & known
        hits, _, other_hits, others = self._table.counts(rows, scope)
        differing = self._table.counts(candidate.rows ^ rows, scope)
        smaller_side = min(hits + other_hits, others - other_hits)
        is_near = differing.hits <= 0.05 * hits and differing.other_hits <= 0.1 * smaller_side
        return is_near and hits >= self._fewest and smaller_side > 0

    def _completed(self, first: Rule) -> list[Rule]:
        rules, scope = [first], self._table.everyone & ~first.rows
        while len(rules) < _MOST_RULES and (found := self._best(scope, rules)):
            rules.append(found[0])
            scope &= ~found[0].rows
        # A later rule may cover an earlier one, as "since 03:12" covers a deploy at 03:20.
        for rule in rules[:-1]:
            rest = [other for other in rules if other is not rule]
            left = reduce(and_, (~other.rows for other in rest), self._table.everyone)
            if self._table.counts(rule.rows, left).hits < self._fewest:
                rules = rest
        return rules

    def _best(self, scope: Rows, earlier: Sequence[Rule]) -> list[Rule]:
        """The rules that hold up within these rows, the best first."""
        # Where the risk rises with a number, a second cut of it says nothing new.
        used = {p.field for rule in earlier for p in rule.parts if p.relation in BOUNDS}
        ranked = [each for each in self._ranked(scope, self._fewest) if each.field not in used]
        sound = [each for each in ranked[:_SHORTLIST] if self._holds_up([each], scope)]
        # The start of an outage may show little until its end is added.
        times = [each for each in ranked if each.field.is_time]
        starts = dict.fromkeys([*sound[:_STARTS], *ranked[:_STARTS], *times[:1]])
        rules = [rule for start in starts for rule in self._grown(start, scope)]
        rules.sort(key=lambda rule: -rule.score)
        return [same[0] for same in grouped(rules, lambda rule: rule.rows).values()]

    def _ranked(self, scope: Rows, fewest: float) -> list[Candidate]:
        """The best cut of each number, and every other condition that has enough jobs."""
        affected = self._table.affected & scope
        if affected.bit_count() < fewest:
            return []
        scored = []
        totals: dict[Rows, tuple[int, int]] = {}
        for each in self._distinct:
            rows = each.rows & each.known
            if (hits := (rows & affected).bit_count()) < fewest:
                continue
            if each.known not in totals:
                totals[each.known] = self._table.counts(0, scope & each.known)[1::2]
            here, elsewhere = totals[each.known]
            if strength := evidence(hits, here, (rows & scope).bit_count() - hits, elsewhere):
                scored.append((strength - each.cost, each))
        scored.sort(key=lambda pair: -pair[0])
        best: dict[object, Candidate] = {}
        for _, each in scored:
            best.setdefault(each[:2] if each.relation in BOUNDS else each[:3], each)
        return list(best.values())

    def _grown(self, start: Candidate, scope: Rows) -> Iterator[Rule]:
        """The longest rule from this start that holds up, if any does."""
        steps = [self._rule((start,), scope)]
        while len(steps[-1].parts) < _MOST_CONDITIONS and (
            more := self._narrowed(steps[-1], scope)
        ):
            steps.append(more)
        for rule in reversed(steps):
            if self._holds_up(rule.parts, scope):
                yield rule
                return

    def _narrowed(self, rule: Rule, scope: Rows) -> Rule | None:
        within = scope & rule.rows
        fewest = max(self._fewest, _LEAST_KEPT * (within & self._table.affected).bit_count())
        ranked = self._ranked(within, fewest)
        for each in [c for c in ranked if all(_adds_to(c, part) for part in rule.parts)][:_STARTS]:
            longer = self._rule((*rule.parts, each), scope)
            if longer.score > rule.score and self._is_needed(each, rule.parts, scope):
                return longer
        return None

    def _rule(self, parts: tuple[Candidate, ...], scope: Rows) -> Rule:
        counts = self._table.counts(*_joined(parts, scope))
        return Rule(parts, evidence(*counts) - sum(part.cost for part in parts))

    def _holds_up(self, parts: Sequence[Candidate], scope: Rows) -> bool:
        rows, known = _joined(parts, scope)
        if not self._is_unlikely(rows, known, _FALSE_RULE - sum(part.cost for part in parts)):
            return False
        # It must also be true that the affected jobs as a whole match more often.
        if not evidence(*self._table.counts(*_joined(parts, self._table.everyone))):
            return False
        rests = ((part, [each for each in parts if each is not part]) for part in parts)
        return all(self._is_needed(part, rest, scope) for part, rest in rests)

    def _is_needed(self, part: Candidate, rest: Sequence[Candidate], scope: Rows) -> bool:
        """Whether it stands out among the jobs that meet the rest of its rule."""
        within = reduce(and_, (each.rows & each.known for each in rest), scope & part.known)
        most = _FALSE_PART - part.cost
        if not self._is_unlikely(part.rows, within, most):
            return False
        is_explained = self._period.explains(part.field, part.rows, within, most)
        self.periods_differ |= is_explained and not rest
        return not is_explained

    def _is_unlikely(self, rows: Rows, scope: Rows, most: float) -> bool:
        counts = self._table.counts(rows, scope)
        if counts.odds_ratio < _LEAST_ODDS_RATIO or log_p_value(counts) > most:
            return False
        return log_p_value(counts.divided(self._clusters.design_effect(rows, scope))) <= most


def _joined(parts: Sequence[Candidate], scope: Rows) -> tuple[Rows, Rows]:
    """The rows that meet every part, and those of the scope of which that can be told."""
    return reduce(and_, (p.rows for p in parts)), reduce(and_, (p.known for p in parts), scope)


def _adds_to(one: Candidate, other: Candidate) -> bool:
    if one.field != other.field:
        return not (one.field.is_time and other.field.is_time)
    return one.relation == "is" or one.relation != other.relation


def _plainest(same: Sequence[Candidate]) -> Candidate:
    if len(same) == 1:
        return same[0]
    return min(same, key=lambda each: each.preference)._replace(cost=min(c.cost for c in same))


def _says_the_same(one: Candidate, other: Candidate) -> bool:
    """As a field does, and a field inside it, or the parent's copy of it."""
    if one.field.is_time and other.field.is_time:
        return True
    shorter, longer = sorted((one.field.path, other.field.path), key=len)
    return one.field.attribute == other.field.attribute and longer[: len(shorter)] == shorter
