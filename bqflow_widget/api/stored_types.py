"""Every type that an investigation can hold. The names are part of its file format."""

from typing import Any

from bqflow_widget import errors
from bqflow_widget.actions.catalog import make_action
from bqflow_widget.actions.flow_removal import RemovedFlow
from bqflow_widget.actions.preview import Preview
from bqflow_widget.actions.previewed import PreviewedEffects
from bqflow_widget.actions.record import ActionEntry
from bqflow_widget.actions.repair import values as repair
from bqflow_widget.actions.repair.planning import PlannedStep, RepairPlan
from bqflow_widget.api.details import JobDetails
from bqflow_widget.api.flow import Flow, analysis_of
from bqflow_widget.api.repair_outcome import RepairOutcome
from bqflow_widget.api.watch import Update
from bqflow_widget.brokers.bunqueue.admin import crons, dlq, queues, status
from bqflow_widget.brokers.bunqueue.admin.webhooks import Webhook
from bqflow_widget.creation.created import Created, CreatedJob
from bqflow_widget.creation.replay_source import ReplaySource
from bqflow_widget.flow import snapshot
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.coverage import Coverage
from bqflow_widget.flow.job import Job, LogLine, Value
from bqflow_widget.flow.like_jobs import ComparedJobs
from bqflow_widget.flow.overview.facts import Survey, UnreadJobs
from bqflow_widget.flow.overview.queues import QueueOverview
from bqflow_widget.flow.overview.schedulers import ScheduledRun, Scheduler
from bqflow_widget.flow.query import Match
from bqflow_widget.flow.verdict.values import ErrorGroup
from bqflow_widget.investigations.codec import Codec, StoredType, by_its_fields
from bqflow_widget.protocols.action import ActionPlan
from bqflow_widget.protocols.checks import Check
from bqflow_widget.protocols.reading import Event
from bqflow_widget.reading.job_search import Found
from bqflow_widget.reading.tree import FlowNode, flattened, unflattened


def _classes(module: object, base: type) -> list[type]:
    """Those that the module defines."""
    found = (each for each in vars(module).values() if isinstance(each, type))
    return [c for c in found if issubclass(c, base) and c.__module__ == vars(module)["__name__"]]


_BY_THEIR_FIELDS = (
    *[
        kind
        for module in (snapshot, repair, crons, dlq, queues, status)
        for kind in _classes(module, Value)
    ],
    *(ActionEntry, Check, Coverage, Created, CreatedJob, ErrorGroup, Event, Found),
    *(JobDetails, LogLine, Match, PlannedStep, Preview, PreviewedEffects, RemovedFlow),
    *(ComparedJobs, QueueOverview, ScheduledRun, Scheduler, Survey, UnreadJobs),
    *(RepairOutcome, RepairPlan, ReplaySource, Update),
)


def _error_type(kind: type) -> StoredType:
    def to_fields(error: errors.BqflowError) -> dict[str, Any]:
        kept = {name: value for name, value in vars(error).items() if name in _ERROR_FIELDS}
        return {"message": str(error), **kept}

    def from_fields(message: str, **kept: Any) -> Any:
        error = kind(message)
        vars(error).update({name: kept[name] for name in _ERROR_FIELDS if name in kept})
        return error

    return StoredType(kind, to_fields, from_fields)


_ERROR_FIELDS = ("plain", "reason", "job", "preview", "scheduler")


def _plan_without_commands(action: str, job: Job, warnings: list[str]) -> ActionPlan:
    """What to send is never taken from a file. A repair plans it again from the broker."""
    return ActionPlan(make_action(action, {}), job, [], warnings=warnings)


_SPECIAL = (
    StoredType(Flow, lambda flow: {"snapshot": analysis_of(flow).snapshot}, Flow),
    StoredType(FlowNode, flattened, unflattened),
    StoredType(Analysis, lambda analysis: {"snapshot": analysis.snapshot}, Analysis),
    StoredType(
        ActionPlan,
        lambda plan: {"action": plan.action.name, "job": plan.job, "warnings": plan.warnings},
        _plan_without_commands,
    ),
    # The path or query of a webhook's URL is often its password.
    by_its_fields(Webhook)._replace(to_fields=lambda hook: dict(hook) | {"url": hook.origin}),
)

_TYPES = (
    *map(by_its_fields, _BY_THEIR_FIELDS),
    *map(_error_type, _classes(errors, errors.BqflowError)),
    *_SPECIAL,
)
CODEC = Codec(
    {stored.kind.__name__: stored for stored in _TYPES},
    shared={snapshot.Source, snapshot.Facts, QueueOverview},
)
