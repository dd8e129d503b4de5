"""A static Gantt chart."""

from collections.abc import Iterator, Sequence

from markupsafe import Markup

from bqflow_widget.export.svg import fitted, svg_document, text_width
from bqflow_widget.flow.wording import clock
from bqflow_widget.view.folding import Folding, first_focus
from bqflow_widget.view.time_axis import Axis
from bqflow_widget.view.timing_chart import STYLES, Bar, Row, TimingChart

_WIDTH = 940
_MARGIN = 14
_PLOT_LEFT, _PLOT_WIDTH = 290, 566
_HEAD, _ROW, _LEGEND_ROW = 34, 26, 22
_INDENT = 12
_STEPS_UNFOLDED = 8

_TEXT = Markup('<text class="{}" x="{:.1f}" y="{}">{}</text>')


def draw_gantt(timing_chart: TimingChart) -> str:
    """The jobs that added most to the flow's duration stay unfolded, and so do the blockers."""
    longest = sorted(timing_chart.path.steps, key=lambda step: step.share, reverse=True)
    focus = [*[step.key for step in longest[:_STEPS_UNFOLDED]], *first_focus(timing_chart.analysis)]
    axis = timing_chart.whole
    rows = timing_chart.rows(Folding(timing_chart.analysis.graph, focus).view, axis)
    bottom = _HEAD + _ROW * len(rows)
    legend, height = _legend(rows, bottom + 24)
    parts = [
        _TEXT.format("muted", _MARGIN, 22, f"From {clock(timing_chart.origin)}"),
        _TEXT.format("muted end", _WIDTH - _MARGIN, 22, "ran"),
        *_grid(axis, bottom),
        *[_row(row, _HEAD + _ROW * number) for number, row in enumerate(rows)],
        legend,
    ]
    return svg_document(_WIDTH, height, timing_chart.path.summary, Markup().join(parts))


def _grid(axis: Axis, bottom: int) -> Iterator[Markup]:
    line = Markup('<rect class="muted faint" x="{:.1f}" y="10" width="{:.1f}" height="{}"/>')
    for tick in axis.ticks():
        yield line.format(_x(tick.place), 1, bottom - 10)
        yield _TEXT.format("muted", _x(tick.place) + 5, 22, tick.label)
    if squeezed := axis.squeezed:
        yield line.format(_x(squeezed.place), _x(1) - _x(squeezed.place), bottom - 10)
        yield _TEXT.format("", _x(squeezed.place) + 5, 22, squeezed.label)


def _row(row: Row, top: int) -> Markup:
    middle, baseline = top + _ROW // 2, top + _ROW // 2 + 4
    left = _MARGIN + 16 + _INDENT * row.depth
    room = _PLOT_LEFT - left - 26
    title = fitted(row.title, room - (text_width(f" {row.aside}", 12) if row.is_group else 0), 13)
    room -= int(text_width(f"{title} ", 13))
    words = Markup('{}<tspan class="muted" dx="6" font-weight="normal">{}</tspan>').format(
        title, row.aside if row.is_group else fitted(row.aside, room, 12) if room > 40 else ""
    )
    parts = [
        _TEXT.format("", _MARGIN, baseline, "◆") if row.critical else "",
        Markup('<g class="{}">{}</g>').format(
            row.tone, _TEXT.format("ink", left, baseline, row.symbol)
        ),
        _TEXT.format("strong" if row.critical else "", left + 16, baseline, words),
        *[_bar(bar, _x(bar.left), bar.width * _PLOT_WIDTH, middle) for bar in row.bars],
        _TEXT.format("muted", _PLOT_LEFT + 5, baseline, row.note) if row.note else "",
        _TEXT.format("muted end", _WIDTH - _MARGIN, baseline, row.ran),
    ]
    return Markup("<g><title>{}</title>{}</g>").format(row.description, Markup().join(parts))


def _bar(bar: Bar, left: float, width: float, middle: int) -> Markup:
    style = STYLES[bar.kind]
    # One path, so that a broken bar needs no pattern with an id of its own.
    dashes = range(0, int(width), 6) if style.broken else ()
    pieces = [(left + offset, min(3.5, width - offset)) for offset in dashes]
    outline = "".join(
        f"M{x:.1f},{middle - bar.thickness / 2:g}h{length:.1f}v{bar.thickness}h-{length:.1f}z"
        for x, length in pieces or [(left, max(width, 2))]
    )
    label = _TEXT.format("pill", left + width / 2, middle + 4, bar.label)
    return Markup('<g class="{}"><title>{}</title><path class="{}" d="{}"/>{}</g>').format(
        style.tone,
        bar.tip,
        "ink soft" if style.tone == "grey" else "ink",
        outline,
        label if bar.label and width >= 4 + 7 * len(bar.label) else "",
    )


def _legend(rows: Sequence[Row], baseline: int) -> tuple[Markup, int]:
    used = {bar.kind for row in rows for bar in row.bars}
    parts = [_TEXT.format("", _MARGIN, baseline, "◆")]
    parts.append(_TEXT.format("muted", _MARGIN + 16, baseline, "critical path"))
    left = _MARGIN + 104.0
    for kind, style in STYLES.items():
        if kind in used:
            width = 46 + text_width(style.words, 12)
            if left + width > _WIDTH:
                left, baseline = _MARGIN, baseline + _LEGEND_ROW
            sample = Bar(kind, 0, 0, min(style.thickness, 12), "", style.words)
            parts.append(_bar(sample, left, 22, baseline - 4))
            parts.append(_TEXT.format("muted", left + 28, baseline, style.words))
            left += width
    return Markup().join(parts), baseline + _MARGIN


def _x(place: float) -> float:
    return _PLOT_LEFT + place * _PLOT_WIDTH
