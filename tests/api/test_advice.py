"""Advice names a setting as each face takes it."""

import pytest

from bqflow_widget.api.advice import for_a_terminal, for_the_widget

OPTIONS = {name: f"--{name.replace('_', '-')}" for name in ("tcp", "prefix", "max_jobs", "timeout")}


@pytest.mark.parametrize(
    ("said", "in_a_terminal", "call"),
    [
        ("Or raise timeout=.", "Or raise --timeout.", "bq.connect(…, timeout=…))"),
        (
            "Connect with tcp=, such as tcp=6789.",
            "Connect with --tcp, such as --tcp 6789.",
            "bq.connect(…, tcp=6789))",
        ),
        ('So connect with prefix="{a}".', 'So connect with --prefix "{a}".', '…, prefix="{a}"))'),
        (
            "Reading stopped at max_jobs=1,000, so use a larger max_jobs.",
            "Reading stopped at --max-jobs 1,000, so use a larger --max-jobs.",
            "bq.explore(…, max_jobs=…)",
        ),
        ("Raise scan_limit= to see.", "Raise scan_limit= to see.", "broker.find(…, scan_limit=…)"),
    ],
)
def test_a_keyword_becomes_an_option_or_gets_its_call(said, in_a_terminal, call):
    assert for_a_terminal(said, OPTIONS) == in_a_terminal
    shown = for_the_widget(said, "find")
    assert (shown.startswith(said), shown.endswith(call)) == (True, True)


def test_a_quoted_error_is_left_alone():
    said = "It failed with timeout=30, at /get?prefix=a."
    assert for_a_terminal(said, OPTIONS) == for_the_widget(said, "find") == said
