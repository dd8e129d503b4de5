"""Goes through the jobs of queues in pages, by the index that each state has."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from bqflow_widget.brokers.bullmq.postgres.connection import Statement
from bqflow_widget.brokers.bullmq.postgres.database import Reads
from bqflow_widget.brokers.bullmq.postgres.places import INDEXES, Index, Place
from bqflow_widget.flow.grouping import grouped

_LOWEST, _HIGHEST = -(2**63), 2**63 - 1


class Filter(NamedTuple):
    condition: str = "true"
    """On `job`. Its values begin with $2."""
    values: Sequence[object] = ()
    cost: str | None = None
    """As how many jobs a `job` counts, where the condition takes much longer for some."""


class Walk:
    """A page begins after the last job of the page before, so its cost does not grow with depth.

    It belongs in one instant, where no job moves and the sizes are exact.
    """

    def __init__(
        self,
        reads: Reads,
        sizes: Mapping[Place, int],
        filters: Mapping[str, Filter],
        newest_first: Collection[str] = (),
    ) -> None:
        self._reads, self._filters, self._newest_first = reads, filters, newest_first
        self._after: dict[Place, Sequence[int]] = {}
        self.left = {place: size for place, size in sizes.items() if size}
        """How many jobs of each place are still to be looked at."""
        self.passed = 0

    def in_order(self, length: int) -> Iterator[list[str]]:
        """Pages that finish one place before they begin the next."""
        while self.left:
            lengths, room = {}, length
            for place, size in self.left.items():
                if room:
                    lengths[place] = min(size, room)
                    room -= lengths[place]
            yield self.page(lengths)

    def in_turns(self, length: int) -> list[str]:
        """One page, with an equal share for every place that is left."""
        return self.page(dict.fromkeys(self.left, max(1, length // len(self.left))))

    def page(self, lengths: Mapping[Place, int]) -> list[str]:
        """Of so many more jobs in each place, the keys of those that pass the filter."""
        by_state = grouped(lengths, lambda place: place[1])
        statements = [
            self._statement(state, {place: lengths[place] for place in places})
            for state, places in by_state.items()
        ]
        keys: list[str] = []
        for state, rows in zip(by_state, self._reads.ask(statements), strict=True):
            for queue, passed, last, ids in rows:
                place = queue, state
                keys += (f"{queue}:{job_id}" for job_id in ids or ())
                self.passed += passed
                self.left[place] -= passed
                self._after[place] = last
                if last is None or self.left[place] <= 0:
                    del self.left[place]
        return keys

    def _statement(self, state: str, lengths: Mapping[Place, int]) -> Statement:
        index, backwards, wanted = INDEXES[state], state in self._newest_first, self._filters[state]
        start = (index.highest, _HIGHEST) if backwards else (index.lowest, _LOWEST)
        pages = []
        for place, length in lengths.items():
            rank, seq = self._after.get(place, start)
            pages.append(
                {
                    "queue": place[0],
                    "rank": rank,
                    "seq": seq,
                    "length": min(length, self.left[place]),
                }
                | {"room": length, "is_first": place not in self._after}
            )
        return Statement(_page_sql(index, wanted, backwards), [pages, *wanted.values])


def _page_sql(index: Index, wanted: Filter, backwards: bool) -> str:
    rank = index.rank
    columns = list(dict.fromkeys([rank, "seq"]))
    position = ", ".join(columns)
    after = "page.seq" if rank == "seq" else "page.rank, page.seq"
    order = ", ".join(f"{name} DESC" if backwards else name for name in columns)
    # Only one bound on each side, or the scan may start from the wrong one.
    bounds = (
        f"({position}) < ({after}) AND {rank} >= {index.lowest}"
        if backwards
        else f"({position}) > ({after}) AND {rank} <= {index.highest}"
    )
    own = f"SELECT * FROM job WHERE queue = page.queue AND {index.predicate}"
    jobs = f"SELECT * FROM ({own} AND {bounds} ORDER BY {order} LIMIT page.length) job"
    # No comparison finds a row whose time was erased, so the first page has them all.
    unranked = f"{own} AND {rank} IS NULL AND page.is_first"
    if wanted.cost:
        spent = f"sum({wanted.cost}) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
        jobs = f"""
            SELECT * FROM (SELECT *, coalesce({spent}, 0) AS spent FROM ({jobs}) job) job
            WHERE spent < page.room
        """
        unranked = f"SELECT *, 0 FROM ({unranked}) job"
    last = "min" if backwards else "max"
    return f"""
        SELECT page.queue, found.* FROM json_to_recordset($1)
            page (queue text, rank int8, seq int8, length int8, room int8, is_first bool),
        LATERAL (
            SELECT count(*),
                {last}(ARRAY[{rank}, seq]) FILTER (WHERE {rank} IS NOT NULL),
                json_agg(id) FILTER (WHERE {wanted.condition})
            FROM ({jobs} UNION ALL {unranked}) job
        ) found
    """
