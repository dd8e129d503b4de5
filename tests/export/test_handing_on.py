"""Markdown keeps other people's text as text, and every record says what it holds and of when."""

import re
from datetime import timedelta

import pytest
from click.testing import CliRunner
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import bqflow_widget as bq
from bqflow_widget.cli import main
from bqflow_widget.export.markdown_text import block, code, prose
from bqflow_widget.flow.wording import one_line
from tests.support.flows import HOSTILE, changed, flow_of, hostile, stuck
from tests.support.shapes import NOW

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
# What GitHub or a chat acts on, beyond CommonMark.
ACTIVE = re.compile(r"[@#$<>|~^=]|://|[a-z]\.[a-z]|:[a-z]+:", re.IGNORECASE)
PIECES = [*"`*_[]()<>!#-+=|~\\&$@:.,\"' \n\t1a", "```", "1. ", "www.a.io", "&amp;", ":x:", "    "]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


def inline_parts(markdown):
    return [part for token in PARSER.parse(markdown) for part in token.children or ()]


@given(TEXTS)
@example("1. one")
@example("@channel see https://a.io/x_y_ and #12, ![a](b) $x$")
def test_any_text_reads_as_itself_in_a_list_item(text):
    markdown = f"- {prose(text)}"
    parts = inline_parts(markdown)
    assert len(PARSER.parse(markdown)) == (7 if text.strip() else 4)
    assert {part.type for part in parts} <= {"text", "code_inline"}
    assert "".join(part.content for part in parts) == one_line(text)
    assert not any(ACTIVE.search(part.content) for part in parts if part.type == "text")


@given(TEXTS.filter(str.strip))
def test_no_text_ends_its_span_or_its_block(text):
    assert [part.content for part in inline_parts(f"a {code(text)}")] == ["a ", one_line(text)]
    (fence,) = PARSER.parse(block(text))
    assert fence.content == text.strip("\n") + "\n"


def test_markdown_gives_the_verdict_its_time_and_what_was_done(tmp_path):
    flow = stuck(stack={"a": ("Error: boom", "    at charge (worker.js:3)")})
    entry = bq.ActionEntry(
        at=NOW, broker="b", action="retry", target="a", outcome="done", message="Retried @a."
    )
    text = flow.to_markdown(actions=[entry])
    assert text.startswith("**STUCK**: a failed")
    for part in (
        "as of 2026-03-01 12:00:00 UTC",
        "```\nError: boom\n    at charge (worker.js:3)\n```",
        flow.why().detail,
        f"**What to do**: {flow.why().hint}",
        "`retry()` on `a`, done: Retried `@a`.",
    ):
        assert part in text
    assert "Zürich" not in text
    assert flow.to_markdown(tmp_path / "a.md", actions=[entry]).read_text("utf-8") == text
    with pytest.raises(bq.InvalidInput, match="action record"):
        flow.to_markdown(actions="retry")


def test_the_command_prints_or_writes_markdown(tmp_path):
    words = ["report", str(stuck().save(tmp_path / "flow.json")), "--markdown"]
    assert CliRunner().invoke(main, words).output == stuck().to_markdown()
    assert CliRunner().invoke(main, [*words, "-o", str(tmp_path / "a.md")]).exit_code == 0
    assert (tmp_path / "a.md").read_text("utf-8") == stuck().to_markdown()


@pytest.mark.parametrize("text", [HOSTILE, "@all **b** [a](http://a.io)\n```\n# h\x1b\ud800"])
def test_no_field_of_a_flow_becomes_markup(text):
    markdown = hostile(text).to_markdown()
    html = PARSER.render(markdown)
    assert set(re.findall(r"<(\w+)", html)) <= {
        "p",
        "strong",
        "em",
        "code",
        "pre",
        "ul",
        "ol",
        "li",
    }
    assert html.count("<strong>") == PARSER.render(hostile("x").to_markdown()).count("<strong>")
    plain = [part.content for part in inline_parts(markdown) if part.type == "text"]
    assert not any(map(ACTIVE.search, plain))
    assert b"\x1b" not in markdown.encode()


def test_markdown_stays_short_and_counts_what_it_leaves_out():
    keys = [f"job-{letter}-{n}" for letter in "abcdefgh" for n in range(50)]
    errors = {key: f"{key[4] * 3} broke\n" + "detail\n" * 500 for key in keys}
    states = {"P": "waiting-children"} | dict.fromkeys(keys, "failed")
    text = flow_of(
        {"P": None} | dict.fromkeys(keys, "P"), states=states, error=errors
    ).to_markdown()
    assert "and 45 more" in text
    assert "And 3 more blockers." in text
    assert len(text) < 10_000


@pytest.mark.parametrize("export", [bq.Flow.to_html, bq.Flow.to_markdown])
def test_the_footer_names_the_texts_that_remain(export):
    flow = stuck(error={"a": "no card for ana"})
    for shown in (flow, flow.redact(), flow.redact(keep_errors=False)):
        body, footer = export(shown).split("Made with bqflow.")
        assert (
            ("for ana" in body)
            == ("includes error texts" in footer)
            == ("may quote job data" in footer)
        )
        assert ("connecting" in body) == ("logs" in footer)
        assert "some options" in footer


def test_a_pinned_verdict_says_when_it_was_read_and_still_equals_a_later_one(tmp_path):
    pin = stuck().save(tmp_path / "pin.json")
    verdict = bq.connect().flow("a", pin=pin).why()
    assert verdict.captured_at == NOW
    assert repr(verdict).split("\n")[1] == "As of 2026-03-01 12:00:00 UTC."
    done = flow_of({"P": None})
    assert changed(done, captured_at=NOW + timedelta(hours=1)).why() == done.why() != verdict
