"""A static picture of the folded view."""

import base64
import re
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from markupsafe import Markup

from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.wording import clock, count, one_line, tally
from bqflow_widget.view.cards import Card, card_of
from bqflow_widget.view.folding import Folded, Folding, Node, first_focus
from bqflow_widget.view.layout import NODE_HEIGHT, NODE_WIDTH, Layout, Point, Route, lay_out
from bqflow_widget.view.styles import DARK, LIGHT, STATUSES, Colours, Tone

_MARGIN = 22
_PADDING = 10
_CARD_ROOM = NODE_WIDTH - 2 * _PADDING
_LEAST_BANNER_WIDTH = 640
_LINE = 19
_NARROW, _WIDE = frozenset("fijlrtI.,:;'|!()[] ·-"), frozenset("mwMW@…")
# A picture takes the colour scheme of its <img>. Not every front end sets one with its theme.
_THEMES = (
    ":is([data-jp-theme-light=true],.vscode-light) .bqf-image{color-scheme:light}"
    ":is([data-jp-theme-light=false],.vscode-dark,html[theme=dark]) .bqf-image{color-scheme:dark}"
)


class Badge(NamedTuple):
    """A word or two on a job's upper edge, such as "added" or "+3.1 s"."""

    text: str
    tone: Tone


def draw_svg(
    analysis: Analysis,
    *,
    verdict: bool = True,
    focus: Iterable[str] | None = None,
    badges: Mapping[str, Badge] | None = None,
) -> str:
    """The first few jobs of `focus` stay unfolded: by default the marked ones, or the blockers."""
    if focus is None:
        focus = badges or first_focus(analysis)
    if badges is None:
        worst = analysis.verdict.blockers[:1] if verdict else ()
        holding = (key for blocker in worst if blocker.needs_person for key in blocker.keys)
        badges = dict.fromkeys(holding, Badge("blocker", "red"))
    view = Folding(analysis.graph, focus).view
    layout = lay_out(view)
    width = max(layout.width + 2 * _MARGIN, _LEAST_BANNER_WIDTH if verdict else 0)
    banner, top = _banner(analysis, width) if verdict else (Markup(), 0)
    title = analysis.verdict.summary if verdict else count(len(analysis.graph.jobs), "job")
    graph = Markup('<g transform="translate({} {})">{}</g>').format(
        _MARGIN, top + _MARGIN, Markup().join(_graph(analysis, view, layout, badges))
    )
    height = top + layout.height + 2 * _MARGIN
    return svg_document(width, height, one_line(title, 600), banner + graph)


def svg_document(width: int, height: int, title: str, body: Markup) -> str:
    document = Markup(
        '<svg xmlns="http://www.w3.org/2000/svg" class="bqf-picture" role="img" width="{0}" '
        'height="{1}" viewBox="0 0 {0} {1}" font-size="12" '
        'font-family="Helvetica,Arial,sans-serif"><title>{2}</title><style>{3}</style>'
        '<rect class="page" width="100%" height="100%" rx="6"/>{4}</svg>'
    )
    return str(document.format(width, height, title, _STYLE, body))


def svg_image(svg: str, description: str, *, least_scale: float = 1) -> Markup:
    """As an `<img>`, which untrusted notebooks keep although they strip `<svg>`.

    It shrinks to fit as far as `least_scale`, and then scrolls.
    """
    size = "max-width:none"
    if least_scale < 1 and (width := re.search(r' width="(\d+)"', svg)):
        size = f"max-width:max(100%,{least_scale * int(width[1]):.0f}px)"
    return Markup(
        '<div style="overflow:auto"><style>{}</style><img class="bqf-image" alt="{}" '
        'style="{}" src="data:image/svg+xml;base64,{}"></div>'
    ).format(_THEMES, one_line(description, 600), size, base64.b64encode(svg.encode()).decode())


def _banner(analysis: Analysis, width: int) -> tuple[Markup, int]:
    verdict, snapshot = analysis.verdict, analysis.snapshot
    left = _MARGIN + 92
    room = min(width, 900) - left - _MARGIN
    paragraphs = [
        (verdict.headline, "headline", 3),
        (verdict.detail, "", 4),
        (verdict.hint and f"What to do: {verdict.hint}", "strong", 3),
        (tally(verdict.counts, " · ") + ("" if analysis.complete else " · incomplete"), "muted", 2),
        (
            f"Read from {snapshot.source.kind} at {snapshot.source.address}, "
            f"{clock(snapshot.captured_at)}",
            "muted",
            2,
        ),
    ]
    lines = [
        (line, kind) for text, kind, most in paragraphs for line in wrapped(text, kind, room, most)
    ]
    height = 24 + _LINE * len(lines)
    words = Markup().join(
        Markup('<text class="{}" x="{}" y="{}">{}</text>').format(kind, left, 27 + _LINE * n, line)
        for n, (line, kind) in enumerate(lines)
    )
    banner = Markup(
        '<g class="{0}"><rect class="wash" width="100%" height="{1}" rx="6"/>'
        '<rect class="ink" x="{2}" y="12" width="80" height="21" rx="4"/>'
        '<text class="pill" x="{3}" y="27">{4}</text>{5}</g>'
    ).format(STATUSES[verdict.status], height, _MARGIN, _MARGIN + 40, verdict.status.upper(), words)
    return banner, height


def wrapped(text: str, kind: str, room: int, most_lines: int) -> list[str]:
    text = one_line(text, 600)
    # Bold text is up to a third wider in the fonts that stand in for Helvetica.
    size = {"headline": 18, "strong": 15}.get(kind, 12)
    per_line = int(len(text) * 0.94 * room / max(text_width(text, size), 1))
    return textwrap.wrap(text, max(per_line, 20), max_lines=most_lines)


def _graph(
    analysis: Analysis, view: Folded, layout: Layout, badges: Mapping[str, Badge]
) -> Iterator[Markup]:
    yield from map(_link, layout.routes)
    for node in view.nodes:
        card = card_of(node, analysis.graph.jobs)
        yield _node(node, card, layout.corners[node.id], _badge_of(node, badges))


def _badge_of(node: Node, badges: Mapping[str, Badge]) -> Badge | None:
    found = [badges[key] for key in node.members if key in badges]
    if not found or not node.is_group:
        return found[0] if found else None
    if len(set(found)) == 1:
        return Badge(f"{len(found):,} × {found[0].text}", found[0].tone)
    return Badge(f"{len(found):,} changed", "violet")


def _link(route: Route) -> Markup:
    end = route.points[-1]
    path = " ".join(f"{x},{y}" for x, y in [*route.points[:-1], (end.x - 6, end.y)])
    return Markup('<path class="{}" d="M{}"/><path class="tip" d="M{},{}l-7,-4v8z"/>').format(
        route.link.kind, path, *end
    )


def _node(node: Node, card: Card, corner: Point, badge: Badge | None) -> Markup:
    box = Markup('<rect class="box" x="{0}" y="{0}" width="{1}" height="{2}" rx="7"/>')
    title = fitted(card.title, _CARD_ROOM - text_width(f" {card.badge}", 14), 14)
    parts = [
        Markup("<title>{}</title>").format(card.description),
        *[
            box.format(shift, NODE_WIDTH, NODE_HEIGHT)
            for shift in ([4, 0] if node.is_group else [0])
        ],
        _card_line("name", 19, f"{title} {card.badge}".strip(), 14),
        _card_line("muted", 36, fitted(card.subtitle, _CARD_ROOM, 12), 12),
        _card_line("ink", 53, fitted(card.status, _CARD_ROOM, 12), 12),
    ]
    group = Markup('<g transform="translate({} {})"><g class="{}">{}</g>{}</g>')
    return group.format(*corner, card.tone, Markup().join(parts), _badge(badge) if badge else "")


def _card_line(kind: str, baseline: int, words: str, size: int) -> Markup:
    """A line that a wider font could push out of its card is given a fixed length."""
    width, length = text_width(words, size), Markup()
    if width * 1.25 > _CARD_ROOM:
        fixed = Markup(' textLength="{:.0f}" lengthAdjust="spacingAndGlyphs"')
        length = fixed.format(min(width * 1.08, _CARD_ROOM))
    line = Markup('<text class="{}" x="{}" y="{}"{}>{}</text>')
    return line.format(kind, _PADDING, baseline, length, words)


def _badge(badge: Badge) -> Markup:
    words = fitted(one_line(badge.text), NODE_WIDTH - 36, 13)
    width = round(text_width(words, 13)) + 18
    left = NODE_WIDTH - 8 - width
    return Markup(
        '<g class="{}"><rect class="ink" x="{}" y="-10" width="{}" height="16" rx="8"/>'
        '<text class="pill" x="{}" y="2">{}</text></g>'
    ).format(badge.tone, left, width, left + width / 2, words)


def text_width(words: str, size: int) -> float:
    """An estimate, since the font that will show the text is not known."""

    def ems(letter: str) -> float:
        if letter in _NARROW:
            return 0.3
        if letter in _WIDE or unicodedata.east_asian_width(letter) in "WF":
            return 0.9 if letter.isascii() else 1
        return 0.7 if letter.isupper() else 0.64 if letter.isdigit() else 0.56

    return size * sum(map(ems, words))


def fitted(words: str, room: float, size: int) -> str:
    if text_width(words, size) <= room:
        return words
    while words and text_width(words + "…", size) > room:
        words = words[:-1]
    return words + "…"


def _colours(tones: Mapping[Tone, Colours], page: str, text: str, muted: str) -> list[str]:
    rules = [
        f".page{{fill:{page}}}",
        f"text{{fill:{text}}}",
        f".pill{{fill:{page}}}",
        f".muted{{fill:{muted}}}",
        f".tip{{fill:{muted}}}",
        f".child{{stroke:{muted}}}",
        f".dependency{{stroke:{muted}}}",
    ]
    for tone, (ink, wash) in tones.items():
        rules += [
            f".{tone} .ink{{fill:{ink}}}",
            f".{tone} .wash{{fill:{wash}}}",
            f".{tone} .box{{fill:{wash};stroke:{ink}}}",
        ]
    return rules


def _scoped(rules: list[str]) -> str:
    """Inline in a page, a picture's rules would otherwise reach the whole page."""
    return "".join(f".bqf-picture {rule}" for rule in rules)


_SHAPES = [
    ".name{font-size:13px;font-weight:bold}",
    ".headline{font-size:14px;font-weight:bold}",
    ".pill{font-weight:bold;text-anchor:middle}",
    ".end{text-anchor:end}",
    ".strong{font-weight:bold}",
    ".faint{opacity:.18}",
    ".soft{opacity:.55}",
    ".child{fill:none}",
    ".dependency{fill:none;stroke-dasharray:5 3}",
]
_STYLE = (
    _scoped(_SHAPES + _colours(LIGHT, "#fff", "#1b2129", "#59636f"))
    + "@media(prefers-color-scheme:dark){"
    + _scoped(_colours(DARK, "#15181d", "#e7ebf0", "#a3adba"))
    + "}"
)
