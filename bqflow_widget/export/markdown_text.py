"""Other people's text in Markdown, where it must neither format, link nor notify anyone.

Such text goes into code spans. A backslash would not do: it stops no @mention or bare link on
GitHub, and a chat shows it.
"""

import re
from itertools import groupby

from bqflow_widget.flow.wording import one_line, printable

_WORD = r"[^\W_]+(?:[-'’][^\W_]+)*"
_NUMBER = r"\d+(?:,\d{3})*(?:\.\d+)?%?|\d\d(?::\d\d){1,2}"
_OPENING, _CLOSING = "\"'(", "\"').,;:!?…"
_HARMLESS = re.compile(f"(?:{_WORD}|{_NUMBER}|[·×→–])?")
_LIST_NUMBER = re.compile(r"\d+[.)]")


def prose(text: str, width: int = 600) -> str:
    """One line that reads as `text` does, with all but its ordinary words as code."""
    words = one_line(text, width).split()
    marked = [
        (word, not _HARMLESS.fullmatch(word.lstrip(_OPENING).rstrip(_CLOSING))) for word in words
    ]
    if words and _LIST_NUMBER.fullmatch(words[0]):
        marked[0] = words[0], True
    runs = (
        (" ".join(word for word, _ in run), is_code)
        for is_code, run in groupby(marked, lambda pair: pair[1])
    )
    return " ".join(_code_in_sentence(run) if is_code else run for run, is_code in runs)


def code(text: str, width: int = 200) -> str:
    line = one_line(text, width) or " "
    ticks, space = _ticks(line, 1), " " * ("`" in (line[0], line[-1]))
    return f"{ticks}{space}{line}{space}{ticks}"


def block(text: str) -> str:
    lines = printable(text).strip("\n")
    fence = _ticks(lines, 3)
    return f"{fence}\n{lines}\n{fence}"


def _code_in_sentence(words: str) -> str:
    """The sentence's own punctuation stays outside."""
    inner = words.rstrip(".,;:").rstrip()
    if not inner:
        return code(words, len(words))
    return code(inner, len(inner)) + words[len(inner) :]


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *[len(run) + 1 for run in re.findall("`+", text)]])
