"""Advice names a setting as each face takes it."""

import ast
import copy
import inspect
import pickle
import re
from pathlib import Path

import pytest

import bqflow_widget as bq
from bqflow_widget.api.advice import for_a_terminal, for_the_widget
from bqflow_widget.flow.advice import Message, Phrase, advise
from bqflow_widget.flow.snapshot import Finding, Gap
from tests.support.bullmq import node

OPTIONS = {name: f"--{name.replace('_', '-')}" for name in ("prefix", "max_jobs", "timeout")}


@pytest.mark.parametrize(
    ("message", "in_python", "in_a_terminal", "call"),
    [
        (advise("Raise {timeout}."), "timeout=", "--timeout", "bq.connect(…, timeout=…))"),
        (
            advise("Raise {prefix}.", prefix='"{a}"'),
            'prefix="{a}"',
            '--prefix "{a}"',
            'bq.connect(…, prefix="{a}"))',
        ),
        (advise("Raise {max_jobs}."), "max_jobs=", "--max-jobs", "bq.explore(…, max_jobs=…)"),
        (advise("Raise {limit}."), "limit=", "limit=", "broker.find(…, limit=…)"),
        (Message("Raise ", Phrase("it()", "`it`"), "."), "it()", "`it`", "it()."),
    ],
)
def test_a_setting_becomes_an_option_or_gets_its_call(message, in_python, in_a_terminal, call):
    assert message == f"Raise {in_python}."
    assert for_a_terminal(message, OPTIONS) == f"Raise {in_a_terminal}."
    shown = for_the_widget(message, "find")
    assert (shown.startswith(message), shown.endswith(call)) == (True, True)


def test_quoted_text_is_never_taken_for_a_setting():
    said = "It failed: connect with timeout=30, or {prefix}, or prefix=."
    assert for_a_terminal(said, OPTIONS) == for_the_widget(said, "find") == said
    assert for_a_terminal(said + advise(" {timeout}"), OPTIONS) == f"{said} --timeout"


def test_errors_findings_and_copies_keep_the_settings():
    message = "Slow. " + advise("Raise {timeout}") + "."
    finding = Finding(code="slow", severity="info", message=message)
    for holder in (finding, bq.BrokerUnavailable(message), bq.ActionRefused(message)):
        for each in (holder, copy.deepcopy(holder), pickle.loads(pickle.dumps(holder))):
            assert for_a_terminal(each.message, OPTIONS) == "Slow. Raise --timeout."
    assert type(finding.model_dump()["message"]) is str


def test_no_message_names_a_setting_in_plain_text():
    names = [*inspect.signature(bq.connect).parameters, "limit", "scan_limit", "max_jobs"]
    setting = re.compile(rf"\b({'|'.join(names)})=[\s,.]")
    found = []
    for file in Path(bq.__file__).parent.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(file.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = [n.value for n in nodes if isinstance(n, ast.Constant) and n not in docstrings]
        found += [text for text in texts if isinstance(text, str) and setting.search(text)]
    assert found == []


def test_a_flow_whose_note_names_a_setting_is_saved_with_its_text(redis_bull, tmp_path):
    redis_bull.add(node("P", node("A"), node("B")))
    flow = redis_bull.connect().flow("P", max_jobs=2)
    assert any("--max-jobs 2" in for_a_terminal(each.message, OPTIONS) for each in flow.findings)
    saved = bq.load(flow.save(tmp_path / "cut.json")).findings
    assert saved == flow.findings
    assert any("--max-jobs 2" in for_a_terminal(each.message, OPTIONS) for each in saved)


def test_a_stored_note_names_flags_in_a_terminal_but_a_quoted_error_does_not():
    stored, options = "It is slow. Check tcp= and the URL, or raise timeout=.", {"tcp": "--tcp"}
    note, gap = (
        Finding(code="tcp-unused", severity="info", message=stored),
        Gap(kind="other", error=stored),
    )
    for message in (note.message, gap.error):
        assert message == stored
        assert for_a_terminal(message, options | OPTIONS) == (
            "It is slow. Check --tcp and the URL, or raise --timeout."
        )
    quoting = Finding(code="retrying", severity="info", message=stored)
    assert for_a_terminal(quoting.message, options) == stored
