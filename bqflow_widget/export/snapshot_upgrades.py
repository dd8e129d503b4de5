"""Turns the document of each older version into that of the next.

The phrases here are those that old files hold, so they stay when today's wording changes.
"""

import re
from collections.abc import Callable
from datetime import timedelta
from typing import Any

Document = dict[str, Any]

_V1_GAPS = {
    "queue-refused": r"Redis refused to show the queue: (?P<error>.*)\.",
    "queues-failed": r"The queues could not be read\. (?P<error>.*)",
    "workers-failed": r"The workers could not be read\. (?P<error>.*)",
    "workers-refused": r"Workers cannot be listed: .*",
    "workers-on-primary": r"Workers connect to the primary, .*",
    "stall-settings-failed": r"Stall settings could not be read\. (?P<error>.*)",
    "stall-detection-off": r"Stall detection is off, .*",
    "limits-failed": r"The limits could not be read\. (?P<error>.*)",
    "limits-need-tcp": r"Rate and concurrency limits can only .*",
    "group-failed": r"A group could not be read\. (?P<error>.*)",
    "groups-need-tcp": r"Whether a job's group is paused .*",
    "other": r"(?P<error>.*)",
}
_V1_LIMITERS = {
    "by hand": "manual",
    "window": "worker",
    " per ": "fixed-window",
    "": "token-bucket",
}
_V1_SECONDS = {"ms": 0.001, "s": 1, "min": 60, "h": 3600, "days": 86_400}


def _from_version_1(document: Document) -> None:
    """Version 1 held advice, and kept some facts only in sentences."""
    rules = document["source"].get("rules", {})
    bullmq = document["source"]["kind"] == "BullMQ"
    rules.pop("lifetime_note", None)
    rules["stores_types"] = document["source"]["kind"] == "Bunqueue"
    if rules.pop("missing_advice", None):
        rules["loses_jobs_by"] = "eviction" if bullmq else "removal"
    if rules.pop("stranded_advice", None):
        rules["strands_jobs_by"] = "reused-id" if bullmq else "lost-completion"
    for queue in document.get("facts", {}).get("queues", {}).values():
        queue["unseen"] = [_v1_gap(sentence) for sentence in queue.get("unseen", ())]
        if queue.get("rate_limit"):
            queue["rate_limit"] = _v1_rate_limit(queue["rate_limit"])
    for note in document.get("notes", ()):
        if cap := re.match(r"Reading stopped at max_jobs=([\d,]+),", note["message"]):
            document["capped_at"] = int(cap[1].replace(",", ""))
        if note["code"] == "redacted" and "(like errors share a letter)" in note["message"]:
            document["errors_redacted"] = True


def _v1_gap(sentence: str) -> Document:
    matches = ((kind, re.fullmatch(form, sentence, re.DOTALL)) for kind, form in _V1_GAPS.items())
    return next({"kind": kind, **match.groupdict()} for kind, match in matches if match)


def _v1_rate_limit(words: str) -> Document:
    """From such as "1,000 jobs per 1 h 30 min"."""
    pairs = re.findall(r"(?<!\S)([\d.]+) (\w+)", words.replace(",", ""))
    amounts = {unit: number for number, unit in pairs}
    seconds = sum(float(amounts.get(unit, 0)) * size for unit, size in _V1_SECONDS.items())
    return {
        "limiter": next(limiter for phrase, limiter in _V1_LIMITERS.items() if phrase in words),
        "jobs": amounts.get("jobs", amounts.get("job", 0)),
        "period": timedelta(seconds=seconds),
    }


def _from_version_3(document: Document) -> None:
    rules = document["source"].get("rules", {})
    if rules.get("loses_jobs_by") == "deletion":
        rules["keeps_links_to_missing"] = True


def _unchanged(document: Document) -> None:
    """The next version only adds fields and values."""


UPGRADES: dict[int, Callable[[Document], None]] = {
    1: _from_version_1,
    2: _unchanged,
    3: _from_version_3,
}
"""By the version that each starts from. They change the document, less its jobs, in place."""
