"""Fits an alarm's message to a service's limits, with other people's text kept as text."""

import re
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence

from bqflow_widget.flow.wording import shareable

_SHORTEST_LINE = 60
# Chat services read these as mentions, tags and links.
_BRACKETS = str.maketrans("<>", "‹›")
_MENTION_OR_LINK = re.compile(r"(@(?!\u200b)|\](?=[(:]))")
_ACTIVE_IN_CODE = re.compile(r"<|(?<!\w)@|@(?=everyone|here)|\](?=\()")
_MARKDOWN = re.compile(r"[\\*_~`|\[\]]|^#")


def inert(text: str) -> str:
    """It reads the same, but mentions nobody, and hides no link behind other words."""
    return _MENTION_OR_LINK.sub("\\1\u200b", shareable(text).translate(_BRACKETS))


def inert_code(line: str) -> str:
    """A line that still runs when it is pasted, or nothing."""
    line = shareable(line)
    if line.startswith("import "):  # These signs are only in its strings.
        return _ACTIVE_IN_CODE.sub(lambda sign: f"\\x{ord(sign[0]):02x}", line)
    return "" if _ACTIVE_IN_CODE.search(line) else line


def escape_markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", text)


def size(text: str) -> int:
    """In bytes, which is safe however a service counts its characters."""
    return len(text.encode())


def shortened(text: str, fits: Callable[[str], bool]) -> str:
    if fits(text):
        return text
    too_long = bisect(range(len(text)), False, key=lambda end: not fits(text[:end] + "…"))
    return text[: max(too_long - 1, 0)].rstrip() + "…"


def fitted(
    lines: Sequence[str], opens: str, fits: Callable[[Sequence[str], str], bool]
) -> tuple[Sequence[str], str]:
    """Gives up the last lines, then the end of the first, and only then the line that opens it."""
    for code in (opens, ""):
        for kept in _ever_shorter(lines, code, fits):
            if fits(kept, code):
                return kept, code
    return (), ""


def _ever_shorter(
    lines: Sequence[str], code: str, fits: Callable[[Sequence[str], str], bool]
) -> Iterator[Sequence[str]]:
    yield lines
    for end in range(len(lines) - 1, 0, -1):
        yield [*lines[:end], "…"]
    if lines:
        first = shortened(lines[0], lambda line: fits([line], code))
        if first == lines[0] or len(first) >= _SHORTEST_LINE:
            yield [first]
