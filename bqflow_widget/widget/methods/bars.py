"""The short ways to an action: under the verdict, and at the foot of the inspector."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import ipywidgets

from bqflow_widget.actions.catalog import ACTIONS
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.verdict.values import Remedy
from bqflow_widget.flow.wording import one_line
from bqflow_widget.widget import markup, parts
from bqflow_widget.widget.methods.confirmation import Confirmation
from bqflow_widget.widget.session import Session

_MOST_REMEDIES = 4


class _Offer(NamedTuple):
    key: str
    action: str
    label: str
    tooltip: str = ""
    enabled: bool = True
    primary: bool = False


class _Bar(ipywidgets.VBox):  # type: ignore[misc]
    """Buttons that each open a preview below them."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._drawn: tuple[Sequence[_Offer], str] | None = None
        self._buttons = ipywidgets.HBox().add_class("bqf-row")
        self.confirmation = Confirmation(session)
        super().__init__([self._buttons, self.confirmation])
        self.add_class("bqf-stack")
        self.confirmation.observe(self._show_if_needed, "children")

    def _offer(self, offers: Sequence[_Offer], remark: str = "") -> None:
        # A live flow changes often, and a button must not vanish under the pointer.
        if (offers, remark) == self._drawn:
            return
        self._drawn = offers, remark
        remarks = [ipywidgets.HTML(markup.muted(remark))] if remark else []
        parts.replace_children(self._buttons, [*map(self._button, offers), *remarks])
        self._show_if_needed()

    def _button(self, offer: _Offer) -> ipywidgets.Button:
        button = ipywidgets.Button(
            description=offer.label,
            tooltip=offer.tooltip,
            disabled=not offer.enabled,
            button_style="primary" if offer.primary else "",
        )
        button.on_click(lambda _: self._open(offer))
        return button

    def _open(self, offer: _Offer) -> None:
        with self._session.handling():
            flow = self._session.flow
            if flow and offer.key in flow.jobs:
                self.confirmation.preview(flow.jobs[offer.key], offer.action)

    def _show_if_needed(self, _: Any = None) -> None:
        parts.set_visible(self._buttons, bool(self._buttons.children))
        parts.set_visible(self, bool(self._buttons.children or self.confirmation.children))


class RemedyBar(_Bar):
    """The verdict's remedies, in their order. A read-only connection may still preview them."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        session.observe(lambda _: self.confirmation.dismiss(), "opened")
        session.observe(self._draw, "flow")
        self._draw()

    def _draw(self, _: Any = None) -> None:
        flow, broker = self._session.flow, self._session.broker
        if flow is None or broker is None:
            self._offer([])
            return
        remedies: dict[tuple[str, str], Remedy] = {}
        for blocker in flow.why().blockers[:_MOST_REMEDIES]:
            for remedy in blocker.remedies:
                if remedy.action and remedy.key and remedy.key in flow.jobs:
                    remedies.setdefault((remedy.key, remedy.action), remedy)
        ready_first = sorted(remedies.items(), key=lambda item: not item[1].ready)
        offers = [
            _Offer(
                key,
                action,
                _remedy_label(action, flow.jobs[key], remedy),
                remedy.text if remedy.ready else f"Not yet. {remedy.text}",
                enabled=remedy.ready,
                primary=remedy.ready and number == 0 and not broker.why_not_writable,
            )
            for number, ((key, action), remedy) in enumerate(ready_first[:_MOST_REMEDIES])
        ]
        waiting = any(not offer.enabled for offer in offers)
        self._offer(offers, "One at a time: each must succeed before the next." * waiting)


class ActionBar(_Bar):
    """What can be done to the selected job in its state."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        session.observe(lambda _: self.confirmation.dismiss(), ["opened", "selected"])
        session.observe(self._draw, ["flow", "selected"])
        self._draw()

    def _draw(self, _: Any = None) -> None:
        broker, job = self._session.broker, self._session.job
        if broker is None or job is None:
            self._offer([])
            return
        handle = broker.job(job)
        offers = []
        for action in handle.valid_actions:
            if ACTIONS[action].in_inspector:
                why_not = handle.why_not(action) or ""
                label = f"{ACTIONS[action].label}…"
                offers.append(_Offer(job.key, action, label, why_not, enabled=not why_not))
        self._offer(offers, offers[0].tooltip if offers else "")


def _remedy_label(action: str, job: Job, remedy: Remedy) -> str:
    kind = ACTIONS[action]
    label = f"{kind.verb or kind.label} {one_line(kind.target(job), 48)}"
    continued = label[0].lower() + label[1:]
    if not remedy.ready:
        return f"Then {continued}"
    return f"Or {continued}…" if remedy.alternative else f"{label}…"
