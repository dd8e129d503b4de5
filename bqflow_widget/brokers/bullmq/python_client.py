"""Where Python's bullmq differs from Node's in what it leaves on the broker."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from bqflow_widget.flow.snapshot import Worker
from bqflow_widget.flow.stacks import PYTHON_START

FIRST_STALL_CHECK = timedelta(seconds=35)
"""A worker makes none until its `stalledInterval` has passed, which is 30 s by default."""
NO_TRACE = ("NoneType: None",)
"""The stack trace of a failure that no exception caused."""

_TOKEN = re.compile(r"[0-9a-f]{32}:\d+")


def holds_lock(token: object) -> bool:
    """Node's tokens begin with a UUID that has dashes."""
    return isinstance(token, str) and bool(_TOKEN.fullmatch(token))


def awaits_first_stall_check(workers: Iterable[Worker], now: datetime) -> bool:
    return any(w.connected_at and now - w.connected_at < FIRST_STALL_CHECK for w in workers)


def plain_reason(reason: str, stack: Sequence[str]) -> str:
    """Version 2 stores the last error as JSON, while its stack trace has the error as it was."""
    from_python = stack == NO_TRACE or (stack and stack[0].startswith(PYTHON_START))
    if from_python and reason.startswith('"') and not stack[-1].endswith(reason):
        with suppress(ValueError):
            return str(json.loads(reason)).encode(errors="replace").decode()
    return reason
