"""A static Gantt chart."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from markupsafe import Markup

from bqflow_widget.export.svg import fitted, svg_document, text_width
from bqflow_widget.flow.wording import clock
from bqflow_widget.view.folding import Folding, first_focus
from bqflow_widget.view.time_axis import Axis
from bqflow_widget.view.timing_chart import STYLES, Bar, Row, TimingChart

_MARGIN = 14
_LINE, _LEGEND_ROW = 26, 22
_INDENT = 12
_STEPS_UNFOLDED = 8

_TEXT = Markup('<text class="{}" x="{:.1f}" y="{}">{}</text>')


class Frame(NamedTuple):
    width: int
    plot_left: int
    plot_width: int
    label_right: int
    drop: int
    """How far the bars are below their label, and the axis below its heading."""

    def x(self, place: float) -> float:
        return self.plot_left + place * self.plot_width


WIDE = Frame(width=940, plot_left=290, plot_width=566, label_right=264, drop=0)
NARROW = Frame(width=366, plot_left=_MARGIN, plot_width=338, label_right=286, drop=20)


def draw_gantt(timing_chart: TimingChart, frame: Frame = WIDE) -> str:
    """The jobs that added most to the flow's duration stay unfolded, and so do the blockers."""
    longest = sorted(timing_chart.path.steps, key=lambda step: step.share, reverse=True)
    focus = [*[step.key for step in longest[:_STEPS_UNFOLDED]], *first_focus(timing_chart.analysis)]
    axis = timing_chart.whole
    rows = timing_chart.rows(Folding(timing_chart.analysis.graph, focus).view, axis)
    return draw_rows(rows, axis, timing_chart.origin, timing_chart.path.summary, frame)


def draw_rows(
    rows: Sequence[Row], axis: Axis, origin: datetime | None, title: str, frame: Frame = WIDE
) -> str:
    head, step = 34 + frame.drop, _LINE + frame.drop
    bottom = head + step * len(rows)
    legend, height = _legend(rows, bottom + 24, frame)
    parts = [
        _TEXT.format("muted", _MARGIN, 22, f"From {clock(origin)}" if origin else ""),
        _TEXT.format("muted end", frame.width - _MARGIN, 22, "Ran for"),
        *_grid(axis, bottom, frame),
        *[_row(row, head + step * number, frame) for number, row in enumerate(rows)],
        legend,
    ]
    return svg_document(frame.width, height, title, Markup().join(parts))


def _grid(axis: Axis, bottom: int, frame: Frame) -> Iterator[Markup]:
    line = Markup('<rect class="muted faint" x="{:.1f}" y="{}" width="{:.1f}" height="{}"/>')
    top, free_from, free_until = 10 + frame.drop, 0.0, float(frame.width)
    if squeezed := axis.squeezed:
        left = frame.x(squeezed.place)
        free_until = min(left + 5, frame.width - text_width(squeezed.label, 12))
        yield line.format(left, top, frame.x(1) - left, bottom - top)
        yield _TEXT.format("", free_until, top + 12, squeezed.label)
    for tick in axis.ticks():
        left = frame.x(tick.place)
        right = left + 5 + text_width(tick.label, 12)
        if left >= free_from and right <= free_until:
            free_from = right
            yield line.format(left, top, 1, bottom - top)
            yield _TEXT.format("muted", left + 5, top + 12, tick.label)


def _row(row: Row, top: int, frame: Frame) -> Markup:
    middle, baseline = top + _LINE // 2 + frame.drop, top + _LINE // 2 + 4
    left = _MARGIN + 16 + _INDENT * row.depth
    room = frame.label_right - left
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
        *[_bar(bar, frame.x(bar.left), bar.width * frame.plot_width, middle) for bar in row.bars],
        _TEXT.format("muted", frame.plot_left + 5, middle + 4, row.note) if row.note else "",
        _TEXT.format("muted end", frame.width - _MARGIN, baseline, row.ran),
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


def _legend(rows: Sequence[Row], baseline: int, frame: Frame) -> tuple[Markup, int]:
    used = {bar.kind for row in rows for bar in row.bars}
    parts, left = [], float(_MARGIN)
    if any(row.critical for row in rows):
        parts.append(_TEXT.format("", _MARGIN, baseline, "◆"))
        parts.append(_TEXT.format("muted", _MARGIN + 16, baseline, "critical path"))
        left += 104
    for kind, style in STYLES.items():
        if kind in used:
            width = 46 + text_width(style.words, 12)
            if left + width > frame.width:
                left, baseline = _MARGIN, baseline + _LEGEND_ROW
            sample = Bar(kind, 0, 0, min(style.thickness, 12), "", style.words)
            parts.append(_bar(sample, left, 0 if kind == "usual" else 22, baseline - 4))
            parts.append(_TEXT.format("muted", left + 28, baseline, style.words))
            left += width
    return Markup().join(parts), baseline + _MARGIN
