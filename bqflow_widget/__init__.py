"""Explore, debug and operate job flows on Bunqueue and BullMQ.

What is named here is the public API. Everything else in the package is private.
"""

from typing import TYPE_CHECKING, Any

from bqflow_widget.actions.flow_removal import RemovedFlow
from bqflow_widget.actions.preview import Preview
from bqflow_widget.actions.record import ActionEntry, ActionRecord
from bqflow_widget.actions.repair.values import RepairStep, Skipped, StepResult
from bqflow_widget.api.broker import Broker
from bqflow_widget.api.bunqueue import BunqueueBroker
from bqflow_widget.api.checkup import Checkup
from bqflow_widget.api.comparison import Comparison
from bqflow_widget.api.connect import connect
from bqflow_widget.api.details import JobDetails
from bqflow_widget.api.diff import FlowDiff
from bqflow_widget.api.files import load
from bqflow_widget.api.flow import Flow
from bqflow_widget.api.flow_list import FlowGroup, FlowList
from bqflow_widget.api.flow_plan import FlowPlan
from bqflow_widget.api.history import History, history
from bqflow_widget.api.in_common import InCommon
from bqflow_widget.api.investigation import Investigation, investigation
from bqflow_widget.api.job_handle import JobHandle
from bqflow_widget.api.job_list import JobList
from bqflow_widget.api.job_timeline import JobTimeline
from bqflow_widget.api.overview import Overview
from bqflow_widget.api.problem import Problem
from bqflow_widget.api.repair import Repair, RepairResult
from bqflow_widget.api.repair_outcome import RepairOutcome
from bqflow_widget.api.timing import CriticalPath
from bqflow_widget.api.waiting import FlowFailed
from bqflow_widget.api.watch import Update, Watch
from bqflow_widget.creation.created import Created, CreatedJob
from bqflow_widget.errors import (
    ActionRefused,
    AuthError,
    BqflowError,
    BrokerError,
    BrokerUnavailable,
    Cancelled,
    ConfirmationRequired,
    HistoryError,
    InvalidInput,
    InvestigationError,
    JobFailed,
    JobNotFound,
    MalformedReply,
    MissingDependency,
    NotRecorded,
    OutcomeUnknown,
    TargetMismatch,
    WaitTimeout,
)
from bqflow_widget.flow.coverage import Coverage
from bqflow_widget.flow.diff.compare import JobChange
from bqflow_widget.flow.factors.values import Factor
from bqflow_widget.flow.graph import Edge
from bqflow_widget.flow.job import Failure, Job, LogLine, Transition
from bqflow_widget.flow.overview.queues import QueueOverview
from bqflow_widget.flow.overview.schedulers import ScheduledRun, Scheduler
from bqflow_widget.flow.query import Match
from bqflow_widget.flow.snapshot import Finding, Replacement
from bqflow_widget.flow.summary import FlowSummary
from bqflow_widget.flow.timing.critical_path import Step
from bqflow_widget.flow.timing.usual import Stage
from bqflow_widget.flow.verdict.values import Blocker, ErrorGroup, Eta, Remedy, Verdict
from bqflow_widget.histories.entries import KeptFlow
from bqflow_widget.investigations.entries import Entry
from bqflow_widget.protocols.checks import Check
from bqflow_widget.protocols.reading import Event
from bqflow_widget.protocols.task import Progress
from bqflow_widget.reading.tree import FlowNode, FlowTree

if TYPE_CHECKING:
    from bqflow_widget.widget.explorer import FlowExplorer, explore

__all__ = [
    "ActionEntry",
    "ActionRecord",
    "ActionRefused",
    "AuthError",
    "Blocker",
    "BqflowError",
    "Broker",
    "BrokerError",
    "BrokerUnavailable",
    "BunqueueBroker",
    "Cancelled",
    "Check",
    "Checkup",
    "Comparison",
    "ConfirmationRequired",
    "Coverage",
    "Created",
    "CreatedJob",
    "CriticalPath",
    "Edge",
    "Entry",
    "ErrorGroup",
    "Eta",
    "Event",
    "Factor",
    "Failure",
    "Finding",
    "Flow",
    "FlowDiff",
    "FlowExplorer",
    "FlowFailed",
    "FlowGroup",
    "FlowList",
    "FlowNode",
    "FlowPlan",
    "FlowSummary",
    "FlowTree",
    "History",
    "HistoryError",
    "InCommon",
    "InvalidInput",
    "Investigation",
    "InvestigationError",
    "Job",
    "JobChange",
    "JobDetails",
    "JobFailed",
    "JobHandle",
    "JobList",
    "JobNotFound",
    "JobTimeline",
    "KeptFlow",
    "LogLine",
    "MalformedReply",
    "Match",
    "MissingDependency",
    "NotRecorded",
    "OutcomeUnknown",
    "Overview",
    "Preview",
    "Problem",
    "Progress",
    "QueueOverview",
    "Remedy",
    "RemovedFlow",
    "Repair",
    "RepairOutcome",
    "RepairResult",
    "RepairStep",
    "Replacement",
    "ScheduledRun",
    "Scheduler",
    "Skipped",
    "Stage",
    "Step",
    "StepResult",
    "TargetMismatch",
    "Transition",
    "Update",
    "Verdict",
    "WaitTimeout",
    "Watch",
    "connect",
    "explore",
    "history",
    "investigation",
    "load",
]


def __getattr__(name: str) -> Any:
    # The widget stack takes long to import, and scripts and the command line do not need it.
    if name in ("explore", "FlowExplorer"):
        from bqflow_widget.widget import explorer

        return getattr(explorer, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
