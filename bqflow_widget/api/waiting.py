"""Waits for a flow, and tells when waiting is of no more use."""

import time
from collections.abc import Callable
from contextlib import closing

from bqflow_widget.api.flow import Flow
from bqflow_widget.api.watch import Watch
from bqflow_widget.errors import BqflowError, BrokerUnavailable, WaitTimeout
from bqflow_widget.flow.verdict.values import Verdict
from bqflow_widget.flow.wording import sentences
from bqflow_widget.protocols.task import Task

_MAY_PASS = frozenset({"no-worker", "idle-worker", "starved", "stalled", "server"})


class FlowFailed(BqflowError):
    """The flow that was waited for cannot finish. The message is its verdict."""

    def __init__(self, message: str, flow: Flow | None = None) -> None:
        super().__init__(message)
        self.flow = flow
        """As it was last read."""


def is_decided(verdict: Verdict) -> bool:
    return verdict.status in ("done", "failed") or any(
        blocker.cause == "replaced" or (blocker.needs_person and blocker.cause not in _MAY_PASS)
        for blocker in verdict.blockers
    )


def wait_for(
    watch: Watch, is_over: Callable[[Verdict], bool], task: Task, deadline: float, timeout: float
) -> Flow:
    flow, problem = watch.flow, ""
    is_connected = True
    if is_over(flow.why()):
        return flow
    with closing(watch.checks(timeout=max(0.001, deadline - time.monotonic()))) as updates:
        for update in updates:
            flow, problem, is_connected = update.flow, update.problem or "", update.connected
            if is_over(flow.why()):
                return flow
            done = sum(job.succeeded for job in flow.jobs.values())
            task.report("Waiting for the flow", done, len(flow.jobs))
    task.check()
    verdict = flow.why()
    waited = f"After {timeout:g} s the flow is still {verdict.status}."
    cause = None if is_connected else BrokerUnavailable(problem)
    raise WaitTimeout(sentences(waited, verdict.summary, problem)) from cause
