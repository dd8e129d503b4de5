"""The inputs of the actions that take arguments."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import ipywidgets

from bqflow_widget.actions.arguments import LOG_LEVELS
from bqflow_widget.creation.json_text import parse_json
from bqflow_widget.creation.problems import Problem, expected
from bqflow_widget.flow.job import Job

_MOST_EDITABLE_CHARACTERS = 200_000
_UNITS = {"seconds": 1000, "minutes": 60_000, "hours": 3_600_000, "milliseconds": 1}
_PLACES = {"as it is": None, "first among equals": True, "last among equals": False}


class Fields(NamedTuple):
    widgets: list[ipywidgets.ValueWidget]
    arguments: Callable[[], dict[str, Any]]
    """Raises `InvalidInput` for what cannot be read; the method checks the rest."""
    hint: str = ""


def text_box(label: str, value: object = "", placeholder: str = "") -> ipywidgets.Text:
    """For numbers too: the number inputs quietly change what they cannot take."""
    style = {"description_width": "initial"}
    return ipywidgets.Text(str(value), description=label, placeholder=placeholder, style=style)


def number_in(box: ipywidgets.Text, name: str) -> Any:
    """Whether it must be whole, and its range, are for the method to check."""
    typed = box.value.strip()
    try:
        number = float(typed)
    except ValueError:
        raise expected("a number", typed, name) from None
    return int(number) if number.is_integer() else number


def _json_in(box: ipywidgets.Textarea, name: str) -> Any:
    try:
        return parse_json(box.value)
    except Problem as problem:
        raise problem.within(name) from None


def _area(label: str, value: str = "", rows: int = 3, placeholder: str = "") -> ipywidgets.Textarea:
    area = ipywidgets.Textarea(value, description=label, rows=rows, placeholder=placeholder)
    area.layout.width = "auto"
    return area.add_class("bqf-mono")


def _data(job: Job) -> Fields:
    text = json.dumps(job.data, indent=2, ensure_ascii=False)
    hint = "JSON that replaces all of the job's data. Its links to the flow stay."
    if len(text) > _MOST_EDITABLE_CHARACTERS:
        text, hint = "", f"{hint} The present data is too large to edit here: use Python."
    area = _area("Data", text, rows=min(14, max(4, text.count("\n") + 2)))
    return Fields([area], lambda: {"data": _json_in(area, "data")}, hint)


def _progress(job: Job) -> Fields:
    progress = _area("Progress", f"{job.progress:g}", rows=2)
    message = text_box("Message", placeholder="optional")
    return Fields(
        [progress, message],
        lambda: {"progress": _json_in(progress, "progress"), "message": message.value or None},
        "A number from 0 to 100, with a message if you like, or a JSON object with none.",
    )


def _delay(job: Job) -> Fields:
    amount = text_box("Run in", 60)
    unit = ipywidgets.Dropdown(options=list(_UNITS), description="Unit")

    def arguments() -> dict[str, Any]:
        milliseconds = number_in(amount, "delay") * _UNITS[unit.value]
        return {"delay": round(milliseconds) if abs(milliseconds) < 2**53 else milliseconds}

    return Fields([amount, unit], arguments, "Counted from now.")


def _priority(job: Job) -> Fields:
    priority = text_box("Priority", job.priority)
    place = ipywidgets.Dropdown(options=list(_PLACES), description="Place")
    return Fields(
        [priority, place],
        lambda: {"priority": number_in(priority, "priority"), "lifo": _PLACES[place.value]},
    )


def _log(job: Job) -> Fields:
    line = _area("Line", placeholder="What you did, and why")
    level = ipywidgets.Dropdown(options=LOG_LEVELS, description="Level")
    return Fields([line, level], lambda: {"message": line.value, "level": level.value})


def _clear_logs(job: Job) -> Fields:
    keep = text_box("Keep", 0)
    hint = "How many of the newest lines stay."
    return Fields([keep], lambda: {"keep": number_in(keep, "keep")}, hint)


FIELDS: Mapping[str, Callable[[Job], Fields]] = {
    "update_data": _data,
    "update_progress": _progress,
    "change_delay": _delay,
    "change_priority": _priority,
    "log": _log,
    "clear_logs": _clear_logs,
}
