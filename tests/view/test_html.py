"""The one table that notebooks show."""

from markupsafe import Markup

from bqflow_widget.view.html import FullRow, cell_output, html_table


def test_text_stays_text_wherever_it_stands():
    text = "<b>\x1b"
    html = cell_output([text], html_table([text, text], [[text, text], FullRow(text)]))
    assert (html.count("&lt;b&gt;"), "<b>" in html, "\x1b" in html) == (6, False, False)


def test_markup_passes_and_a_full_row_spans_the_table():
    html = html_table(["a", "b"], [FullRow("group", is_heading=True), [Markup("<i>1</i>"), "2"]])
    assert '<th colspan="2"' in html
    assert "<i>1</i>" in html


def test_no_rows_make_no_table():
    assert html_table(["a"], []) == ""
