"""Pieces of HTML for the panels. Text is escaped; only a `Markup` passes as it is."""

import json
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from markupsafe import Markup

from bqflow_widget.flow.wording import printable
from bqflow_widget.view.html import html_table
from bqflow_widget.view.styles import STATES
from bqflow_widget.widget.runner import explain

MOST_CHARACTERS = 20_000
_NOTE_TONES = {"info": "blue", "ok": "green", "warning": "amber", "error": "red"}


def text(value: object) -> Markup:
    if isinstance(value, Markup):
        return value
    # Jupyter typesets what stands between dollar signs, unless they are in different elements.
    return Markup("<span>$</span>").join(printable(str(value)).split("$"))


def tag(name: str, *content: object, classes: str = "") -> Markup:
    inner = Markup().join(map(text, content))
    return Markup('<{0} class="{1}">{2}</{0}>').format(name, classes, inner)


def heading(title: object) -> Markup:
    return tag("h4", title, classes="bqf-heading")


def muted(*content: object) -> Markup:
    return tag("span", *content, classes="bqf-muted")


def note(*content: object, kind: Literal["info", "ok", "warning", "error"] = "info") -> Markup:
    return tag("div", *content, classes=f"bqf-note bqf-{_NOTE_TONES[kind]}")


def error(problem: BaseException) -> Markup:
    return note(explain(problem), kind="error")


def time_of(moment: datetime | None) -> Markup:
    """Follows a sentence that will still be on screen when it is old."""
    words = moment.astimezone(UTC).strftime("%H:%M:%S\xa0UTC") if moment else ""
    return Markup(" ") + tag("span", words, classes="bqf-age")


def busy(words: str) -> Markup:
    return tag("span", words, classes="bqf-busy")


def bullets(lines: Sequence[str]) -> Markup:
    return tag("ul", *[tag("li", line) for line in lines]) if lines else Markup()


def folded(summary: object, content: object) -> Markup:
    return tag("details", tag("summary", summary), content, classes="bqf-folded")


def state_badge(state: str) -> Markup:
    look = STATES[state]
    return tag("span", f"{look.symbol} {look.word}", classes=f"bqf-badge bqf-{look.tone}")


def facts(pairs: Iterable[tuple[object, object]]) -> Markup:
    cells = [cell for name, value in pairs for cell in (tag("dt", name), tag("dd", value))]
    return tag("dl", *cells, classes="bqf-facts")


def table(headers: Sequence[object], rows: Iterable[Sequence[object]]) -> Markup:
    cells = [[text(cell) for cell in row] for row in rows]
    return html_table([text(header) for header in headers], cells, "bqf-table")


def code(content: str, most: int = MOST_CHARACTERS) -> Markup:
    """Preformatted text, cut where it would slow the page."""
    return tag("pre", clipped(content, most), classes="bqf-code")


def json_block(value: Any, most: int = MOST_CHARACTERS) -> Markup:
    return code(json_text(value, most), most)


def clipped(content: str, most: int = MOST_CHARACTERS) -> str:
    if len(content) <= most:
        return content
    return f"{content[:most]}\n… cut after {most:,} characters"


def json_text(value: Any, most: int = MOST_CHARACTERS) -> str:
    """Indented JSON. Of a huge value, only a little more than `clipped` keeps is encoded."""
    pieces, size = [], 0
    for piece in json.JSONEncoder(indent=2, ensure_ascii=False, default=str).iterencode(value):
        pieces.append(piece)
        size += len(piece)
        if size > most:
            break
    return "".join(pieces)
