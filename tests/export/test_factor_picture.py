"""The paired bars that a cell keeps."""

import base64
import re
from xml.etree import ElementTree

import pytest

from bqflow_widget.export.factor_picture import draw_factors, factors_html
from bqflow_widget.flow.factors.conditions import Condition
from bqflow_widget.flow.factors.values import Factor, Factors

SVG = "{http://www.w3.org/2000/svg}"


def factors(value="globex", other_count=250, number=1):
    factor = Factor(
        conditions=(Condition(field="data.tenant", relation="is", value=value),),
        keys=tuple(map(str, range(30))),
        affected=40,
        other_count=other_count,
        others=1000,
    )
    return Factors(found=(factor,) * number, affected=40, others=1000)


def shares(svg):
    bars = ElementTree.fromstring(svg).findall(f"{SVG}g//{SVG}rect")
    widths = [float(bar.get("width")) for bar in bars]
    return [fill / track for track, fill in zip(widths[::2], widths[1::2], strict=True)]


def test_bars_are_as_long_as_their_shares():
    assert shares(draw_factors(factors())) == pytest.approx([0.75, 0.25], abs=0.005)
    assert shares(draw_factors(factors(other_count=0)))[1] == 0
    assert shares(draw_factors(factors(other_count=1)))[1] > 0


def test_every_line_is_inside_the_picture():
    picture = ElementTree.fromstring(draw_factors(factors("W" * 300, number=5)))
    tops = [
        int(re.findall(r"\d+", line.get("transform"))[1]) for line in picture.findall(f"{SVG}g")
    ]
    assert tops == sorted(set(tops))
    assert tops[-1] + 18 <= int(picture.get("height"))


def test_job_data_stays_text():
    html = factors_html(factors('"><b>&\x1b'), ["<i>a note"])

    assert not re.search("<[bi]>", html)
    svg = base64.b64decode(re.search('base64,([^"]*)', html)[1])
    assert "<b>&" in "".join(ElementTree.fromstring(svg).itertext())


def test_with_no_factor_it_says_why_and_draws_nothing():
    nothing = Factors(affected=40, others=0)
    html = factors_html(nothing, ["A note."])
    assert (nothing.headline in html, "A note." in html, "<img" in html) == (True, True, False)
