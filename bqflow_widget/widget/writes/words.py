"""What a card says of a write: its preview, its progress, its outcome or its error."""

from markupsafe import Markup

from bqflow_widget.actions.preview import Preview
from bqflow_widget.api.advice import for_the_widget
from bqflow_widget.errors import ConfirmationRequired, OutcomeUnknown
from bqflow_widget.protocols.task import Progress
from bqflow_widget.widget import markup
from bqflow_widget.widget.runner import explain
from bqflow_widget.widget.writes.confirmation import WriteState

_CHANGED = "The flow has changed since the preview, so nothing was done. This is a new preview."


def state_words(state: WriteState, *, with_title: bool) -> Markup:
    pieces, when = [], markup.time_of(state.ended_at)
    if state.result:
        pieces.append(state.write.outcome(state.result, state.followed, when))
    elif state.previewed and not state.sending:
        if state.refusal:
            is_change = isinstance(state.refusal, ConfirmationRequired)
            why = _CHANGED if is_change else explain(state.refusal)
            pieces.append(markup.note(why, kind="warning"))
        if with_title:
            pieces.append(markup.heading(state.previewed.preview.title))
        pieces.append(_preview_words(state.previewed.preview, state.write.nothing_to_do))
    if state.error:
        said: list[object] = [explain(state.error)]
        if with_title:
            said = [markup.tag("b", f"{state.write.title}. "), *said, when]
        is_unknown = isinstance(state.error, OutcomeUnknown)
        pieces.append(markup.note(*said, kind="warning" if is_unknown else "error"))
    return Markup().join(pieces)


def meter(at: Progress | None) -> Markup:
    amount = Markup('value="{}" max="{}"').format(at.done, at.total) if at and at.total else ""
    said = f"{at.stage}: {at.done:,} of {at.total:,}" if at and at.total else "Sending…"
    bar = Markup('<progress aria-label="Progress" {}></progress>').format(amount)
    return markup.tag("div", bar, markup.muted(said), classes="bqf-meter")


def _preview_words(preview: Preview, nothing_to_do: str) -> Markup:
    pieces = [markup.bullets(preview.effects)]
    if nothing_to_do and not (preview.effects or preview.warnings or preview.refusal):
        pieces.append(markup.muted(nothing_to_do))
    if preview.changes:
        pieces.append(markup.code("\n".join(preview.changes)))
    pieces += [markup.note(warning, kind="warning") for warning in preview.warnings]
    if preview.refusal:
        refusal = for_the_widget(preview.refusal)
        pieces.append(markup.note(refusal, kind="info" if preview.effects else "error"))
    return Markup().join(pieces)
