"""The HTML that a notebook shows for a value. Text is escaped; only a `Markup` passes as it is."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from markupsafe import Markup, escape

from bqflow_widget.flow.wording import printable


class FullRow(NamedTuple):
    """One cell as wide as its table."""

    text: str
    is_heading: bool = False


Row = Sequence[str] | FullRow


def html_table(head: Sequence[str], rows: Iterable[Row], classes: str = "") -> Markup:
    """Empty if there are no rows."""

    def cell(tag: str, text: str, columns: int = 1) -> Markup:
        span = Markup(f' colspan="{columns}"' if columns > 1 else "")
        # Jupyter aligns cells to the right.
        return Markup('<{0}{1} style="text-align:left">{2}</{0}>').format(tag, span, _text(text))

    def line(row: Row, tag: str = "td") -> Markup:
        if isinstance(row, FullRow):
            cells = [cell("th" if row.is_heading else "td", row.text, len(head))]
        else:
            cells = [cell(tag, text) for text in row]
        return Markup("<tr>{}</tr>").format(Markup().join(cells))

    body = Markup().join(map(line, rows))
    table = Markup('<table class="{}"><thead>{}</thead><tbody>{}</tbody></table>')
    return table.format(classes, line(head, "th"), body) if body else Markup()


def cell_output(paragraphs: Iterable[str], *below: Markup) -> str:
    """The paragraphs, then a picture or a table."""
    above = [Markup("<p>{}</p>").format(_text(text)) for text in paragraphs]
    # The last two classes keep MathJax from typesetting what stands between two dollar signs.
    whole = Markup('<div class="bqf-static tex2jax_ignore mathjax_ignore">{}</div>')
    return str(whole.format(Markup().join([*above, *below])))


def _text(text: str) -> Markup:
    return text if isinstance(text, Markup) else escape(printable(text))
