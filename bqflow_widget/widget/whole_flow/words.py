"""What the card says at each stage of an operation on whole flows."""

from collections.abc import Sequence
from typing import Literal

from markupsafe import Markup

from bqflow_widget.actions.flow_removal import RemovedFlow
from bqflow_widget.actions.preview import Preview
from bqflow_widget.api.advice import for_the_widget
from bqflow_widget.api.repair import RepairResult
from bqflow_widget.api.repair_outcome import RepairOutcome
from bqflow_widget.creation.created import Created
from bqflow_widget.errors import ConfirmationRequired
from bqflow_widget.widget import markup
from bqflow_widget.widget.runner import explain
from bqflow_widget.widget.whole_flow.operation import Stage

_CHANGED = "The flow has changed since the preview, so nothing was done. This is a new preview."
_MOST_REASONS = 5


def stage_words(stage: Stage) -> Markup:
    pieces = []
    if stage.outcome:
        pieces.append(_outcome(stage))
    elif stage.offer and not stage.sending:
        if stage.refusal:
            is_change = isinstance(stage.refusal, ConfirmationRequired)
            why = _CHANGED if is_change else explain(stage.refusal)
            pieces.append(markup.note(why, kind="warning"))
        pieces.append(_described(stage.offer.preview))
    if stage.problem:
        pieces.append(markup.error(stage.problem))
    return (
        Markup('<div role="status">{}</div>').format(Markup().join(pieces)) if pieces else Markup()
    )


def _described(preview: Preview) -> Markup:
    pieces = [_list(preview.effects)]
    if not (preview.effects or preview.warnings or preview.refusal):
        pieces.append(markup.muted("No job here has failed, or is due too late."))
    if preview.changes:
        pieces.append(markup.code("\n".join(preview.changes)))
    pieces += [markup.note(warning, kind="warning") for warning in preview.warnings]
    refusal = markup.note(for_the_widget(preview.refusal)) if preview.refusal else ""
    return Markup().join([*pieces, refusal])


def _outcome(stage: Stage) -> Markup:
    outcome, when = stage.outcome, markup.time_of(stage.ended_at)
    if isinstance(outcome, RepairResult):
        return _repaired(outcome, stage.followed, when)
    if isinstance(outcome, RemovedFlow):
        reasons = list(dict.fromkeys(outcome.kept.values()))[:_MOST_REASONS]
        note = markup.note(outcome.summary, when, kind="warning" if reasons else "ok")
        return note + _list(reasons)
    assert isinstance(outcome, Created)
    new = markup.tag("b", "The new flow is ", markup.tag("code", outcome.root), ".")
    return markup.note(new, " ", outcome.summary, when)


def _repaired(result: RepairResult, followed: Sequence[RepairOutcome], when: Markup) -> Markup:
    said: list[object] = [result.summary]
    lines = list(result.lines)
    if followed and any(step.was_sent for step in result.steps):
        now = followed[-1]
        said += ["\n", markup.tag("b", now.summary), markup.time_of(now.at)]
    else:
        said.append(when)
    said += [f"\nBefore you continued: {earlier.summary}" for earlier in followed[:-1]]
    errors = dict.fromkeys(line for each in followed for line in each.lines)
    return markup.note(*said, kind=_kind(result, followed)) + _list([*errors, *lines])


def _kind(
    result: RepairResult, followed: Sequence[RepairOutcome]
) -> Literal["info", "ok", "warning", "error"]:
    """Green is for work that was seen to finish."""
    if any(each.failed_again for each in followed):
        return "error"
    if result.stopped or result.lines or any(each.unknown for each in followed):
        return "warning"
    if not followed or not followed[-1].settled or any(each.pending for each in followed):
        return "info"
    return "ok" if len(followed[-1].flows_finished) == len(followed[-1].flows) else "warning"


def _list(lines: Sequence[str]) -> Markup:
    return markup.tag("ul", *[markup.tag("li", line) for line in lines]) if lines else Markup()
