"""The Flows tab: scans the broker when it is first shown, and filters what it found."""

import time
from collections import Counter
from typing import Any

import traitlets

from bqflow_widget.api.broker import Broker
from bqflow_widget.api.flow_list import FlowGroup, FlowList
from bqflow_widget.flow.summary import FlowSummary
from bqflow_widget.flow.wording import count, one_line, span, tally
from bqflow_widget.view.styles import STATUSES
from bqflow_widget.widget.runner import explain
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.view import Json, View, work_model

FIRST_ROWS, MORE_ROWS = 5, 50
_MOST_GROUPS = 50
_MOST_QUEUES = 500


class FlowsTab(traitlets.HasTraits):
    found = traitlets.Any(None, help="The FlowList of the last scan that finished.")

    def __init__(self, session: Session, view: View, broker: Broker) -> None:
        super().__init__()
        self._session, self._view, self._broker = session, view, broker
        self.scanner = session.runner()
        self._filters = {"name": "", "status": "", "queue": "", "age": ""}
        self._scanned_at: float | None = None
        self._pages: Counter[int] = Counter()
        self._listing: Json = {"summary": "", "notes": [], "queues": [], "groups": []}
        view.commands(
            scan=self.scan,
            cancel_scan=self.scanner.cancel,
            filter=self._filter,
            more_flows=self._more,
            open_flow=lambda root: session.open(root),
        )
        self.scanner.observe(self._draw, ["label", "progress", "error"])
        session.observe(self._scan_if_new, "tool")

    def scan(self) -> None:
        self.scanner.start(
            "Scanning",
            lambda progress, cancel: self._broker.flows(progress=progress, cancel=cancel),
            self._scanned,
        )

    def _scan_if_new(self, _: object) -> None:
        if self._session.tool == "flows" and self.found is None and not self.scanner.busy:
            self.scan()

    def _scanned(self, found: FlowList) -> None:
        self.found, self._scanned_at = found, time.time()
        self._pages.clear()
        self._list()

    def _filter(self, field: str, value: str) -> None:
        self._filters[field] = value
        self._pages.clear()
        self._list()

    def _more(self, group: int) -> None:
        self._pages[group] += 1
        self._list()

    def _list(self) -> None:
        found: FlowList | None = self.found
        if found is not None:
            shown = found.filter(**self._criteria())
            groups = shown.groups
            notes = [one_line(note.message, 600) for note in found.notes]
            if rest := groups[_MOST_GROUPS:]:
                notes.append(f"{count(len(rest), 'more group')} not shown. Use the filters.")
            queues = sorted({queue for flow in found for queue in flow.queues})
            self._listing = {
                "summary": _summary(shown, found),
                "notes": notes,
                "queues": queues[:_MOST_QUEUES],
                "groups": [self._group(*group) for group in enumerate(groups[:_MOST_GROUPS])],
            }
        self._draw()

    def _criteria(self) -> dict[str, Any]:
        """A positive age is a least age, and a negative one a greatest."""
        filters = self._filters
        age = int(filters["age"] or 0)
        # While it is being typed, a name may be nothing but a space or a quote.
        name = filters["name"].strip()[:200] if any(map(str.isalnum, filters["name"])) else None
        return {
            "status": filters["status"] or None,
            "queue": filters["queue"] or None,
            "name": name,
            "older_than": age if age > 0 else None,
            "newer_than": -age if age < 0 else None,
        }

    def _group(self, number: int, group: FlowGroup) -> Json:
        most = FIRST_ROWS + MORE_ROWS * self._pages[number]
        return {
            "id": number,
            "status": group.status,
            "tone": STATUSES[group.status],
            "title": one_line(": ".join(filter(None, [group.cause, group.detail]))),
            "size": count(len(group.flows), "flow"),
            "rows": [_row(flow) for flow in group.flows[:most]],
            "hidden": len(group.flows[most:]),
        }

    def _draw(self, _: object = None) -> None:
        error = explain(self.scanner.error) if self.scanner.error else ""
        self._view.flows = self._listing | {
            "work": work_model(self.scanner, error),
            "filters": dict(self._filters),
            "scanned_at": self._scanned_at,
        }


def _summary(shown: FlowList, found: FlowList) -> str:
    if not found:
        return "No flows were found."
    if len(shown) < len(found):
        return f"{len(shown):,} of {count(len(found), 'flow')} match"
    statuses = Counter(flow.status for flow in found)
    totals = ", ".join(f"{number:,} {status}" for status, number in statuses.items())
    return f"{count(len(found), 'flow')}: {totals}"


def _row(flow: FlowSummary) -> Json:
    return {
        "root": flow.root,
        "name": one_line(flow.name, 60),
        "id": one_line(flow.root, 60) if flow.root != flow.name else "",
        "queue": one_line(flow.queue, 60),
        "age": "" if flow.age is None else span(flow.age),
        "counts": tally(flow.counts),
        "time_left": "" if flow.time_left is None else span(flow.time_left),
    }
