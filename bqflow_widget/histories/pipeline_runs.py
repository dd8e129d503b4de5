"""Finds the other runs of a flow's pipeline: by its root's name, or else by queues and shape."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sql

from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.job import ABSENT, UNFINISHED
from bqflow_widget.flow.pipelines import (
    Names,
    are_named_alike,
    are_named_by_run,
    names_of,
    shape_of,
)
from bqflow_widget.flow.snapshot import LONGEST_DURATION, EarlierRun, Snapshot, StageTimes
from bqflow_widget.flow.timing.stages import ENOUGH_RUNS, at_most, stage_of, stage_times
from bqflow_widget.flow.timing.usual import RUNS_COMPARED
from bqflow_widget.histories.entries import hashed, new_id, pipeline_of
from bqflow_widget.histories.schema import flows, stages

_MOST_STAGES = 200
_CANDIDATES = 200
_QUEUES_CHECKED = 20


def pipeline_columns(graph: Graph) -> dict[str, Any]:
    """What a flow's row holds, so that the other runs of its pipeline find it."""
    snapshot = graph.snapshot
    return {
        "pipeline": pipeline_of(snapshot),
        "root_queue": _root_queue(snapshot),
        "shape": _shape(graph),
        "names": names_of(graph),
    }


def stage_rows(flow: int, graph: Graph) -> list[dict[str, Any]]:
    return [{"flow": flow, **vars(stage)} for stage in at_most(_MOST_STAGES, stage_times(graph))]


def earlier_runs(connection: sql.Connection, snapshot: Snapshot) -> tuple[EarlierRun, ...]:
    """The latest runs that began before this one and completed."""
    pipeline = pipeline_of(snapshot)
    query = sql.select(*flows.c["id", "pipeline", "duration"]).where(*_done_before(snapshot))
    query = query.where(same_pipeline(connection, snapshot))
    runs = connection.execute(query.order_by(flows.c.created_at.desc()).limit(RUNS_COMPARED)).all()
    times: defaultdict[int, list[StageTimes]] = defaultdict(list)
    ours = stages.c.flow.in_([run.id for run in runs])
    for row in connection.execute(sql.select(stages).where(ours)):
        fields = row._asdict()
        times[fields.pop("flow")].append(StageTimes(**fields))
    return tuple(
        EarlierRun(
            stages=tuple(times[run.id]),
            duration=run.duration and min(run.duration, LONGEST_DURATION),
            by_shape=run.pipeline != pipeline,
        )
        for run in runs
        if run.id in times
    )


def may_have_an_eta(connection: sql.Connection, snapshot: Snapshot) -> bool:
    """Needs only the root, and so no more than a part of the flow."""
    return _are_enough(connection, snapshot, flows.c.root_queue == _root_queue(snapshot))


def same_pipeline(connection: sql.Connection, snapshot: Snapshot) -> sql.ColumnElement[bool]:
    """Runs of the same name say more than others, as one customer's may always be slow."""
    namesakes = flows.c.pipeline == pipeline_of(snapshot)
    if _are_enough(connection, snapshot, namesakes):
        return namesakes
    return namesakes | flows.c.id.in_(_of_the_same_shape(connection, Graph(snapshot)))


def began_at(snapshot: Snapshot) -> datetime:
    return snapshot.jobs[snapshot.root].created_at or snapshot.captured_at


def _of_the_same_shape(connection: sql.Connection, graph: Graph) -> list[int]:
    snapshot, own = graph.snapshot, names_of(graph)
    shape = _shape(graph)
    runs = _nearest(connection, snapshot, shape)
    is_partial = any(job.state in ABSENT or job.state in UNFINISHED for job in graph.jobs.values())
    if is_partial and not any(run.status == "done" for run in runs):
        runs += _nearest(connection, snapshot, _final_shape(connection, graph) or shape)
    alike = {run.id for run in runs if are_named_alike(own, Names(*run.names))}
    done = [run for run in runs if run.status == "done"]
    others = [run.pipeline for run in done if run.id not in alike]
    needs_more = len(done) - len(others) < ENOUGH_RUNS
    if needs_more and shape_of(graph).is_telling and are_named_by_run(others):
        return [run.id for run in runs]
    return list(alike)


def _nearest(connection: sql.Connection, snapshot: Snapshot, shape: int) -> list[Any]:
    created, start = flows.c.created_at, began_at(snapshot)
    query = sql.select(*flows.c["id", "status", "pipeline", "names"]).where(flows.c.shape == shape)
    query = query.where(flows.c.pipeline != pipeline_of(snapshot))
    earlier = query.where(created <= start).order_by(created.desc())
    sides: Sequence[sql.Executable] = (
        earlier.where(flows.c.status == "done").limit(_CANDIDATES),
        earlier.where(flows.c.status != "done").limit(RUNS_COMPARED),
        query.where(created > start).order_by(created).limit(RUNS_COMPARED),
    )
    return [run for side in sides for run in connection.execute(side)]


def _final_shape(connection: sql.Connection, graph: Graph) -> int | None:
    """That of the last run with these queues, as jobs may be yet to come, or gone already."""
    queues = sorted({stage_of(job)[0] for job in graph.jobs.values()} - {""})[:_QUEUES_CHECKED]
    query = sql.select(flows.c.shape).where(
        flows.c.root_queue == _root_queue(graph.snapshot),
        *_done_before(graph.snapshot),
        *(sql.exists().where(stages.c.flow == flows.c.id, stages.c.queue == q) for q in queues),
    )
    shape: int | None = connection.scalar(query.order_by(flows.c.created_at.desc()).limit(1))
    return shape


def _are_enough(
    connection: sql.Connection, snapshot: Snapshot, which: sql.ColumnElement[bool]
) -> bool:
    query = sql.select(flows.c.id).where(which, *_done_before(snapshot)).limit(ENOUGH_RUNS)
    return len(connection.execute(query).all()) == ENOUGH_RUNS


def _done_before(snapshot: Snapshot) -> tuple[sql.ColumnElement[bool], ...]:
    began_earlier = flows.c.created_at < began_at(snapshot)
    return flows.c.status == "done", flows.c.id != new_id(snapshot), began_earlier


def _root_queue(snapshot: Snapshot) -> int:
    return hashed(snapshot.source.address, snapshot.jobs[snapshot.root].queue)


def _shape(graph: Graph) -> int:
    return hashed(graph.snapshot.source.address, *shape_of(graph))
