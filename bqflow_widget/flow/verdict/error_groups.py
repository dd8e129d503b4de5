"""Groups jobs whose errors mean the same."""

import re
from collections.abc import Iterable, Sequence
from hashlib import sha256

from bqflow_widget.flow.child_failure import failed_child
from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.stacks import thrown
from bqflow_widget.flow.verdict.error_bodies import without_bodies
from bqflow_widget.flow.verdict.error_patterns import MASK, pattern_of
from bqflow_widget.flow.verdict.values import ErrorGroup
from bqflow_widget.flow.wording import one_line

_COMPARED = 2000
_SHOWN = 300
_FRAME = re.compile(r"\n[ \t]+at .*")
# Letters, since a pattern masks numbers and hexadecimal ids.
_HEX, _ID_LETTERS = "0123456789abcdef", "ghijklmnopqrstuv"
_STAND_IN = re.compile(r"\(text removed, group ([g-v]{12})\)$")


def error_text(job: Job, width: int = _SHOWN) -> str:
    """On one line. An error with no message gives its class."""
    said = job.error or job.pending_failure or ""
    return one_line(_FRAME.sub("", said) if said.strip() else thrown(job.stack), width)


def error_pattern(job: Job) -> str:
    """It depends on this job alone, so it is the same in any flow, list or file."""
    text = error_text(job, _COMPARED)
    if child := failed_child(job):
        text = text.replace(f" {child.key} failed", f" {MASK} failed", 1)
    # A very short id is as likely to be a word of the message.
    if len(job.id) > 3 and not job.id.isdigit() and job.id in text:
        text = re.sub(rf"(?<!\w){re.escape(job.id)}(?!\w)", MASK, text)
    return pattern_of(text)


def pattern_words(pattern: str) -> str:
    """Unlike `ErrorGroup.message`, it is the same whichever of the group's jobs were read."""
    return one_line(pattern, _SHOWN)


def stand_in(label: str, group: str) -> str:
    """Replaces an error in a redacted investigation, and has the same `group_id`."""
    letters = group.translate(str.maketrans(_HEX, _ID_LETTERS))
    return f"error {label} (text removed, group {letters})"


def group_id(pattern: str) -> str:
    if redacted := _STAND_IN.search(pattern):
        return redacted[1].translate(str.maketrans(_ID_LETTERS, _HEX))
    return sha256(pattern.encode()).hexdigest()[:12]


def group_by_error(jobs: Iterable[Job]) -> dict[str, list[Job]]:
    """By `error_pattern`."""
    return grouped(jobs, error_pattern)


def error_groups(jobs: Iterable[Job]) -> list[ErrorGroup]:
    """Largest first."""
    groups = [error_group(pattern, members) for pattern, members in group_by_error(jobs).items()]
    return sorted(groups, key=lambda group: -len(group.keys))


def error_group(pattern: str, jobs: Sequence[Job]) -> ErrorGroup:
    texts = {error_text(job, _COMPARED) for job in jobs}
    shared = without_bodies(texts.pop()) if len(texts) == 1 else pattern
    return ErrorGroup(
        id=group_id(pattern),
        message=one_line(shared, _SHOWN),
        example=error_text(jobs[0], _COMPARED),
        keys=tuple(job.key for job in jobs),
    )
