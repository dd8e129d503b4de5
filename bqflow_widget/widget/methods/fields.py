"""The inputs for each kind of field that an action can have."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import ipywidgets

from bqflow_widget.creation.checks import checked
from bqflow_widget.creation.json_text import parse_json
from bqflow_widget.creation.problems import Problem, expected
from bqflow_widget.flow.job import Job
from bqflow_widget.protocols.action import FormField
from bqflow_widget.widget.unsaved import TextBox

_MOST_EDITABLE_CHARACTERS = 200_000
_UNITS = {"seconds": 1000, "minutes": 60_000, "hours": 3_600_000, "milliseconds": 1}


class Input(NamedTuple):
    widgets: list[ipywidgets.ValueWidget]
    value: Callable[[], Any]
    """Raises `InvalidInput` for what cannot be read; the method checks the rest."""
    hint: str = ""


def text_box(label: str, value: object = "", placeholder: str = "") -> TextBox:
    """Used for numbers too, since ipywidgets' number inputs silently alter invalid text."""
    return TextBox(str(value), description=label, placeholder=placeholder)


def number_in(text: str, name: str) -> Any:
    """Whether it must be whole, and its range, are for the method to check."""
    typed = text.strip()
    try:
        number = float(typed)
    except ValueError:
        raise expected("a number", typed, name) from None
    return int(number) if number.is_integer() else number


def with_label(error: Exception, labels: Mapping[str, str]) -> Exception:
    """Names the box that is wrong by its label, in place of the method's argument."""
    if isinstance(error, Problem) and len(error.path) == 1 and error.path[0] in labels:
        return Problem(f"{labels[str(error.path[0])]}: {error.text}")
    return error


def _area(field: FormField, value: str, rows: int) -> TextBox:
    area = TextBox(value, description=field.label, placeholder=field.placeholder, rows=rows)
    area.layout.width = "auto"
    area.add_class("bqf-mono")
    return area


def input_for(field: FormField, job: Job) -> Input:
    initial = field.initial(job)
    if field.kind == "json":
        text, hint = json.dumps(initial, indent=2, ensure_ascii=False), ""
        if len(text) > _MOST_EDITABLE_CHARACTERS:
            text, hint = "", f"The job's {field.name} is too large to edit here. Use Python."
        least_rows = 2 if isinstance(initial, int | float) else 4
        area = _area(field, text, rows=min(14, max(least_rows, text.count("\n") + 2)))
        return Input([area], lambda: checked(parse_json, area.value, field.name), hint)
    if field.kind == "lines":
        area = _area(field, str(initial), rows=3)
        return Input([area], lambda: area.value)
    if field.kind == "choice":
        choice = ipywidgets.Dropdown(options=list(field.choices), description=field.label)
        return Input([choice], lambda: field.choices[choice.value])
    box = text_box(field.label, initial, field.placeholder)
    if field.kind == "text":
        return Input([box], lambda: box.value or None)
    if field.kind == "number":
        return Input([box], lambda: number_in(box.value, field.name))
    unit = ipywidgets.Dropdown(options=list(_UNITS), description="Unit")

    def milliseconds() -> Any:
        amount = number_in(box.value, field.name) * _UNITS[unit.value]
        return round(amount) if abs(amount) < 2**53 else amount

    return Input([box, unit], milliseconds)
