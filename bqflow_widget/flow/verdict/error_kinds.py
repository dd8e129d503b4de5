"""Whether an error will pass by itself, or something must be corrected before a retry."""

import re
from typing import Literal

from bqflow_widget.flow.child_failure import failed_child
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.stacks import thrown
from bqflow_widget.flow.verdict.error_groups import error_text
from bqflow_widget.flow.verdict.error_patterns import pattern_of
from bqflow_widget.flow.verdict.values import Fix
from bqflow_widget.flow.wording import one_line

ErrorKind = Fix | Literal["temporary"]

_READ = 1000
_STATUS = re.compile(
    r"""
      (?: ^ (?!\d+\ (?!status)[a-z])
        | \b (?i: status(?:\ ?code)? | code | http(?:/[\d.]+|error)? | error(?:\ occurred)?
                | returned | answered | respon(?:se|ded)(?:\ with)? | failed\ with ) \W{1,4}
        | (?= \d+\W{1,2}(?:Bad|Unauthorized|Forbidden|Not|Gone|Conflict|Unprocessable|Too
                           |Internal|Service|Gateway)\b )
      ) \b (40\d | 41[0-7] | 42[1-9] | 431 | 50[0-4] | 529) \b (?![.:-]\d | \ [45]\.\d)
    """,
    re.VERBOSE,
)
_BY_STATUS: dict[int, ErrorKind] = {
    401: "credentials",
    402: "account",
    403: "credentials",
    407: "credentials",
    408: "temporary",
    429: "temporary",
}


def _any_of(*kinds: tuple[ErrorKind, str]) -> list[tuple[ErrorKind, re.Pattern[str]]]:
    return [(kind, re.compile(words, re.IGNORECASE)) for kind, words in kinds]


# Services send these with a status that says otherwise, such as 403 for a rate limit.
_OUTRANK_STATUS = _any_of(
    ("account", r"credit balance|insufficient_quota"),
    ("temporary", r"rate.?limit|quota exceeded|rate exceeded|throttl"),
)
# The first that matches wins. Node's fetch throws a TypeError for a network error.
_WITHOUT_STATUS = _any_of(
    ("code", r"cannot (read|set|destructure) propert|is not (a function|iterable|defined)\b"),
    ("data", r"^\w*(Validation|Zod)(Error|Exception)|validation (error|failed)"),
    (
        "temporary",
        r"timed? ?out|\bE(CONN[A-Z]+|AI_AGAIN|PIPE|BUSY|NOSPC|(HOST|NET)UNREACH)\b|socket hang up"
        r"|fetch failed|^TypeError: terminated|deadlock|unavailable|overloaded|try again|temporar"
        r"|connection (\w+ )?(reset|refused|closed|lost|terminated)|\bstalled\b",
    ),
    (
        "credentials",
        r"unauthori[sz]ed|authentication failed|access ?denied|invalid_(grant|client)"
        r"|(invalid|incorrect|expired) (api.?key|access token|credentials)",
    ),
    ("code", r"^(Type|Reference|Range|Key|Attribute|Name)Error\b"),
    (
        "data",
        r"^ValueError\b|\b(invalid|malformed|unsupported)(\b|_)|(is|field) required"
        r"|violates [\w -]*constraint|(column|relation) \S+ does not exist"
        r"|(is not|must be) an? (number|integer|string|boolean|array|object|valid)\b"
        r"|missing (a )?required (field|propert|param|argument)"
        r"|\b(order|invoice|customer|user|product|item|record|row|payload)( \S*\d\S*)? "
        r"(has no|lacks|is missing) \w",
    ),
)


def kind_of_error(job: Job) -> ErrorKind | None:
    """From the error's words and class. None if they do not tell."""
    text = error_text(job, _READ)
    if failed_child(job):
        return None
    if kind := _first(_OUTRANK_STATUS, text):
        return kind
    if found := _STATUS.search(text):
        status = int(found[1])
        return _BY_STATUS.get(status, "data" if status < 500 else "temporary")
    return _first(_WITHOUT_STATUS, f"{error_class(job)}: {text}".removeprefix(": "))


def error_class(job: Job) -> str:
    """Empty for a plain `Error`, or if the broker kept no stack trace."""
    name = thrown(job.stack).partition(":")[0].rpartition(".")[2]
    return name if name.isidentifier() and name != "Error" else ""


def failed_alike(job: Job) -> bool:
    """Whether it failed more than once, and each time with the same error."""
    *earlier, _ = job.failures or (None,)
    last = pattern_of(one_line(job.error or "", _READ))
    # An earlier error comes from its stack trace, which puts the class first.
    patterns = [pattern_of(one_line(each.error, _READ)) for each in earlier if each]
    alike = all(pattern.endswith(last) for pattern in patterns)
    return bool(last and patterns and alike and not failed_child(job))


def _first(kinds: list[tuple[ErrorKind, re.Pattern[str]]], text: str) -> ErrorKind | None:
    return next((kind for kind, words in kinds if words.search(text)), None)
