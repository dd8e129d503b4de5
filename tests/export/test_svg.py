from xml.etree import ElementTree

import pytest

from bqflow_widget.export.svg import Badge, draw_svg
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.view.styles import DARK, LIGHT
from tests.support.shapes import report, snapshot_of, steps

HOSTILE = '</text><script>alert(1)</script>"&\x00\x1b\u202e'


def texts(svg):
    return [one.text for one in ElementTree.fromstring(svg).findall(".//{*}text")]


@pytest.mark.parametrize("snapshot", [report, lambda: steps(10_000, 5_000)])
def test_a_huge_flow_makes_a_small_picture_with_its_blocker(snapshot):
    svg = draw_svg(Analysis(snapshot()))
    assert len(svg) < 15_000
    assert {"STUCK", "blocker", "✕ failed · tried 1 of 1"} <= set(texts(svg))


def test_the_verdict_can_be_left_out():
    analysis = Analysis(report(2, 2, "fetch-1-1"))
    assert "ECONNRESET" in " ".join(texts(draw_svg(analysis)))
    assert "STUCK" not in texts(draw_svg(analysis, verdict=False))


def test_a_group_sums_up_the_marks_of_its_jobs():
    badges = {f"fetch-3-{n}": Badge("added", "green") for n in range(10)}
    svg = draw_svg(Analysis(report(9, 10, None)), focus=["fetch-3-0"], badges=badges)
    assert {"added", "9 × added"} <= set(texts(svg))


def test_other_peoples_text_stays_text():
    hostile = {"top": HOSTILE, "leaf": HOSTILE * 500}
    parents, states = {"top": None, "leaf": "top"}, {"leaf": "failed", "top": "waiting-children"}
    snapshot = snapshot_of(parents, states=states, name=hostile, queue=hostile, error=hostile)
    svg = draw_svg(Analysis(snapshot), badges={"leaf": Badge(HOSTILE, "red")})
    tags = {element.tag.partition("}")[2] for element in ElementTree.fromstring(svg).iter()}
    assert tags == {"svg", "title", "style", "rect", "g", "text", "path"}
    assert len(svg) < 15_000


def luminance(colour):
    channels = [int(colour[n : n + 2], 16) / 255 for n in (1, 3, 5)]
    red, green, blue = [
        c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels
    ]
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


@pytest.mark.parametrize("colours", [*LIGHT.values(), *DARK.values()])
def test_every_ink_is_readable_on_its_wash(colours):
    darker, lighter = sorted(map(luminance, colours))
    assert (lighter + 0.05) / (darker + 0.05) >= 4.5
