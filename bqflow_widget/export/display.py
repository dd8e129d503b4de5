"""What a notebook keeps of a value: it shows with no kernel, untrusted, and through nbconvert."""

from collections.abc import Sequence

from bqflow_widget.export.html import render
from bqflow_widget.export.svg import draw_svg, svg_image
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.wording import named, printable
from bqflow_widget.view.html import cell_output, html_table


def flow_bundle(analysis: Analysis) -> dict[str, str]:
    verdict, snapshot = analysis.verdict, analysis.snapshot
    words = printable(str(verdict))
    description = f"The flow of {named(snapshot.jobs[snapshot.root])}: {verdict.status}"
    html = render(
        "flow.html",
        picture=svg_image(draw_svg(analysis), f"{description}. {verdict.summary}"),
        words=words,
        findings=analysis.findings,
    )
    return {"text/plain": words, "text/html": html}


def picture_bundle(
    words: str, svg: str, summary: str, table: Sequence[Sequence[str]], *, lead: bool
) -> dict[str, str]:
    """A picture over a table, whose first row is its head. `lead` puts the summary on top."""
    picture = svg_image(svg, summary)
    html = cell_output([summary] if lead else [], picture, html_table(table[0], table[1:]))
    return {"text/plain": words, "text/html": html}
