"""An incident's timeline as values, and as HTML and Markdown."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from bqflow_widget.export.html import graph_part, render
from bqflow_widget.export.markdown_text import code, prose
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.wording import clock, count, listed
from bqflow_widget.view.styles import Tone

_MOST_CALLS = 4


@dataclass
class Item:
    """One step of the timeline. Its texts are masked and escaped where they are shown."""

    at: datetime
    kind: Literal["read", "write", "minor"]
    title: str
    tag: str = ""
    tone: Tone = "grey"
    lines: list[str] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)
    flow: Analysis | None = None
    """To draw."""
    outcome: str = ""
    """What became of a repair's jobs."""
    repeats: int = 0
    repeated_until: datetime | None = None

    @property
    def time(self) -> str:
        return f"{self.at.astimezone(UTC):%H:%M:%S}"

    @property
    def day(self) -> str:
        return f"{self.at.astimezone(UTC):%Y-%m-%d} (UTC)"

    @property
    def made_by(self) -> str:
        return listed(list(dict.fromkeys(self.calls)), _MOST_CALLS)

    @property
    def repeated(self) -> str:
        if not self.repeated_until:
            return ""
        return f"Read {count(self.repeats, 'more time')}, until {clock(self.repeated_until)}."


class Incident(NamedTuple):
    name: str
    subtitle: str
    status: str
    tone: Tone
    ending: str
    """What is last known of the flows that were in trouble."""
    seen: Sequence[str]
    done: Sequence[str]
    items: Sequence[Item]
    contents: str


def incident_html(incident: Incident) -> str:
    return render("incident.html", incident=incident, graph_part=graph_part)


def incident_markdown(incident: Incident) -> str:
    """It has no tables or headings, which chats do not draw."""
    paragraphs = [
        f"**{incident.status.upper()}**: {prose(incident.ending)}",
        f"Incident {code(incident.name)}. {prose(incident.subtitle)}",
    ]
    for title, lines in (("What was wrong", incident.seen), ("What was done", incident.done)):
        paragraphs += [f"**{title}**", "\n".join(f"- {prose(line, 1200)}" for line in lines)]
    days: dict[str, list[str]] = {}
    for item in incident.items:
        days.setdefault(item.day, []).extend(_item_lines(item))
    for day, lines in days.items():
        paragraphs += [f"**Timeline, {day}**", "\n".join(lines)]
    return "\n\n".join([*paragraphs, f"_Made with bqflow. {incident.contents}_"]) + "\n"


def _item_lines(item: Item) -> Iterator[str]:
    calls = code(item.made_by, 600)
    if item.kind == "minor":
        yield f"- {item.time} {item.title} {calls}"
        return
    yield f"- {item.time} **{item.tag}**: {prose(item.title)} ({calls})"
    for line in filter(None, [*item.lines, item.outcome, item.repeated]):
        yield f"  - {prose(line, 1200)}"
