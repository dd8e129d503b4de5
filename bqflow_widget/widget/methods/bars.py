"""Buttons for the likeliest actions: under the verdict, and at the foot of the inspector."""

from collections.abc import Sequence

import ipywidgets

from bqflow_widget.actions.catalog import ACTIONS
from bqflow_widget.actions.editing import UpdateData
from bqflow_widget.actions.retrying import Retry
from bqflow_widget.api.broker import Broker
from bqflow_widget.widget import markup, parts
from bqflow_widget.widget.methods import advice
from bqflow_widget.widget.methods.editor import Correction
from bqflow_widget.widget.methods.job_write import JobWriteCard
from bqflow_widget.widget.methods.offers import ADD, CORRECT, OPEN, SAVE, Offer, offers
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.unsaved import Html
from bqflow_widget.widget.whole_flow.card import FLOW_WRITES, OPENS_CARD


class _Bar(parts.Form):
    """Buttons that each open a preview: below them, or in the card above the tabs."""

    def __init__(self, session: Session, broker: Broker, *, of_selection: bool) -> None:
        super().__init__(session)
        self._broker = broker
        self._drawn: tuple[Sequence[Offer], str] | None = None
        self._buttons = parts.row()
        self._card = JobWriteCard(session, broker, of_selection=of_selection)
        self.children = [self._buttons, self._card]
        self._card.confirmation.watch(["state"], self._show_if_needed)
        session.observe(lambda _: self._card.confirmation.dismiss(), "requested_write")

    def _show(self, offered: Sequence[Offer], remark: str = "") -> None:
        # A live flow changes often, and a button must not vanish under the pointer.
        if (offered, remark) == self._drawn:
            return
        self._drawn = offered, remark
        remarks = [parts.saved_html(markup.muted(remark))] if remark else []
        parts.replace_children(self._buttons, [*map(self._button, offered), *remarks])
        self._show_if_needed()

    def _button(self, offer: Offer) -> ipywidgets.Button:
        obstacle = self._broker.why_not_writable if offer.writes else None
        button = self.button(
            offer.label,
            lambda: self._clicked(offer),
            disabled=bool(obstacle),
            tooltip=obstacle or offer.tooltip,
            button_style="primary" if offer.primary and not obstacle else "",
        )
        parts.set_class(button, OPENS_CARD, offer.action in (*FLOW_WRITES, CORRECT))
        return button

    def _clicked(self, offer: Offer) -> None:
        flow = self._session.flow
        if not (flow and offer.key in flow.jobs):
            return
        if offer.action == CORRECT:
            self._session.selected = offer.key
            self._session.requested_write = Correction()
        else:
            self._card.preview(flow.jobs[offer.key], offer.action, **offer.arguments)

    def _show_if_needed(self) -> None:
        parts.set_visible(self, bool(self._buttons.children or self._card.confirmation.state))


class RemedyBar(_Bar):
    """What can be done about the verdict."""

    def __init__(self, session: Session, broker: Broker) -> None:
        super().__init__(session, broker, of_selection=False)
        self._copy_on_card: str | None = None
        self._saver, self._saved = session.resources.runner(), Html().add_class("bqf-opens")
        self.children += (parts.runner_status(self._saver, can_cancel=False), self._saved)
        session.observe(lambda _: setattr(self._saved, "value", ""), "opened")
        session.watch(["flow", "outdated"], self._draw)

    def leave_to_card(self, copy: str | None) -> None:
        """While a replay's card offers to open this copy, the bar does not."""
        if copy != self._copy_on_card:
            self._copy_on_card = copy
            self._draw()

    def _clicked(self, offer: Offer) -> None:
        if (flow := self._session.flow) is None:
            return
        if offer.action == SAVE:
            self._saver.start(
                "Saving",
                lambda *_: markup.note(advice.save(flow), kind="ok"),
                lambda note: setattr(self._saved, "value", note),
            )
        elif offer.action in FLOW_WRITES:
            self._session.requested_write = FLOW_WRITES[offer.action](flow, offer.key)
        elif offer.action == OPEN:
            self._session.loader.open(offer.key)
        elif offer.action == ADD:
            for addition in advice.additions(flow):
                if addition.label == offer.label:
                    self._session.open_create(addition.prefill)
        else:
            self._session.requested_write = None  # One question at a time under the verdict.
            super()._clicked(offer)

    def _draw(self) -> None:
        if (flow := self._session.flow) is None:
            return
        offered, remark = offers(flow, is_gone=self._session.is_gone), ""
        if flow.replaced_by and flow.replaced_by == self._copy_on_card:
            offered = [offer for offer in offered if offer.action == SAVE]
        if (outdated := self._session.outdated) and outdated.is_outage:
            remark = "The flow may have changed since. Open its id again to ask the broker."
        elif self._session.is_gone:
            remark = "The broker no longer has this flow. Save it to keep what is on screen."
        elif any(offer.writes for offer in offered):
            remark = self._broker.why_not_writable or ""
        self._show(offered, remark)


class ActionBar(_Bar):
    """What can be done to the selected job. It takes no room where nothing can be written."""

    def __init__(self, session: Session, broker: Broker) -> None:
        super().__init__(session, broker, of_selection=True)
        session.watch(["flow", "selected", "outdated"], self._draw)

    def _draw(self) -> None:
        session = self._session
        if (job := session.job) is None or session.is_gone or self._broker.why_not_writable:
            self._show([])
            return
        valid = self._broker.job(job).valid_actions
        kinds = [ACTIONS[action] for action in valid if not advice.ruled_out(session.flow, action)]
        offered = [
            Offer(job.key, kind.name, f"{kind.label}…", kind.summary)
            for kind in kinds
            if kind.in_inspector
        ]
        if Retry in kinds and UpdateData in kinds:
            offered.insert(1, Offer(job.key, CORRECT, "Edit data…", "Then retries the job"))
        self._show(offered)
