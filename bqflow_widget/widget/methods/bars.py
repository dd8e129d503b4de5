"""Buttons for the likeliest actions: under the verdict, and at the foot of the inspector."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import ipywidgets

from bqflow_widget.actions.catalog import ACTIONS
from bqflow_widget.api.broker import Broker
from bqflow_widget.api.flow import Flow
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.verdict.values import Remedy
from bqflow_widget.flow.wording import one_line
from bqflow_widget.widget import markup, parts
from bqflow_widget.widget.methods import advice
from bqflow_widget.widget.methods.job_write import JobWriteCard
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.unsaved import Html
from bqflow_widget.widget.whole_flow.card import FLOW_WRITES, OPENS_CARD

_MOST_REMEDIES = 4
_MOST_ADDITIONS = 2
_SAVE, _ADD, _OPEN = "save", "add", "open"
_REPAIR, _REPLAY, _REMOVE_FLOW = "repair", "replay", "remove_flow"


class _ButtonSpec(NamedTuple):
    key: str
    action: str
    label: str
    tooltip: str = ""
    enabled: bool = True
    primary: bool = False


class _Bar(parts.Form):
    """Buttons that each open a preview below them."""

    def __init__(self, session: Session, broker: Broker, *, of_selection: bool) -> None:
        super().__init__(session)
        self._broker = broker
        self._drawn: tuple[Sequence[_ButtonSpec], str] | None = None
        self._buttons = parts.row()
        self._card = JobWriteCard(session, broker, of_selection=of_selection)
        self.children = [self._buttons, self._card]
        self._card.confirmation.watch(["state"], self._show_if_needed)

    def _show(self, specs: Sequence[_ButtonSpec], remark: str = "") -> None:
        # A live flow changes often, and a button must not vanish under the pointer.
        if (specs, remark) == self._drawn:
            return
        self._drawn = specs, remark
        remarks = [parts.saved_html(markup.muted(remark))] if remark else []
        parts.replace_children(self._buttons, [*map(self._button, specs), *remarks])
        self._show_if_needed()

    def _button(self, spec: _ButtonSpec) -> ipywidgets.Button:
        style = {"tooltip": spec.tooltip, "button_style": "primary" if spec.primary else ""}
        button = self.button(
            spec.label, lambda: self._clicked(spec), disabled=not spec.enabled, **style
        )
        parts.set_class(button, OPENS_CARD, spec.action in FLOW_WRITES)
        return button

    def _clicked(self, spec: _ButtonSpec) -> None:
        flow = self._session.flow
        if flow and spec.key in flow.jobs:
            self._card.preview(flow.jobs[spec.key], spec.action)

    def _show_if_needed(self) -> None:
        parts.set_visible(self, bool(self._buttons.children or self._card.confirmation.state))


class RemedyBar(_Bar):
    """The remedy that finishes the flow, then the rest. Read-only connections may preview them."""

    def __init__(self, session: Session, broker: Broker) -> None:
        super().__init__(session, broker, of_selection=False)
        self._saver, self._saved = session.resources.runner(), Html().add_class("bqf-opens")
        self.children += (parts.runner_status(self._saver, can_cancel=False), self._saved)
        session.observe(lambda _: setattr(self._saved, "value", ""), "opened")
        session.watch(["flow", "outdated"], self._draw)

    def _clicked(self, spec: _ButtonSpec) -> None:
        if (flow := self._session.flow) is None:
            return
        if spec.action == _SAVE:
            self._saver.start(
                "Saving",
                lambda *_: markup.note(advice.save(flow), kind="ok"),
                lambda note: setattr(self._saved, "value", note),
            )
        elif spec.action in FLOW_WRITES:
            self._session.requested_write = FLOW_WRITES[spec.action](flow, spec.key)
        elif spec.action == _OPEN:
            self._session.loader.open(spec.key)
        elif spec.action == _ADD:
            for addition in advice.additions(flow):
                if addition.label == spec.label:
                    self._session.open_create(addition.prefill)
        else:
            super()._clicked(spec)

    def _draw(self) -> None:
        if (flow := self._session.flow) is None:
            return
        save = _ButtonSpec("", _SAVE, "Save this flow", "To a new file beside this notebook")
        copy = flow.replaced_by
        open_copy = (
            [_ButtonSpec(copy, _OPEN, "Open the flow that replaced it", primary=True)]
            if copy
            else []
        )
        if self._session.is_gone:
            self._show([*open_copy, save], "What is on screen is all that is left of it.")
            return
        if copy:
            self._show([*open_copy, _ButtonSpec("", _REMOVE_FLOW, "Remove this flow…")])
            return
        remedies: dict[tuple[str, str], Remedy] = {}
        for blocker in flow.why().blockers[:_MOST_REMEDIES]:
            for remedy in blocker.remedies:
                if remedy.action and remedy.key and remedy.key in flow.jobs:
                    remedies.setdefault((remedy.key, remedy.action), remedy)
        ready_first = sorted(remedies.items(), key=lambda item: not item[1].ready)
        best = None if self._broker.why_not_writable else advice.what_finishes(flow)
        specs = [
            _ButtonSpec(
                key,
                action,
                _remedy_label(action, flow.jobs[key], remedy),
                remedy.text if remedy.ready else f"Not yet. {remedy.text}",
                enabled=remedy.ready,
                primary=remedy.ready and number == 0 and best == "first-remedy",
            )
            for number, ((key, action), remedy) in enumerate(ready_first[:_MOST_REMEDIES])
        ]
        waiting = best != _REPAIR and any(not spec.enabled for spec in specs)
        specs += [one._replace(primary=one.action == best) for one in _whole_flow_buttons(flow)]
        specs.sort(key=lambda spec: not spec.primary)
        for addition in islice(advice.additions(flow), _MOST_ADDITIONS):
            specs.append(_ButtonSpec("", _ADD, addition.label, "Opens Create, filled in"))
        specs += [save] * advice.should_save(flow)
        self._show(specs, "One at a time: each must succeed before the next." * waiting)


class ActionBar(_Bar):
    """What can be done to the selected job in its state."""

    def __init__(self, session: Session, broker: Broker) -> None:
        super().__init__(session, broker, of_selection=True)
        session.watch(["flow", "selected", "outdated"], self._draw)

    def _draw(self) -> None:
        if (job := self._session.job) is None or self._session.is_gone:
            self._show([])
            return
        handle = self._broker.job(job)
        specs = []
        for action in handle.valid_actions:
            if ACTIONS[action].in_inspector and not advice.ruled_out(self._session.flow, action):
                why_not = handle.why_not(action) or ""
                label = f"{ACTIONS[action].label}…"
                specs.append(_ButtonSpec(job.key, action, label, why_not, enabled=not why_not))
        self._show(specs, specs[0].tooltip if specs else "")


def _whole_flow_buttons(flow: Flow) -> Iterator[_ButtonSpec]:
    if advice.repair_steps(flow):
        yield _ButtonSpec("", _REPAIR, "Repair…", "Retries all that has failed, from the leaves up")
    if replay := advice.replay_remedy(flow):
        yield _ButtonSpec(replay.key or "", _REPLAY, "Replay…", replay.text)


def _remedy_label(action: str, job: Job, remedy: Remedy) -> str:
    kind = ACTIONS[action]
    label = f"{kind.verb or kind.label} {one_line(kind.target(job), 48)}"
    continued = label[0].lower() + label[1:]
    if not remedy.ready:
        return f"Then {continued}"
    return f"Or {continued}…" if remedy.alternative else f"{label}…"
