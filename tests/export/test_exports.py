import json
import sys
from datetime import timedelta
from html.parser import HTMLParser
from xml.etree import ElementTree

import pandas as pd
import pytest

import bqflow_widget as bq
from bqflow_widget.api.flow import Flow
from tests.support.flows import HOSTILE, at, flow_of, hostile, stuck
from tests.support.shapes import report, steps


@pytest.fixture(scope="module")
def large():
    return Flow(report())


def test_the_table_has_real_times_and_lengths():
    table = stuck().to_pandas()
    assert list(table.index) == ["P", "a", "b"]
    assert table.loc["a", "started_at"] == at(1)
    assert table["duration"].sum() == timedelta(seconds=3)
    assert table.loc["a", "time_worker"] == timedelta(seconds=1)
    assert table.loc["a", "data"] == {"city": "Zürich", "n": 1}
    assert list(table.query("critical").index) == ["P", "a"]
    assert table["cause"].dropna().to_dict() == {"a": "failed"}
    assert table["state"].value_counts()["completed"] == 1


def test_column_types_do_not_depend_on_what_a_flow_holds():
    bare = flow_of({"P": None, "gone": "P"}, states={"gone": "missing"}).to_pandas()
    assert (
        dict(bare.dtypes) == dict(stuck().to_pandas().dtypes) == dict(hostile().to_pandas().dtypes)
    )
    assert str(bare["due_at"].dtype) == "datetime64[us, UTC]"
    assert str(bare["duration"].dtype) == "timedelta64[us]"
    assert pd.isna(bare.loc["gone", "attempts"])


@pytest.mark.parametrize(
    ("method", "package", "extra"),
    [("to_pandas", "pandas", "pandas"), ("to_ipycytoscape", "ipycytoscape", "cytoscape")],
)
def test_a_missing_package_is_named_with_its_extra(monkeypatch, method, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(bq.MissingDependency, match=rf"{package}.*'bqflow-widget\[{extra}\]'"):
        getattr(stuck(), method)()


def test_cytoscape_json_has_every_job_and_link_and_no_payload():
    document = stuck().to_cytoscape()
    nodes, edges = document["elements"]["nodes"], document["elements"]["edges"]
    states = {node["data"]["id"]: node["data"]["state"] for node in nodes}
    assert states == {"P": "waiting-children", "a": "failed", "b": "completed"}
    assert [bq.Edge(**edge["data"]) for edge in edges] == list(stuck().edges)
    assert "rich" not in json.dumps(document)


def test_ipycytoscape_gets_the_folded_view_with_its_positions(large):
    widget = large.to_ipycytoscape()
    nodes = {node.data["id"]: node for node in widget.graph.nodes}
    assert (len(nodes), len(widget.graph.edges)) == (5, 4)
    assert sum(node.data["jobs"] for node in nodes.values()) == 10_000
    assert nodes["report"].position["x"] < nodes["fetch-87-93"].position["x"]
    assert widget.cytoscape_layout["name"] == "preset"


@pytest.mark.parametrize("method", ["to_svg", "to_html"])
def test_an_export_is_text_or_else_a_file(tmp_path, method):
    export = getattr(stuck(name={"a": "Zürich"}), method)
    assert export(tmp_path / "out") == tmp_path / "out"
    assert (tmp_path / "out").read_text("utf-8") == export()
    assert "Zürich" in export()
    with pytest.raises(bq.InvalidInput, match="Could not write"):
        export(tmp_path)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.markup, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.markup.append((tag, [name for name, _ in attrs]))

    def handle_data(self, data):
        self.text += data


def renderings(flow):
    values = flow, flow.critical_path(), stuck().diff(flow)
    bundles = [value._repr_mimebundle_() for value in values]
    return values, [flow.to_html(), *[bundle["text/html"] for bundle in bundles]], bundles


def test_other_peoples_text_stays_text():
    values, pages, bundles = renderings(hostile())
    for page, harmless in zip(pages, renderings(hostile("x" * 100))[1], strict=True):
        page.encode()
        assert {tag for tag, _ in Page(page).markup} == {tag for tag, _ in Page(harmless).markup}
        assert not any("onerror" in names for _, names in Page(page).markup)
    assert HOSTILE in Page(pages[0]).text
    for value, bundle in zip(values, bundles, strict=True):
        tags = {element.tag.split("}")[1] for element in ElementTree.XML(value.to_svg()).iter()}
        assert tags <= {"svg", "title", "style", "rect", "g", "text", "tspan", "path"}
        assert (str(value) + bundle["text/plain"]).replace("\n", "").isprintable()


def test_the_report_holds_no_payloads_and_says_what_was_redacted():
    assert "Zürich" not in stuck().to_html()
    assert "connecting" in stuck().to_html()
    assert "What remains: ids, names" in stuck().redact().to_html()


@pytest.mark.parametrize("actions", ["record.json", 5, [{"action": "retry"}]])
def test_the_report_takes_only_an_action_record(actions):
    with pytest.raises(bq.InvalidInput, match=r"broker\.record"):
        stuck().to_html(actions=actions)


def test_large_flows_and_huge_errors_stay_small_in_notebooks_and_reports(large):
    huge = stuck(error={"a": "x" * 2**20}, stack={"a": ("y" * 2**20,)})
    for flow in (large, Flow(steps(10_000, failed=5000)), huge):
        assert len(json.dumps(flow._repr_mimebundle_())) < 30_000
        assert len(json.dumps(flow.critical_path()._repr_mimebundle_())) < 50_000
        assert len(flow.to_html()) < 100_000
