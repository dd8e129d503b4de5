"""Moves stored flows to the error groups that this release gives them.

A group's id comes from the error's words, which a release may read differently, as by masking a
credential. One error would then be two groups, and its open alarm would be raised again.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import sqlalchemy as sql

from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.summary import FlowSummary, summary_of
from bqflow_widget.histories.entries import KeptFlow
from bqflow_widget.histories.queries import Queries, id_of
from bqflow_widget.histories.schema import flows
from bqflow_widget.histories.writing import batches

_WORDS = {"detail", "headline", "error", "error_group", "error_message"}


def regroup(queries: Queries, address: str) -> None:
    groups: defaultdict[str, list[KeptFlow]] = defaultdict(list)
    for flow in queries.unfinished(address):
        if flow.error_group:
            groups[flow.error_group].append(flow)
    for group, kept in groups.items():
        if _moved(queries, kept[:1]):
            moved: dict[int, FlowSummary] = {}
            for batch in batches(kept):
                moved |= _moved(queries, batch)
            with queries.database.writing() as connection:
                _reword(connection, group, moved)


def _moved(queries: Queries, kept: Sequence[KeptFlow]) -> dict[int, FlowSummary]:
    """Those whose error now has another group, or other words."""
    stored = {id_of(flow): (flow.error_group, flow.headline) for flow in kept}
    judged = {flow: summary_of(Analysis(seen)) for flow, seen in queries.last_seen(stored).items()}
    return {
        flow: now
        for flow, now in judged.items()
        if now.error_group and (now.error_group, now.headline) != stored[flow]
    }


def _reword(connection: sql.Connection, group: str, moved: Mapping[int, FlowSummary]) -> None:
    for flow, summary in moved.items():
        stored = connection.scalar(sql.select(flows.c.summary).where(flows.c.id == flow))
        if stored and stored["error_group"] == group:  # Another monitor may have come first.
            words = stored | summary.model_dump(include=_WORDS)
            connection.execute(flows.update().where(flows.c.id == flow).values(summary=words))
