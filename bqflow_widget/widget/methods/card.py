"""Shows the stage of a `Confirmation`. It takes no room while there is none."""

import ipywidgets
from markupsafe import Markup

from bqflow_widget.actions.catalog import ACTIONS
from bqflow_widget.actions.preview import Preview
from bqflow_widget.actions.retrying import Promote, Retry
from bqflow_widget.api.advice import for_the_widget
from bqflow_widget.errors import OutcomeUnknown
from bqflow_widget.flow.wording import named, one_line
from bqflow_widget.widget import markup, parts
from bqflow_widget.widget.methods import python_line
from bqflow_widget.widget.methods.confirmation import Confirmation, Stage
from bqflow_widget.widget.runner import explain
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.unsaved import Html

_RUN_THE_JOB = (Retry.name, Promote.name)
"""These have worked only once the job has completed."""
_OUTDATED = "The flow has changed since the preview. Nothing was done: read it again."


class ConfirmationCard(parts.Form):
    def __init__(self, session: Session, confirmation: Confirmation) -> None:
        super().__init__(session)
        self._confirmation = confirmation
        self._words, self._buttons = Html(), parts.row()
        self.children = [self._words, self._buttons]
        self.add_class("bqf-opens")
        confirmation.watch(["stage"], self._draw)
        confirmation.runner.watch(["label", "progress"], self._draw_words)

    def _draw(self) -> None:
        stage = self._confirmation.stage
        ended = bool(stage and stage.outcome)
        self._draw_words()
        parts.replace_children(self._buttons, self._choices(stage) if stage else [])
        parts.set_class(self, "bqf-card", not ended)
        parts.set_class(self, "bqf-outcome", ended)
        parts.set_visible(self, stage is not None)

    def _draw_words(self) -> None:
        stage = self._confirmation.stage
        words = markup.busy(self._confirmation.runner.status["label"])
        if stage and stage.outcome:
            words = _outcome(stage, stage.outcome)
        elif stage and stage.preview:
            words = _described(stage, stage.preview)
        self._words.value = Markup('<div role="status">{}</div>').format(words)

    def _choices(self, stage: Stage) -> list[ipywidgets.Button]:
        confirmation, preview = self._confirmation, stage.preview
        if stage.writing:
            return [self.button("Stop", confirmation.runner.stop)] if stage.request.can_stop else []
        if preview is None:
            return [
                self.dismiss_button("Close" if stage.outcome else "Cancel", confirmation.dismiss)
            ]
        confirm = self.button(
            f"Yes, {ACTIONS[preview.action].label.lower()}",
            lambda: confirmation.confirm(stage),
            button_style="danger" if preview.removes or preview.releases else "primary",
            disabled=not preview.allowed,
        )
        close = self.dismiss_button("Cancel" if preview.allowed else "Close", confirmation.dismiss)
        return [confirm, close]


def _outcome(stage: Stage, outcome: str | Exception) -> Markup:
    when, job = markup.time_of(stage.ended_at), stage.sequel
    if isinstance(outcome, str) and job and not job.succeeded:
        what = "has failed since" if job.state == "failed" else "has failed an attempt since"
        sequel = f"{named(job)} {what}: {one_line(job.error or 'no reason is recorded', 300)}"
        return markup.note(outcome, when, "\n", markup.tag("b", sequel), kind="error")
    if isinstance(outcome, str) and not job and stage.request.action in _RUN_THE_JOB:
        return markup.note(outcome, when, "\nThe job has not been seen to finish yet.")
    if isinstance(outcome, str):
        sequel = f"\n{named(job)} has completed since." if job else ""
        return markup.note(outcome, when, sequel, kind="ok")
    words = markup.tag("b", f"{stage.request.title}. "), explain(outcome), when
    return markup.note(*words, kind="warning" if isinstance(outcome, OutcomeUnknown) else "error")


def _described(stage: Stage, preview: Preview) -> Markup:
    pieces = [markup.note(_OUTDATED, kind="warning")] if stage.outdated else []
    pieces.append(markup.heading(preview.title))
    if preview.effects:
        pieces.append(markup.tag("ul", *[markup.tag("li", effect) for effect in preview.effects]))
    if preview.changes:
        pieces.append(markup.code("\n".join(preview.changes)))
    pieces += [markup.note(warning, kind="warning") for warning in preview.warnings]
    if preview.refusal:
        refusal = for_the_widget(preview.refusal)
        pieces.append(markup.note(refusal, kind="info" if preview.effects else "error"))
    line = python_line.job_call(preview.key, preview.action, stage.request.arguments)
    return Markup().join([*pieces, python_line.shown(line)])
