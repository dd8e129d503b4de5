"""What the browser needs to draw the Timeline tab. It holds no payloads."""

from datetime import timedelta
from heapq import nlargest
from typing import Any

from bqflow_widget.flow.wording import clock, count, named, one_line, span
from bqflow_widget.view.folding import Folded
from bqflow_widget.view.time_axis import Axis
from bqflow_widget.view.timing_chart import STYLES, Charting

_STEPS_OFFERED = 6


def chart_model(charting: Charting, view: Folded, axis: Axis) -> dict[str, Any]:
    rows = charting.rows(view, axis)
    used = {bar.kind for row in rows for bar in row.bars}
    return {
        "summary": charting.path.summary,
        "steps": _steps(charting),
        "origin": clock(charting.origin),
        "ticks": axis.ticks(),
        "squeezed": axis.squeezed,
        "zoomed": axis != charting.whole,
        "rows": [row._asdict() for row in rows],
        "styles": {kind: style._asdict() for kind, style in STYLES.items() if kind in used},
    }


def _steps(charting: Charting) -> list[dict[str, str]]:
    """The critical path in order. Of a long one, the steps that added the most."""
    jobs, steps = charting.analysis.graph.jobs, charting.path.steps
    places = nlargest(_STEPS_OFFERED, range(len(steps)), key=lambda place: steps[place].share)
    items, previous = [], -1
    for place in [*sorted(places), len(steps)]:
        if skipped := place - previous - 1:
            items.append({"label": count(skipped, "job")})
        if place < len(steps):
            step, job = steps[place], jobs[steps[place].key]
            share = span(step.share) if step.share > timedelta() else ""
            label = one_line(job.label, 28)
            items.append({"key": step.key, "label": label, "share": share, "tip": named(job)})
        previous = place
    return items
