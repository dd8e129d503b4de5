"""The settings of a repair and of a replay."""

from collections.abc import Callable
from typing import Any

import ipywidgets

from bqflow_widget.api.repair import RATE
from bqflow_widget.creation.document import as_json
from bqflow_widget.creation.json_text import parse_json
from bqflow_widget.flow.wording import named
from bqflow_widget.widget import markup, parts
from bqflow_widget.widget.proposals import FlowRequest
from bqflow_widget.widget.session import Session

_CANARIES = 5
_LONGEST_TEXT = 200_000
_FITTED = {"description_width": "initial"}


class RepairForm(parts.Form):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._canary = ipywidgets.BoundedIntText(
            max=10**6,
            description="Canaries",
            tooltip="So many go first, and the rest only if those succeed",
            style=_FITTED,
            layout={"width": "140px"},
        )
        self._rate = ipywidgets.BoundedIntText(
            RATE,
            min=1,
            max=10**6,
            description="Jobs a second",
            style=_FITTED,
            layout={"width": "175px"},
        )
        self._reason = ipywidgets.Text(
            description="Reason",
            placeholder="for the record",
            style=_FITTED,
            layout={"flex": "1 1 200px", "max_width": "420px"},
        )
        self.children = [parts.row(self._canary, self._rate, self._reason)]

    def suggest(self, steps: int) -> None:
        self._canary.value = _CANARIES if steps > 2 * _CANARIES else 0

    @property
    def settings(self) -> dict[str, Any]:
        reason = self._reason.value[:1000]
        return {"canary": self._canary.value, "rate": self._rate.value, "reason": reason}


class ReplayForm(parts.Form):
    """One job can be corrected here. For more, there is Python or the Create tab."""

    def __init__(self, session: Session, request: FlowRequest, changed: Callable[[], None]) -> None:
        super().__init__(session)
        flow = request.flow
        self._job = job = flow.jobs.get(request.key or "", flow.root)
        self._is_gone = job.state == "missing"
        given = {"name": job.name, "queueName": job.queue, "data": {}}
        self._original = as_json(given if self._is_gone else job.data)
        is_editable = len(self._original) <= _LONGEST_TEXT and (self._is_gone or job.has_payloads)
        self._original = self._original if is_editable else ""
        self._text = ipywidgets.Textarea(
            self._original,
            rows=min(12, max(3, self._original.count("\n") + 1)),
            layout={"width": "100%", "max_width": "640px"},
        ).add_class("bqf-json")
        self._unfinished = _checkbox("Only the jobs that have not succeeded")
        self._unfinished.value = any(each.completed_before_removal for each in flow.jobs.values())
        self._leave_out = _checkbox("Leave that job out")
        what = "is gone. Describe it again" if self._is_gone else "gets this data"
        editor = parts.stack(ipywidgets.HTML(markup.muted(f"{named(job)} {what}:")), self._text)
        self.children = [editor, parts.row(self._unfinished, self._leave_out)]
        parts.set_visible(self._leave_out, self._is_gone)
        parts.set_visible(editor, is_editable)
        for control in (self._text, self._unfinished, self._leave_out):
            control.observe(self.handler(changed), "value")

    def arguments(self) -> Callable[[], dict[str, Any]]:
        """Of the form as it is now. Parsing is left to the caller's thread."""
        text, leave_out, unfinished = (
            self._text.value,
            self._leave_out.value,
            self._unfinished.value,
        )

        def parsed() -> dict[str, Any]:
            jobs: dict[str, Any] = {}
            if leave_out:
                jobs[self._job.key] = None
            elif text != self._original and self._is_gone:
                jobs[self._job.key] = parse_json(text)
            elif text != self._original:
                jobs[self._job.key] = {"data": parse_json(text)}
            return {"jobs": jobs, "unfinished_only": unfinished}

        return parsed


def _checkbox(label: str) -> ipywidgets.Checkbox:
    return ipywidgets.Checkbox(description=label, indent=False, layout={"width": "auto"})
