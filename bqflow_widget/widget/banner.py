"""The verdict and the findings, as the browser shows them."""

from collections.abc import Iterable

from bqflow_widget.api.advice import for_the_widget
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.verdict.expiry import expiring
from bqflow_widget.flow.verdict.values import Verdict
from bqflow_widget.flow.wording import count, named, one_line, tally
from bqflow_widget.view.styles import STATUSES, Tone
from bqflow_widget.widget.loader import Outdated
from bqflow_widget.widget.messages import Banner, Expiry, Line

_MOST_LINES = 30
_LONGEST_LINE = 600


def banner_model(
    analysis: Analysis, read_at: float | None, outdated: Outdated | None, recorded: str = ""
) -> Banner:
    """`read_at` starts the countdown. A recording has none."""
    verdict, findings = analysis.verdict, analysis.findings

    def line(code: str, severity: str, message: str, keys: Iterable[str]) -> Line:
        key = next((key for key in keys if key in analysis.graph.jobs), None)
        message = one_line(message, _LONGEST_LINE)
        return {"code": one_line(code, 40), "severity": severity, "message": message, "key": key}

    remedy = next((one for blocker in verdict.blockers[:1] for one in blocker.remedies), None)
    gone = bool(outdated and outdated.gone)
    if gone or any(finding.code == "vanished" for finding in findings):
        remedy = None
    counts = tally(verdict.counts, " · ")
    if tolerated := len(analysis.tolerated):
        counts += f" · {count(tolerated, 'failure')} tolerated"
    if verdict.eta:
        counts += f" · {verdict.eta}"
    status, tone = _status(verdict)
    if verdict.replaced_by and status != "replaced":
        counts += f" · replayed as {one_line(verdict.replaced_by, 80)}"
    if verdict.tolerated and verdict.status == "done":
        tone = "amber"
    elif verdict.tolerated and (error := verdict.tolerated[0].message):
        counts += f": {one_line(error, 80)}"
    return {
        "status": "gone" if gone and read_at else status,
        "tone": "grey" if outdated else tone,
        "outdated": one_line(outdated.message, _LONGEST_LINE) if outdated else "",
        "recorded": recorded,
        "headline": one_line(verdict.headline, _LONGEST_LINE),
        "remedy": one_line(remedy.text, _LONGEST_LINE) if remedy else "",
        "remedy_has_button": bool(remedy and (remedy.action or status == "replaced") and read_at),
        "counts": counts,
        "incomplete": not analysis.complete,
        "expiry": None if gone else _expiry(analysis, read_at),
        "blockers": [
            line(one.cause, "", one.message, one.keys) for one in verdict.blockers[:_MOST_LINES]
        ],
        "more_blockers": len(verdict.blockers[_MOST_LINES:]),
        "findings": [
            line(one.code, one.severity, for_the_widget(one.message), one.keys)
            for one in findings[:_MOST_LINES]
        ],
        "more_findings": len(findings[_MOST_LINES:]),
    }


def early_banner(verdict: Verdict) -> Banner:
    """With no graph yet, there is no job to show and nothing to act on."""
    remedy = next((one for blocker in verdict.blockers[:1] for one in blocker.remedies), None)
    status, tone = _status(verdict)
    return {
        "status": status,
        "tone": tone,
        "outdated": "",
        "recorded": "",
        "headline": one_line(verdict.headline, _LONGEST_LINE),
        "remedy": one_line(remedy.text, _LONGEST_LINE) if remedy else "",
        "remedy_has_button": False,
        "counts": " · ".join(filter(None, [tally(verdict.counts, " · "), "reading the rest…"])),
        "incomplete": False,
        "expiry": None,
        "blockers": [],
        "more_blockers": 0,
        "findings": [],
        "more_findings": 0,
    }


def _status(verdict: Verdict) -> tuple[str, Tone]:
    if any(blocker.cause == "replaced" for blocker in verdict.blockers):
        return "replaced", "grey"
    return verdict.status, STATUSES[verdict.status]


def _expiry(analysis: Analysis, read_at: float | None) -> Expiry | None:
    snapshot = analysis.snapshot
    if analysis.verdict.expires_at is None:
        return None
    due, key = next(iter(expiring(snapshot)))
    return {
        "what": named(snapshot.jobs[key]),
        "note": one_line(snapshot.source.rules.lifetime_note, _LONGEST_LINE),
        # A length of time, since the broker's clock and ours may differ.
        "seconds": (due - snapshot.captured_at).total_seconds(),
        "read_at": read_at,
    }
