"""What BullMQ's counters and stack traces tell of a job's attempts, on any storage."""

import re
from collections.abc import Sequence
from typing import Any

from bqflow_widget.brokers.bullmq.python_client import NO_TRACE, plain_reason
from bqflow_widget.flow.stacks import thrown

# BullMQ fails these with UnrecoverableError itself, and no handler had a say.
_BROKERS_OWN = re.compile(
    r"job (stalled|started) more than allowable limit|child \S.* failed$"
    r"|Cannot complete job \S.* because it has at least one failed child"
)


def add_errors(fields: dict[str, Any], reason: str | None, traces: Sequence[object]) -> None:
    """`fields` already has the state, the attempts and the options. Traces come oldest first."""
    state = fields["state"]
    stacks = [tuple(str(trace).splitlines()) for trace in traces]
    if state != "completed" and (reason or state == "failed"):
        stack = stacks.pop() if stacks else ()
        reason = reason and plain_reason(reason, stack)
        fields["error"] = reason or None
        fields["stack"] = () if stack == NO_TRACE else stack
        if state == "failed" and not _BROKERS_OWN.match(reason or "") and _gave_up(fields):
            fields["gave_up"] = True
    if stacks:
        fields["earlier_stacks"] = tuple(stacks)


def add_deferrals(fields: dict[str, Any], started: int, ended: int, stalled: int) -> None:
    """Runs that ended in neither a result, an error nor a stall: the handler gave the job back."""
    state = fields["state"]
    # A retry by hand can reset the count of failures, but leaves their traces.
    traces = len(fields.get("earlier_stacks", ())) + bool(fields.get("stack"))
    ended = max(ended, traces + (state == "completed"))
    if (number := started - ended - stalled - (state == "active")) > 0:
        fields["deferrals"] = number


def _gave_up(fields: dict[str, Any]) -> bool:
    if thrown(fields["stack"]).partition(":")[0].endswith("UnrecoverableError"):
        return True
    # A subclass has its own name, and a back-off strategy can refuse another attempt.
    spare = 0 < fields.get("attempts", 0) < fields.get("max_attempts", 1)
    return spare and "maxStartedAttempts" not in fields.get("options", ())
