"""The verdict and the findings, as the browser shows them."""

from collections.abc import Iterable

from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.verdict.expiry import expiring
from bqflow_widget.flow.wording import named, one_line, tally
from bqflow_widget.view.styles import STATUSES
from bqflow_widget.widget.view import Json

_MOST_LINES = 30
_LONGEST_LINE = 600


def banner_model(analysis: Analysis, read_at: float | None) -> Json:
    """`read_at` starts the countdown. A recording has none."""
    verdict, findings = analysis.verdict, analysis.findings

    def first_known(keys: Iterable[str]) -> str | None:
        return next((key for key in keys if key in analysis.graph.jobs), None)

    remedy = next((one for blocker in verdict.blockers[:1] for one in blocker.remedies), None)
    return {
        "status": verdict.status,
        "tone": STATUSES[verdict.status],
        "headline": one_line(verdict.headline, _LONGEST_LINE),
        "remedy": one_line(remedy.text, _LONGEST_LINE) if remedy else "",
        "remedy_has_button": bool(remedy and remedy.action and read_at),
        "counts": tally(verdict.counts, " · "),
        "incomplete": not analysis.complete,
        "expiry": _expiry(analysis, read_at),
        "blockers": [
            {
                "cause": blocker.cause,
                "message": one_line(blocker.message, _LONGEST_LINE),
                "key": first_known(blocker.keys),
            }
            for blocker in verdict.blockers[:_MOST_LINES]
        ],
        "more_blockers": len(verdict.blockers[_MOST_LINES:]),
        "findings": [
            {
                "code": one_line(finding.code, 40),
                "severity": finding.severity,
                "message": one_line(finding.message, _LONGEST_LINE),
                "key": first_known(finding.keys),
            }
            for finding in findings[:_MOST_LINES]
        ],
        "more_findings": len(findings[_MOST_LINES:]),
    }


def _expiry(analysis: Analysis, read_at: float | None) -> Json | None:
    snapshot = analysis.snapshot
    if analysis.verdict.expires_at is None:
        return None
    due, key = next(iter(expiring(snapshot)))
    return {
        "what": named(snapshot.jobs[key]),
        "note": one_line(snapshot.source.rules.lifetime_note, _LONGEST_LINE),
        # A length of time, since the broker's clock and ours may differ.
        "seconds": (due - snapshot.captured_at).total_seconds(),
        "from": read_at,
    }
