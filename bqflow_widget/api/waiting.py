"""When waiting for a flow to finish is of no more use."""

from bqflow_widget.api.flow import Flow
from bqflow_widget.errors import BqflowError
from bqflow_widget.flow.verdict.values import Verdict

_CURED_BY_A_WORKER = frozenset({"no-worker", "idle-worker", "stalled"})


class FlowFailed(BqflowError):
    """The flow that was waited for cannot finish. The message is its verdict."""

    def __init__(self, message: str, flow: Flow | None = None) -> None:
        super().__init__(message)
        self.flow = flow
        """As it was last read."""


def is_decided(verdict: Verdict) -> bool:
    return verdict.status in ("done", "failed") or any(
        blocker.cause == "replaced"
        or (blocker.needs_person and blocker.cause not in _CURED_BY_A_WORKER)
        for blocker in verdict.blockers
    )
