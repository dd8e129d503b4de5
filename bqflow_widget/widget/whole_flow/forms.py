"""The settings of a repair and of a replay."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import ipywidgets

from bqflow_widget.actions.repair.values import RepairSettings
from bqflow_widget.api.repair import RATE
from bqflow_widget.creation.document import as_json
from bqflow_widget.creation.json_text import parse_json
from bqflow_widget.creation.replay_source import lacks_contents
from bqflow_widget.flow.wording import named
from bqflow_widget.widget import markup, parts
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.unsaved import Html, TextBox
from bqflow_widget.widget.whole_flow.flow_writes import ReplayWrite

_CANARIES = 5
_LONGEST_TEXT = 200_000
_FITTED = {"description_width": "initial"}

Drafts = dict[tuple[str, object], str]
"""What was typed for a replay and not yet sent, by the job's key and time of creation."""


class RepairForm(parts.Form):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._canary = ipywidgets.BoundedIntText(
            max=10**6,
            description="Try first",
            tooltip="This many jobs are sent as a trial. The rest follow only if those succeed.",
            style=_FITTED,
            layout={"width": "140px"},
        )
        self._rate = ipywidgets.BoundedIntText(
            RATE,
            min=1,
            max=10**6,
            description="Jobs per second",
            style=_FITTED,
            layout={"width": "190px"},
        )
        self._reason = TextBox(
            description="Reason",
            placeholder="optional, kept with the changes",
            layout={"flex": "1 1 200px", "max_width": "420px"},
        )
        self._suggested = 0
        self.children = [parts.row(self._canary, self._rate, self._reason)]

    def suggest(self, steps: int) -> None:
        """Sets the number of canaries, unless the user has changed it."""
        if self._canary.value == self._suggested:
            self._canary.value = self._suggested = _CANARIES if steps > 2 * _CANARIES else 0

    def fill(self, settings: RepairSettings) -> None:
        self._canary.value, self._reason.value = settings.canary, settings.reason
        self._rate.value = settings.rate

    @property
    def settings(self) -> dict[str, Any]:
        reason = self._reason.value[:1000]
        return {"canary": self._canary.value, "rate": self._rate.value, "reason": reason}


class ReplayForm(parts.Form):
    """One job can be corrected here. For more, there is Python or the Create tab."""

    def __init__(
        self, session: Session, write: ReplayWrite, drafts: Drafts, changed: Callable[[], None]
    ) -> None:
        super().__init__(session)
        flow, self.subject = write.target, write.subject
        self._job = job = flow.jobs.get(write.key or "", flow.root)
        self._drafts, self._draft_key = drafts, (job.key, job.created_at)
        self._is_gone = lacks_contents(job)
        given = {"name": job.name, "queueName": job.queue, "data": {}}
        self._original = as_json(given if self._is_gone else job.data)
        is_editable = len(self._original) <= _LONGEST_TEXT and (self._is_gone or job.has_payloads)
        self._original = self._original if is_editable else ""
        text = drafts.get(self._draft_key, self._original)
        self._text = TextBox(
            text,
            rows=min(12, max(3, text.count("\n") + 1)),
            layout={"width": "100%", "max_width": "640px"},
        ).add_class("bqf-json")
        self._discard = self.button("Discard my changes", self._restore)
        self._unfinished = _checkbox("Leave out the jobs that succeeded")
        self._unfinished.value = any(each.completed_before_removal for each in flow.jobs.values())
        self._leave_out = _checkbox("Leave out the missing job")
        self._again = _checkbox("Make another copy of this flow")
        prompt = f"Data for {named(job)} in the new flow:"
        if self._is_gone:
            prompt = f"The broker no longer has {named(job)}. Enter its name, queue and data:"
        editor = parts.stack(Html(markup.muted(prompt)), self._text)
        choices = (self._unfinished, self._leave_out, self._again)
        self.children = [editor, parts.row(*choices, self._discard)]
        parts.set_visible(self._leave_out, self._is_gone)
        parts.set_visible(self._again, False)
        parts.set_visible(editor, is_editable)
        self._store_draft()
        self._text.observe(self.handler(self._store_draft), "value")
        for control in (self._text, *choices):
            control.observe(self.handler(changed), "value")

    def show_again_choice(self) -> None:
        parts.set_visible(self._again, True)

    def forget_draft(self) -> None:
        self._drafts.pop(self._draft_key, None)

    def apply_to(self, write: ReplayWrite) -> ReplayWrite:
        """The same replay, with the form's present values."""
        text, leave_out = self._text.value, self._leave_out.value

        def parsed() -> dict[str, Any]:
            jobs: dict[str, Any] = {}
            if leave_out:
                jobs[self._job.key] = None
            elif text != self._original and self._is_gone:
                jobs[self._job.key] = parse_json(text)
            elif text != self._original:
                jobs[self._job.key] = {"data": parse_json(text)}
            return jobs

        only, again = self._unfinished.value, self._again.value
        return replace(write, corrections=parsed, unfinished_only=only, again=again)

    def _store_draft(self) -> None:
        self.forget_draft()
        if self._text.value != self._original:
            self._drafts[self._draft_key] = self._text.value
        parts.set_visible(self._discard, self._draft_key in self._drafts)

    def _restore(self) -> None:
        self._text.value = self._original


def _checkbox(label: str) -> ipywidgets.Checkbox:
    return ipywidgets.Checkbox(description=label, indent=False, layout={"width": "auto"})
