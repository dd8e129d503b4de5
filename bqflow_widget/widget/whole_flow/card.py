"""Shows the stage of a `FlowOperation`, above the tabs. It takes no room while there is none."""

from dataclasses import replace

import ipywidgets
from markupsafe import Markup

from bqflow_widget.api.broker import Broker
from bqflow_widget.api.repair import RepairResult
from bqflow_widget.creation.created import Created
from bqflow_widget.flow.wording import count, named
from bqflow_widget.widget import markup, parts
from bqflow_widget.widget.panel_requests import FlowRequest
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.unsaved import Html
from bqflow_widget.widget.whole_flow.forms import Drafts, RepairForm, ReplayForm
from bqflow_widget.widget.whole_flow.offers import Offer
from bqflow_widget.widget.whole_flow.operation import FlowOperation, Stage
from bqflow_widget.widget.whole_flow.words import stage_words

OPENS_CARD = "bqf-for-whole-flow"
"""The class of a button whose click is to bring the card into view."""


class FlowOperationCard(parts.Form):
    def __init__(self, session: Session, broker: Broker) -> None:
        super().__init__(session)
        self._broker = broker
        self._drawn: Stage | None = None
        self._form: RepairForm | ReplayForm | None = None
        self._drafts: Drafts = {}
        self._title, self._words, self._work = Html(), Html(), Html()
        self._settings, self._buttons = parts.stack(), parts.row()
        self.children = [self._title, self._words, self._settings, self._work, self._buttons]
        self.add_class("bqf-card").add_class("bqf-opens")
        with session.lock:
            self.operation = operation = FlowOperation(session, broker)
            operation.watch(["stage"], self._draw)
            operation.runner.watch(["label", "progress"], self._draw_work)

    def _draw(self) -> None:
        before, stage = self._drawn, self.operation.stage
        self._drawn = stage
        parts.set_visible(self, stage is not None)
        if stage is None:
            self._title.value = self._words.value = ""
            self._use(None)
            parts.replace_children(self._buttons, [])
            return
        if before is None or stage.request is not before.request:
            self._start(stage.request, before)
        self._draw_form(stage)
        # While a replay is checked again, its last preview stays, so that the form keeps still.
        if not (isinstance(self._form, ReplayForm) and stage == Stage(stage.request)):
            self._words.value = stage_words(stage)
        if stage.offer:
            self._title.value = markup.heading(stage.offer.preview.title)
        # As a repair's jobs finish, no button may vanish under the pointer.
        if not (before and stage.outcome and before._replace(followed=stage.followed) == stage):
            parts.replace_children(self._buttons, self._choices(stage))

    def _start(self, request: FlowRequest, before: Stage | None) -> None:
        self._title.value = self._words.value = ""
        middle = [self._words, self._settings]
        if request.operation == "replay":
            # Above its preview, the editor keeps still while one types.
            middle.reverse()
            self._title.value = markup.heading(f"Replay: {named(request.flow.root)}")
            if not (before and before.is_open and _is_same_replay(before.request, request)):
                self._use(ReplayForm(self._session, request, self._drafts, self._revise))
        elif request.operation == "remove_flow":
            self._use(None)
        elif not (before and before.is_open and isinstance(self._form, RepairForm)):
            self._use(RepairForm(self._session))
        self.children = [self._title, *middle, self._work, self._buttons]
        self._revise()

    def _use(self, form: RepairForm | ReplayForm | None) -> None:
        self._form = form
        parts.replace_children(self._settings, filter(None, [form]))

    def _revise(self) -> None:
        if isinstance(self._form, ReplayForm):
            self.operation.revise(self._form.arguments())

    def _draw_form(self, stage: Stage) -> None:
        form, offer = self._form, stage.offer
        is_needed = isinstance(form, ReplayForm) or bool(offer and offer.steps)
        parts.set_visible(self._settings, stage.is_open and is_needed)
        if isinstance(form, ReplayForm) and stage.outcome:
            form.forget_draft()
        elif isinstance(form, ReplayForm) and offer and offer.replaced_by:
            form.offer_again()
        elif isinstance(form, RepairForm) and stage.is_open and offer and offer.repair:
            if stage.request.earlier:
                form.fill(offer.repair.settings)
            else:
                form.suggest(offer.steps)

    def _draw_work(self) -> None:
        stage, runner = self.operation.stage, self.operation.runner
        words = markup.busy(runner.status["label"]) if runner.label else Markup()
        if stage and stage.sending and runner.label:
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
        operation, request, offer = self.operation, stage.request, stage.offer
        if stage.sending:
            return (
                [] if request.operation == "replay" else [self.button("Stop", stage.sending.stop)]
            )
        if stage.outcome:
            return [*self._next_steps(stage), self.dismiss_button("Close", operation.dismiss)]
        buttons = []
        if label := _confirming(request, offer):

            def confirm() -> None:
                form = self._form
                operation.confirm(stage, **(form.settings if isinstance(form, RepairForm) else {}))

            style = "danger" if request.operation == "remove_flow" else "primary"
            is_allowed = offer and offer.preview.allowed
            buttons.append(self.button(label, confirm, button_style=style, disabled=not is_allowed))
        leaving = "Close" if not label and (offer or stage.problem) else "Cancel"
        if stage.problem:
            buttons.append(self.button("Preview again", lambda: operation.preview(request)))
        return [*buttons, self.dismiss_button(leaving, operation.dismiss)]

    def _next_steps(self, stage: Stage) -> list[ipywidgets.Button]:
        outcome, request, session = stage.outcome, stage.request, self._session
        if isinstance(outcome, Created) and (root := outcome.root):
            return [
                self.button(
                    "Open the new flow", lambda: session.loader.open(root), button_style="primary"
                ),
                self.button(
                    "Remove the old flow…",
                    lambda: session.request_write("remove_flow", request.target),
                ),
            ]
        buttons = []
        if isinstance(outcome, RepairResult) and _can_continue(outcome) and self._broker.writable:
            rest = replace(request, earlier=(*request.earlier, outcome))
            buttons.append(self.button("Continue…", lambda: self.operation.preview(rest)))
        if stage.problem:
            buttons.append(self.button("Check again", self.operation.follow))
        return buttons


def _can_continue(result: RepairResult) -> bool:
    """Not if all that is left are parents of jobs that failed again."""
    return bool(result.unsent) and result.stopped_by != "failed-again"


def _is_same_replay(one: FlowRequest, other: FlowRequest) -> bool:
    def subject(request: FlowRequest) -> object:
        return request.flow.root.key, request.flow.root.created_at, request.key

    return one.operation == "replay" and subject(one) == subject(other)


def _confirming(request: FlowRequest, offer: Offer | None) -> str | None:
    if request.operation == "replay":
        return "Yes, replay again" if offer and offer.replaced_by else "Yes, replay"
    if offer and offer.preview.removes:
        return f"Yes, remove {count(len(offer.preview.removes), 'job')}"
    return f"Yes, repair {count(offer.steps, 'job')}" if offer and offer.steps else None


class FlowButtons(parts.Form):
    """For the open flow, whatever its verdict."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        buttons = [
            self.button("Repair…", lambda: session.request_write("repair")),
            self.button("Replay…", lambda: session.request_write("replay", key=session.selected)),
            self.button("Remove flow…", lambda: session.request_write("remove_flow")),
        ]
        self.children = [parts.row(*[button.add_class(OPENS_CARD) for button in buttons])]
