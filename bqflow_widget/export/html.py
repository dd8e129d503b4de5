"""HTML from templates: the report, and what a notebook shows. Text is always escaped."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from bqflow_widget.actions.record import ActionEntry
from bqflow_widget.export.contents import action_entries, contents
from bqflow_widget.export.gantt import NARROW, draw_gantt
from bqflow_widget.export.steps import steps_for
from bqflow_widget.export.svg import Badge, draw_svg
from bqflow_widget.flow import wording
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.headings import cause_label
from bqflow_widget.flow.timing.critical_path import step_table
from bqflow_widget.view import styles
from bqflow_widget.view.cards import Card, card_of
from bqflow_widget.view.folding import Folding, first_focus
from bqflow_widget.view.timing_chart import TimingChart

if TYPE_CHECKING:
    import jinja2

_DEEPEST_INDENT = 6


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def report(analysis: Analysis, actions: Iterable[ActionEntry]) -> str:
    entries = action_entries(actions)
    timing_chart = TimingChart(analysis)
    return render(
        "report.html",
        analysis=analysis,
        snapshot=analysis.snapshot,
        verdict=analysis.verdict,
        graph=graph_part(analysis),
        narrow_gantt=Markup(draw_gantt(timing_chart, NARROW)),
        gantt=Markup(draw_gantt(timing_chart)),
        path=timing_chart.path,
        steps=step_table(timing_chart.path, analysis.graph.jobs),
        actions=entries,
        contents=contents(analysis.snapshot, logs=True, actions=bool(entries)),
    )


def graph_part(analysis: Analysis) -> Markup:
    """A flow with its blockers marked: a picture, and on a narrow screen a list."""
    holding = [blocker for blocker in analysis.verdict.blockers if blocker.needs_person]
    badges = {key: Badge("blocker", "red") for blocker in holding for key in blocker.keys}
    picture = draw_svg(analysis, verdict=False, focus=first_focus(analysis), badges=badges)
    return Markup(render("graph.html", svg=Markup(picture), outline=_outline(analysis, badges)))


def _outline(analysis: Analysis, badges: Mapping[str, Badge]) -> Iterator[tuple[int, Card, bool]]:
    """The graph as a list, for a narrow screen: each node's depth, card and whether it blocks."""
    depths: dict[str | None, int] = {}
    for node in Folding(analysis.graph, first_focus(analysis)).view.nodes:
        depth = depths[node.id] = depths.get(node.above, -1) + 1
        blocks = any(key in badges for key in node.members)
        yield min(depth, _DEEPEST_INDENT), card_of(node, analysis.graph.jobs), blocks


@cache
def _environment() -> "jinja2.Environment":
    import jinja2  # Here, because most programs that import this package never render.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    names = ("clock", "count", "named", "one_line", "shareable", "span", "tally")
    environment.filters.update({name: getattr(wording, name) for name in names})
    environment.filters.update(cause_label=cause_label, steps_for=steps_for)
    environment.globals["styles"] = styles
    return environment


def _printable(value: object) -> object:
    return value if isinstance(value, Markup) else wording.printable(str(value))
