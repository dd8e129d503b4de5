"""Factors as paired bars: the share of the affected jobs, over the share of the others."""

from collections.abc import Iterator, Sequence

from markupsafe import Markup

from bqflow_widget.export.svg import svg_document, svg_image, wrapped
from bqflow_widget.flow.factors.values import Factor, Factors
from bqflow_widget.view.html import cell_output

_WIDTH, _MARGIN, _LINE = 560, 14, 18
_BAR_WIDTH, _BAR_HEIGHT, _LEAST_BAR = 340, 11, 2
_GAP = 12


def factors_html(factors: Factors, notes: Sequence[str]) -> str:
    """With no factor, it says why."""
    if not factors:
        return cell_output([factors.headline, *notes])
    description = " ".join(factor.sentence for factor in factors)
    picture = svg_image(draw_factors(factors), description, least_scale=0.9)
    return cell_output([factors.headline], picture, Markup(cell_output(notes) if notes else ""))


def draw_factors(factors: Factors) -> str:
    parts, top = [], _MARGIN - 4
    for factor in factors:
        for line in _lines(factor):
            parts.append(
                Markup('<g transform="translate({} {})">{}</g>').format(_MARGIN, top, line)
            )
            top += _LINE
        top += _GAP
    return svg_document(_WIDTH, top, factors.headline, Markup().join(parts))


def _lines(factor: Factor) -> Iterator[Markup]:
    room = _WIDTH - 2 * _MARGIN
    for line in wrapped(factor.text, "strong", room, 3):
        yield _text(line, "name")
    yield _bar(factor.share, "red") + _text(factor.here, "", _BAR_WIDTH + 10)
    yield _bar(factor.other_share, "grey") + _text(factor.elsewhere, "muted", _BAR_WIDTH + 10)
    for line in wrapped(factor.detail, "muted", room, 2):
        yield _text(line, "muted")


def _text(words: str, kind: str, left: int = 0) -> Markup:
    return Markup('<text class="{}" x="{}" y="13">{}</text>').format(kind, left, words)


def _bar(share: float, tone: str) -> Markup:
    """A share that is not zero never looks like zero."""
    width = max(_LEAST_BAR, round(share * _BAR_WIDTH)) if share else 0
    return Markup(
        '<rect class="child soft" y="3" width="{0}" height="{1}" rx="2"/>'
        '<g class="{2}"><rect class="ink" y="3" width="{3}" height="{1}" rx="2"/></g>'
    ).format(_BAR_WIDTH, _BAR_HEIGHT, tone, width)
