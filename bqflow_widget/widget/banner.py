"""The verdict and the findings, as the browser shows them."""

from collections import Counter
from collections.abc import Iterable

from bqflow_widget.api.advice import for_the_widget
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.headings import cause_label
from bqflow_widget.flow.snapshot import Finding, Severity
from bqflow_widget.flow.verdict.expiry import expiring
from bqflow_widget.flow.verdict.values import Verdict
from bqflow_widget.flow.wording import broker_name, called, count, listed, named, one_line, tally
from bqflow_widget.view.styles import STATUSES, Tone
from bqflow_widget.widget.loader import Outdated
from bqflow_widget.widget.messages import Banner, Expiry, Line

_MOST_LINES = 30
_LONGEST_LINE = 900
_SEVERITIES: dict[Severity, tuple[str, Tone]] = {
    "error": ("error", "red"),
    "warning": ("warning", "amber"),
    "info": ("note", "grey"),
}


def banner_model(
    analysis: Analysis, read_at: float | None, outdated: Outdated | None, recorded: str = ""
) -> Banner:
    """`read_at` starts the countdown. A recording has none."""
    verdict, findings = analysis.verdict, analysis.findings

    def line(label: str, tone: Tone, message: str, keys: Iterable[str], code: str) -> Line:
        key = next((key for key in keys if key in analysis.graph.jobs), None)
        return {"code": code, "label": label, "tone": tone, "message": _text(message), "key": key}

    gone = bool(outdated and outdated.gone)
    has_vanished = gone or any(finding.code == "vanished" for finding in findings)
    counts = tally(verdict.counts, " · ")
    if tolerated := len(analysis.tolerated):
        counts += f" · {count(tolerated, 'failure')} tolerated"
    status, tone = _status(verdict)
    if verdict.replaced_by and status != "replaced":
        counts += f" · replayed as {one_line(verdict.replaced_by, 80)}"
    if (verdict.tolerated or verdict.warnings) and verdict.status == "done":
        tone = "amber"
    elif verdict.tolerated and (error := verdict.tolerated[0].message):
        counts += f": {one_line(error, 80)}"
    return {
        "status": "gone" if gone and read_at else status,
        "tone": "grey" if outdated else tone,
        "outdated": one_line(outdated.message, _LONGEST_LINE) if outdated else "",
        "recorded": recorded,
        "headline": _text(verdict.headline),
        "detail": _text(verdict.detail),
        "hint": "" if has_vanished else _text(verdict.hint),
        "hint_is_a_button": bool(read_at) and hint_is_a_button(verdict),
        "flow": named(analysis.graph.jobs[analysis.snapshot.root]),
        "counts": counts,
        "incomplete": not analysis.complete,
        "expiry": None if gone else _expiry(analysis, read_at),
        "blockers": [
            line(cause_label(one.cause), "grey", one.message, one.keys, one.cause)
            for one in verdict.blockers[:_MOST_LINES]
        ],
        "more_blockers": len(verdict.blockers[_MOST_LINES:]),
        "findings": [
            line(*_SEVERITIES[one.severity], one.message, one.keys, one_line(one.code, 40))
            for one in findings[:_MOST_LINES]
        ],
        "findings_count": _count_by_severity(findings),
        "more_findings": len(findings[_MOST_LINES:]),
    }


def early_banner(verdict: Verdict) -> Banner:
    """With no graph yet, there is no job to show and nothing to act on."""
    status, tone = _status(verdict)
    return {
        "status": status,
        "tone": tone,
        "outdated": "",
        "recorded": "",
        "headline": _text(verdict.headline),
        "detail": _text(verdict.detail),
        "hint": _text(verdict.hint),
        "hint_is_a_button": False,
        "flow": "",
        "counts": " · ".join(filter(None, [tally(verdict.counts, " · "), "reading the rest…"])),
        "incomplete": False,
        "expiry": None,
        "blockers": [],
        "more_blockers": 0,
        "findings": [],
        "findings_count": "",
        "more_findings": 0,
    }


def _text(message: str) -> str:
    return one_line(for_the_widget(message), _LONGEST_LINE)


def hint_is_a_button(verdict: Verdict) -> bool:
    remedy = next((one for blocker in verdict.blockers[:1] for one in blocker.remedies), None)
    is_plain_retry = remedy and remedy.action == "retry" and remedy.ready and not remedy.fix_first
    return bool(is_plain_retry or verdict.replaced_by)


def _count_by_severity(findings: Iterable[Finding]) -> str:
    counts = Counter(_SEVERITIES[finding.severity][0] for finding in findings)
    return listed([count(number, word) for word, number in counts.items()])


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
        "broker": broker_name(snapshot),
        "what": "this flow" if key == snapshot.root else called(snapshot.jobs[key]),
        "note": one_line(snapshot.source.rules.lifetime_note, _LONGEST_LINE),
        # A length of time, since the broker's clock and ours may differ.
        "seconds": (due - snapshot.captured_at).total_seconds(),
        "read_at": read_at,
    }
