"""Tells a failure to reach the broker from an answer, which alone an investigation keeps."""

from bqflow_widget.actions.repair.values import FinishedRun
from bqflow_widget.api.flow import Flow
from bqflow_widget.api.watch import Update
from bqflow_widget.errors import (
    AuthError,
    BqflowError,
    BrokerUnavailable,
    Cancelled,
    MissingDependency,
    TargetMismatch,
    WaitTimeout,
)
from bqflow_widget.flow.coverage import Coverage
from bqflow_widget.flow.gaps import is_whole
from bqflow_widget.flow.overview.facts import Survey
from bqflow_widget.protocols.checks import Check
from bqflow_widget.protocols.reading import Backend
from bqflow_widget.protocols.task import Task
from bqflow_widget.reading.job_search import Found


def is_answer(result: object, backend: Backend) -> bool:
    """False for a result or an error that is about this connection or this call."""
    match result:
        case BrokerUnavailable() | AuthError() | Cancelled() | MissingDependency():
            return False
        case TargetMismatch() | WaitTimeout(__cause__=BrokerUnavailable()):
            return False
        case Update(connected=False) | FinishedRun(stopped_by="broker"):
            return False
        case list([Check(), *_]):
            return ("connection", "error") not in {(each.name, each.status) for each in result}
    # A limit or a permission leaves gaps too, and those are the same at every reading.
    return not _has_gaps(result) or _is_reachable(backend)


def _has_gaps(result: object) -> bool:
    match result:
        case Flow():
            return not result.complete
        case Found(notes=notes) | Survey(notes=notes):
            return not is_whole(notes)
        case tuple([_, Coverage(notes=notes)]) | tuple([list(), list(notes)]):
            return not is_whole(notes)
    return False


def _is_reachable(backend: Backend) -> bool:
    try:
        backend.reader(Task()).find("0", "bqflow")
    except BqflowError as error:
        return not isinstance(error, BrokerUnavailable | AuthError)
    return True
