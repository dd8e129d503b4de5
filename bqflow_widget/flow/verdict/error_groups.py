"""Groups failed jobs whose errors differ only in an id, a number or a quoted value."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import one_line

_MASK = "…"
_VARIABLE = re.compile(
    r"""
      (?P<status> (?: \b(?:http|status|code)\W{0,3} | ^ ) [45]\d\d \b (?![.:-]\d) )
    | (?<!\w) (?: "[^"]{1,80}" | '[^']{1,80}' )
    | (?<![\w.+-]) (?: [\w.+-]+ @ [\w.-]+ | [0-9a-f]{8} (?: -[0-9a-f]{4} ){3} -[0-9a-f]{12} )
    | \b (?: [^\W\d]* \d \w* | [a-f]{8,} \b )
    """,
    re.VERBOSE | re.IGNORECASE,
)
# Up to this many texts, each repeated, are separate errors ("exit code 1", "exit code 137").
_FEW_TEXTS = 5


def error_text(job: Job) -> str:
    return one_line(job.error or job.pending_failure or "", 300)


def group_by_error(jobs: Iterable[Job]) -> dict[str, list[Job]]:
    """By the error that they share, with what varies in it masked."""
    by_pattern: defaultdict[str, list[tuple[str, Job]]] = defaultdict(list)
    for job in jobs:
        text = error_text(job)
        by_pattern[mask(text, job.id)].append((text, job))
    groups: defaultdict[str, list[Job]] = defaultdict(list)
    for pattern, members in by_pattern.items():
        texts = Counter(text for text, _ in members)
        apart = len(texts) == 1 or (len(texts) <= _FEW_TEXTS and min(texts.values()) > 1)
        for text, job in members:
            groups[text if apart else pattern].append(job)
    return dict(groups)


def mask(text: str, job_id: str = "") -> str:
    """The error without what varies from job to job."""
    # A very short id is as likely to be a word of the message.
    own_masked = text.replace(job_id, _MASK) if len(job_id) > 3 else text
    masked = _VARIABLE.sub(lambda match: match["status"] or _MASK, own_masked)
    return re.sub(f"{_MASK}(?:[-_.:/]?{_MASK})+", _MASK, masked)
