"""Jobs of one flow or one customer often fail together, and are then fewer witnesses than jobs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress, pairwise
from random import Random
from typing import Any, NamedTuple

from bqflow_widget.flow.factors.candidates import fewest_of_an_id
from bqflow_widget.flow.factors.fields import Field
from bqflow_widget.flow.factors.table import Rows, Table
from bqflow_widget.flow.grouping import grouped

# Below this, the jobs of a cluster fail about as independently as any others.
_LEAST_INFLATION = 1.2


class _Spread(NamedTuple):
    inflation: float
    """The variance of the clusters' failures, against that of independent jobs."""
    pairs: list[tuple[int, int]]
    """Of rows that share a cluster."""


class _Grouping:
    def __init__(self, table: Table, labels: Sequence[Any], may_be_cause: bool) -> None:
        self._table, self._labels, self._may_be_cause = table, labels, may_be_cause
        self._spreads: dict[Rows, _Spread] = {}

    def spread(self, scope: Rows) -> _Spread:
        if scope not in self._spreads:
            rows = list(compress(range(len(self._labels)), self._table.flags(scope)))
            Random(0).shuffle(rows)
            split, labels = self._table.split, self._labels
            clusters = grouped(rows, lambda row: (row,) if labels[row] is None else labels[row])
            rate = sum(row < split for row in rows) / len(rows)
            variance = sum(
                (sum(row < split for row in members) - rate * len(members)) ** 2
                for members in clusters.values()
            )
            pairs = [pair for members in clusters.values() for pair in pairwise(members)]
            self._spreads[scope] = _Spread(variance / (len(rows) * rate * (1 - rate)), pairs)
        return self._spreads[scope]

    def design_effect(self, rows: Rows, scope: Rows) -> float:
        """After Kish: it is 1 for a condition that varies freely inside each cluster."""
        inflation, pairs = self.spread(scope)
        flags = self._table.flags(rows & scope)
        if not pairs or (self._may_be_cause and self._is_one_cluster(flags)):
            return 1
        share = sum(flags) / scope.bit_count()
        differing = sum(flags[one] != flags[other] for one, other in pairs) / len(pairs)
        correlation = max(0, 1 - differing / (2 * share * (1 - share)))
        return 1 + correlation * (inflation - 1)

    def _is_one_cluster(self, flags: bytes) -> bool:
        ((label, size),) = Counter(compress(self._labels, flags)).most_common(1)
        split = self._table.split
        is_large = sum(flags[:split]) >= fewest_of_an_id(split)
        return label is not None and is_large and size >= 0.9 * sum(flags)


class Clusters:
    """One customer may be the cause. One flow is not, since each of its fields would be."""

    def __init__(self, table: Table, identifying: Iterable[Field]) -> None:
        parents = [job.parent for job in table.jobs]
        families = [parents] if parents == table.flows else [parents, table.flows]
        groupings = [_Grouping(table, labels, False) for labels in families if any(labels)]
        for field in identifying:
            labels = [value if type(value) in (str, int) else None for value in table.column(field)]
            groupings.append(_Grouping(table, labels, True))
        self._groupings = [
            each for each in groupings if each.spread(table.everyone).inflation > _LEAST_INFLATION
        ]

    def design_effect(self, rows: Rows, scope: Rows) -> float:
        """How many jobs count as one. `scope` has both lists, and `rows` only some of it."""
        return max([1, *(each.design_effect(rows, scope) for each in self._groupings)])
