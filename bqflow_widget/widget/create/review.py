"""What the Create tab says about a text, and about what the broker made of it."""

from contextlib import suppress
from datetime import datetime
from typing import Any, Literal, NamedTuple

from markupsafe import Markup

from bqflow_widget.api.broker import Broker
from bqflow_widget.api.flow_plan import FlowPlan
from bqflow_widget.creation.created import Created
from bqflow_widget.creation.document import arguments_in, as_python, position_of
from bqflow_widget.creation.json_text import Position, TextProblem
from bqflow_widget.creation.plan import Method
from bqflow_widget.creation.problems import Problem
from bqflow_widget.export.svg import svg_image
from bqflow_widget.widget import markup

_ROWS_SHOWN = 10
_LEAST_SCALE = 0.6


class Accepted(NamedTuple):
    """A text that can be added, with all that is shown for it."""

    arguments: list[Any]
    jobs: int
    preview: Markup
    python: Markup


class Rejected(NamedTuple):
    message: str
    position: Position | None = None


def review(broker: Broker, method: Method, text: str) -> Accepted | Rejected:
    try:
        arguments = arguments_in(text, method)
        plan = broker.plan(method, *arguments)
    except Problem as problem:
        position = position_of(problem, text, method)
        if position is None or isinstance(problem, TextProblem):
            return Rejected(str(problem), position)
        return Rejected(f"line {position.line}: {problem}", position)
    if not plan:
        return Rejected("The list is empty. Add at least one job.")
    return Accepted(arguments, len(plan), _preview(plan), _python(method, arguments))


def result_html(created: Created, at: datetime | None) -> Markup:
    rows = [(job.name, job.queue, job.key) for job in created.jobs[:_ROWS_SHOWN]]
    rest = len(created.jobs) - len(rows)
    kind: Literal["warning", "ok"] = "warning" if created.deduplicated else "ok"
    return Markup().join(
        [
            markup.note(created.summary, markup.time_of(at), kind=kind),
            *[markup.note(note, kind="warning") for note in created.notes],
            markup.table(["Name", "Queue", "Key"], rows),
            markup.tag("div", markup.muted(f"and {rest:,} more")) if rest else "",
            markup.folded("The result as JSON", markup.json_block(created.to_json())),
        ]
    )


def _preview(plan: FlowPlan) -> Markup:
    picture = svg_image(plan.to_svg(), plan.summary, least_scale=_LEAST_SCALE)
    return Markup().join(
        [
            markup.tag("div", plan.summary),
            *[markup.note(note, kind="warning") for note in plan.notes],
            markup.tag("div", picture, classes="bqf-create-picture"),
        ]
    )


def _python(method: Method, arguments: list[Any]) -> Markup:
    with suppress(RecursionError):
        call = as_python(method, arguments)
        if len(call) <= markup.MOST_CHARACTERS:
            return markup.code(call)
    # Not clipped, since clipped code would not run.
    load = (
        'import json, pathlib\n\nflow = json.loads(pathlib.Path("flow.json").read_text("utf-8"))\n'
    )
    given = "flow"
    if method == "add_bulk_then":
        given = 'flow["parallel"], flow["final"]'
    elif len(arguments) > 1:
        given = 'flow, {"queuesOptions": flow.pop("queuesOptions")}'
    return markup.code(f"# With the text saved as flow.json:\n{load}broker.{method}({given})")
