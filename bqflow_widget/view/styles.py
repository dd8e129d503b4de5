"""How states look, in every view: a symbol, a word and a colour for each theme."""

from typing import Literal, NamedTuple

from bqflow_widget.flow.job import Job
from bqflow_widget.flow.verdict.values import Status

Tone = Literal["green", "red", "blue", "grey", "amber", "violet"]


class StateStyle(NamedTuple):
    symbol: str
    word: str
    tone: Tone


class Colours(NamedTuple):
    """`ink` is readable on `wash` and on the page."""

    ink: str
    wash: str


# Most urgent first. None of these symbols has an emoji form, which would ignore the colour.
STATES: dict[str, StateStyle] = {
    "failed": StateStyle("✕", "failed", "red"),
    "missing": StateStyle("∅", "missing", "red"),
    "unavailable": StateStyle("?", "unavailable", "amber"),
    "active": StateStyle("►", "active", "blue"),
    "delayed": StateStyle("◔", "delayed", "violet"),
    "waiting": StateStyle("○", "waiting", "grey"),
    "prioritized": StateStyle("↑", "prioritized", "grey"),
    "waiting-children": StateStyle("‖", "blocked", "amber"),
    "completed": StateStyle("✓", "done", "green"),
}
STATUSES: dict[Status, Tone] = {
    "failed": "red",
    "stuck": "red",
    "unknown": "amber",
    "running": "blue",
    "done": "green",
}
LIGHT: dict[Tone, Colours] = {
    "green": Colours("#17703a", "#eaf7ee"),
    "red": Colours("#bb1f2b", "#fdeeee"),
    "blue": Colours("#0f5cc0", "#eaf2fe"),
    "grey": Colours("#525c69", "#f2f4f7"),
    "amber": Colours("#8a5600", "#fdf5e1"),
    "violet": Colours("#6d3fc4", "#f4effe"),
}
DARK: dict[Tone, Colours] = {
    "green": Colours("#5fd08a", "#14281d"),
    "red": Colours("#ff8d8d", "#371a1d"),
    "blue": Colours("#7db7ff", "#14253d"),
    "grey": Colours("#aeb7c3", "#232830"),
    "amber": Colours("#eebb55", "#2f2612"),
    "violet": Colours("#c3a6ff", "#271f3d"),
}


def shown_state(job: Job) -> str:
    """A job that was removed is drawn as completed or failed, if it was seen to end so."""
    if job.failed_before_removal:
        return "failed"
    return "completed" if job.completed_before_removal else job.state
