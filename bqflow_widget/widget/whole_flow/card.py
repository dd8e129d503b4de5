"""Shows the stage of a `FlowOperation`, above the tabs. It takes no room while there is none."""

from typing import Literal

import ipywidgets
from markupsafe import Markup

from bqflow_widget.actions.flow_removal import RemovedFlow
from bqflow_widget.actions.preview import Preview
from bqflow_widget.actions.repair.wording import result_lines
from bqflow_widget.api.advice import for_the_widget
from bqflow_widget.api.broker import Broker
from bqflow_widget.api.repair import RepairResult
from bqflow_widget.creation.created import Created
from bqflow_widget.flow.wording import count, named
from bqflow_widget.widget import markup, parts
from bqflow_widget.widget.proposals import FlowRequest
from bqflow_widget.widget.runner import explain
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.whole_flow.forms import RepairForm, ReplayForm
from bqflow_widget.widget.whole_flow.operation import FlowOperation, Offer, Stage

OPENS_CARD = "bqf-for-whole-flow"
"""The class of a button whose click is to bring the card into view."""


class FlowOperationCard(parts.Form):
    def __init__(self, session: Session, broker: Broker) -> None:
        super().__init__(session)
        self.operation = operation = FlowOperation(session, broker)
        self._request: FlowRequest | None = None
        self._form: RepairForm | ReplayForm | None = None
        self._title, self._words, self._work = (ipywidgets.HTML() for _ in range(3))
        self._settings, self._buttons = parts.stack(), parts.row()
        self._start(None)
        self.add_class("bqf-card").add_class("bqf-opens")
        operation.watch(["stage"], self._draw)
        operation.runner.watch(["label", "progress"], self._draw_work)

    def _draw(self) -> None:
        stage = self.operation.stage
        parts.set_visible(self, stage is not None)
        if (stage and stage.request) is not self._request:
            self._start(stage.request if stage else None)
            stage = self.operation.stage
        is_open = bool(stage and not stage.writing and not stage.outcome)
        has_steps = bool(stage and stage.offer and stage.offer.size)
        if stage and stage.offer and is_open and isinstance(self._form, RepairForm):
            self._form.suggest(stage.offer.size)
        is_replay = isinstance(self._form, ReplayForm)
        parts.set_visible(self._settings, is_open and (is_replay or has_steps))
        # While a replay is checked again, its last preview stays, so that the form keeps still.
        if not (stage and is_replay and self._words.value and stage == Stage(stage.request)):
            self._words.value = _words(stage) if stage else ""
        if stage and stage.offer:
            self._title.value = markup.heading(stage.offer.preview.title)
        parts.replace_children(self._buttons, self._choices(stage) if stage else [])

    def _start(self, request: FlowRequest | None) -> None:
        self._request, self._form, self._words.value = request, None, ""
        if request and request.operation == "repair":
            self._form = RepairForm(self._session)
        elif request and request.operation == "replay":
            self._form = ReplayForm(self._session, request, self._revise)
        self._title.value = ""
        middle = [self._words, self._settings]
        if request and request.operation == "replay":
            # Above its preview, the editor keeps still while one types.
            middle.reverse()
            self._title.value = markup.heading(f"Replay: {named(request.flow.root)}")
        self.children = [self._title, *middle, self._work, self._buttons]
        parts.replace_children(self._settings, filter(None, [self._form]))
        self._revise()

    def _revise(self) -> None:
        if isinstance(self._form, ReplayForm):
            self.operation.revise(self._form.arguments())

    def _draw_work(self) -> None:
        stage, runner = self.operation.stage, self.operation.runner
        words = markup.busy(runner.status["label"]) if runner.label else Markup()
        if stage and stage.writing and runner.label:
            at = runner.progress
            amount = (
                Markup('value="{}" max="{}"').format(at.done, at.total) if at and at.total else ""
            )
            said = f"{at.stage}: {at.done:,} of {at.total:,}" if at and at.total else "Sending…"
            bar = Markup('<progress aria-label="Progress" {}></progress>').format(amount)
            words = markup.tag("div", bar, markup.muted(said), classes="bqf-meter")
        elif isinstance(self._form, ReplayForm):
            words = Markup()
        self._work.value = words

    def _choices(self, stage: Stage) -> list[ipywidgets.Button]:
        operation, offer = self.operation, stage.offer
        if stage.writing:
            can_stop = stage.request.operation != "replay"
            return [self.button("Stop", operation.runner.stop)] if can_stop else []
        if stage.outcome:
            return [*self._next_steps(stage), self.dismiss_button("Close", operation.dismiss)]
        label = _confirming(stage.request, offer)
        if label is None:
            return [
                self.dismiss_button(
                    "Close" if offer or stage.problem else "Cancel", operation.dismiss
                )
            ]

        def confirm() -> None:
            form = self._form
            operation.confirm(stage, **(form.settings if isinstance(form, RepairForm) else {}))

        yes = self.button(
            label,
            confirm,
            button_style="danger" if stage.request.operation == "remove_flow" else "primary",
            disabled=not (offer and offer.preview.allowed),
        )
        return [yes, self.dismiss_button("Cancel", operation.dismiss)]

    def _next_steps(self, stage: Stage) -> list[ipywidgets.Button]:
        outcome, session = stage.outcome, self._session
        if isinstance(outcome, Created) and (root := outcome.root):
            return [
                self.button("Open the new flow", lambda: session.open(root), button_style="primary")
            ]
        if isinstance(outcome, RepairResult) and outcome.stopped:
            return [
                self.button("Plan again…", lambda: session.request("repair", stage.request.target))
            ]
        return []


def _confirming(request: FlowRequest, offer: Offer | None) -> str | None:
    if request.operation == "replay":
        return "Yes, replay"
    if offer and offer.preview.removes:
        return f"Yes, remove {count(len(offer.preview.removes), 'job')}"
    return f"Yes, repair {count(offer.size, 'job')}" if offer and offer.size else None


def _words(stage: Stage) -> Markup:
    if stage.problem:
        words = markup.error(stage.problem)
    elif stage.offer is None or stage.writing:
        return Markup()
    elif stage.outcome:
        words = _outcome(stage)
    else:
        words = _described(stage.offer.preview)
    return Markup('<div role="status">{}</div>').format(words)


def _described(preview: Preview) -> Markup:
    effects = markup.tag("ul", *[markup.tag("li", effect) for effect in preview.effects])
    pieces = [effects if preview.effects else ""]
    if not (preview.effects or preview.warnings):
        pieces.append(markup.muted("No job here has failed, or is due too late."))
    if preview.changes:
        pieces.append(markup.code("\n".join(preview.changes)))
    pieces += [markup.note(warning, kind="warning") for warning in preview.warnings]
    refusal = markup.note(for_the_widget(preview.refusal)) if preview.refusal else ""
    return Markup().join([*pieces, refusal])


def _outcome(stage: Stage) -> Markup:
    outcome, when = stage.outcome, markup.time_of(stage.ended_at)
    if isinstance(outcome, Exception):
        return markup.note(explain(outcome), when, kind="error")
    lines: list[str] = []
    if isinstance(outcome, RepairResult):
        lines = result_lines(outcome.steps)
    elif isinstance(outcome, RemovedFlow):
        lines = list(dict.fromkeys(outcome.kept.values()))[:5]
    kind: Literal["ok", "warning"] = "warning" if lines else "ok"
    summary = outcome.summary if isinstance(outcome, RepairResult | RemovedFlow | Created) else ""
    details = markup.tag("ul", *[markup.tag("li", line) for line in lines]) if lines else ""
    return markup.note(summary, when, kind=kind) + details


class FlowButtons(parts.Form):
    """For the open flow, whatever its verdict."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        buttons = [
            self.button("Repair…", lambda: session.request("repair")),
            self.button("Replay…", lambda: session.request("replay", key=session.selected)),
            self.button("Remove flow…", lambda: session.request("remove_flow")),
        ]
        self.children = [parts.row(*[button.add_class(OPENS_CARD) for button in buttons])]
