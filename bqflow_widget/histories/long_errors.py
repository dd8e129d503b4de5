"""Shortens the errors that a history stores, since one may quote a whole response or file."""

from collections.abc import Iterable
from itertools import accumulate, takewhile

from msgspec.structs import replace

from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Snapshot
from bqflow_widget.flow.verdict.error_groups import error_pattern, error_text

_ERROR = 4000
_STACK = 8000
_STACK_LINE = 2000
_EARLIER_ATTEMPTS = 8000
"""Characters for all of a job's earlier errors, and as many for their stacks."""
_LEAST = 200
_CUT = "… (cut by the history)"


def with_short_errors(snapshot: Snapshot) -> Snapshot:
    """Mask it first, since half a credential may not be recognised."""
    short = {
        key: _shortened(job)
        for key, job in snapshot.jobs.items()
        if job.error or job.pending_failure or job.stack or job.earlier_stacks or job.attempts
    }
    return snapshot.model_copy(update={"jobs": {**snapshot.jobs, **short}}) if short else snapshot


def _shortened(job: Job) -> Job:
    per_stack = _share(len(job.earlier_stacks))
    per_entry = _share(sum(bool(entry.error) for entry in job.timeline))
    field = "error" if job.error else "pending_failure"
    short = replace(
        job,
        error=job.error and _cut(job.error, _ERROR),
        pending_failure=job.pending_failure and _cut(job.pending_failure, _ERROR),
        stack=_cut_stack(job.stack, _STACK),
        earlier_stacks=tuple(_cut_stack(stack, per_stack) for stack in job.earlier_stacks),
        timeline=tuple(
            entry._replace(error=entry.error and _cut(entry.error, per_entry))
            for entry in job.timeline
        ),
    )
    is_cut = getattr(short, field) != getattr(job, field)
    if is_cut and error_pattern(short) != error_pattern(job):
        # Frames or indentation filled the part that was kept. It must stay in its error group.
        return replace(short, **{field: _cut(error_text(job, 2 * _ERROR), _ERROR)})
    return short


def _share(attempts: int) -> int:
    return min(_ERROR, max(_LEAST, _EARLIER_ATTEMPTS // max(1, attempts)))


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - len(_CUT)] + _CUT


def _cut_stack(stack: tuple[str, ...], most: int) -> tuple[str, ...]:
    """Keeps both ends, since JavaScript puts the message first, and Python last."""
    if sum(map(len, stack)) + len(stack) <= most:
        return stack
    lines = [_cut(line, min(_STACK_LINE, most // 3)) for line in stack]
    if sum(map(len, lines)) + len(lines) <= most:
        return tuple(lines)
    room = (most - len(_CUT) - 1) // 2
    head, tail = _fitting(lines, room), _fitting(reversed(lines), room)
    return (*lines[:head], _CUT, *lines[len(lines) - tail :])


def _fitting(lines: Iterable[str], room: int) -> int:
    lengths = accumulate(len(line) + 1 for line in lines)
    return sum(1 for _ in takewhile(lambda length: length <= room, lengths))
