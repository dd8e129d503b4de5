"""A cause in plain words, for the headings of lists and alarms."""

from typing import NamedTuple

from bqflow_widget.flow.verdict.values import Cause
from bqflow_widget.flow.wording import one_line


class _Words(NamedTuple):
    label: str
    heading: str


_WORDS: dict[Cause, _Words] = {
    "will-fail": _Words("will fail", "A job is marked to fail"),
    "failed": _Words("failed", "A job failed"),
    "missing": _Words("missing job", "Waiting for a job that is gone"),
    "lost": _Words("lost job", "The broker has lost track of a job"),
    "expired": _Words("ttl ended", "A job's ttl has ended"),
    "stranded": _Words("not woken", "A parent is still blocked, with no child left to wait for"),
    "parked": _Words("no children", "Waiting for children that were never added"),
    "cycle": _Words("cycle", "Jobs wait for each other"),
    "server": _Words("server", "The server refuses the workers' writes"),
    "paused": _Words("paused", "Jobs are paused"),
    "no-worker": _Words("no worker", "No worker is connected"),
    "stalled": _Words("stalled", "A job has stalled"),
    "hung": _Words("hung", "A job is running far longer than usual"),
    "idle-worker": _Words("idle worker", "Workers are connected but take no jobs"),
    "starved": _Words("starved", "Newer jobs keep going first"),
    "scheduler": _Words("scheduler", "A scheduler's jobs are not running"),
    "unknown": _Words("unknown", "The cause is not known"),
    "rate-limited": _Words("rate limit", "Waiting for the rate limit"),
    "concurrency": _Words("concurrency", "Waiting for the concurrency limit"),
    "backlog": _Words("backlog", "Waiting for a free worker"),
    "backoff": _Words("backoff", "Waiting for the next attempt"),
    "delayed": _Words("delayed", "A job is delayed"),
    "active": _Words("active", "A job is running"),
    "replaced": _Words("replayed", "Replaced by a replay"),
}


def cause_label(cause: Cause) -> str:
    """A word or two, for a tag beside a sentence that says the rest."""
    return _WORDS[cause].label


def heading(cause: Cause | None, detail: str, width: int = 200) -> str:
    """`detail` is a `FlowSummary`'s: the error of a failure, or else a queue."""
    detail = one_line(detail, width)
    if cause is None:
        return f"Finished with {detail}" if detail else ""
    words = _WORDS[cause].heading
    if not detail:
        return words
    return f"{words}: {detail}" if cause in ("failed", "will-fail") else f"{words} (queue {detail})"
