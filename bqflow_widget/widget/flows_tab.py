"""The Flows tab: scans the broker when it is first shown, and filters what it found."""

import time
from collections import Counter
from typing import Any, get_args

import traitlets

from bqflow_widget.api.broker import Broker
from bqflow_widget.api.flow_list import FlowGroup, FlowList, totals
from bqflow_widget.flow.summary import FlowSummary
from bqflow_widget.flow.wording import count, one_line, span, tally
from bqflow_widget.view.styles import STATUSES
from bqflow_widget.widget import messages
from bqflow_widget.widget.screen import Screen
from bqflow_widget.widget.session import Session

FIRST_ROWS, MORE_ROWS = 5, 50
_MOST_GROUPS = 50


class FlowsTab(traitlets.HasTraits):
    found = traitlets.Any(None, help="The FlowList of the last scan that finished.")

    def __init__(self, session: Session, screen: Screen, broker: Broker) -> None:
        super().__init__()
        self._session, self._screen, self._broker = session, screen, broker
        self.scanner = session.runner()
        self._filters: dict[messages.Filter, str] = dict.fromkeys(get_args(messages.Filter), "")
        self._scanned_at: float | None = None
        self._pages: Counter[int] = Counter()
        screen.commands(
            scan=self.scan,
            cancel_scan=self.scanner.cancel,
            filter=self._filter,
            more_flows=self._more,
            open_flow=self._open,
        )
        self.scanner.watch_status(lambda work: screen.show(scan=work))
        session.observe(self._scan_if_new, "tool")

    def scan(self) -> None:
        self.scanner.start(
            "Scanning",
            lambda progress, cancel: self._broker.flows(progress=progress, cancel=cancel),
            self._scanned,
        )

    def _open(self, root: str) -> None:
        self._session.open(root)

    def _scan_if_new(self, _: object) -> None:
        if self._session.tool == "flows" and self.found is None and not self.scanner.busy:
            self.scan()

    def _scanned(self, found: FlowList) -> None:
        self.found, self._scanned_at = found, time.time()
        self._pages.clear()
        self._list()

    def _filter(self, field: messages.Filter, value: str) -> None:
        self._filters[field] = value
        self._pages.clear()
        self._list()

    def _more(self, group: int) -> None:
        self._pages[group] += 1
        self._list()

    def _list(self) -> None:
        found: FlowList | None = self.found
        if found is None:
            return
        shown = found.filter(**self._criteria())
        groups = shown.groups
        notes = [one_line(note.message, 600) for note in shown.notes]
        if rest := groups[_MOST_GROUPS:]:
            notes.append(f"{count(len(rest), 'more group')} not shown. Use the filters.")
        flows: messages.Flows = {
            "summary": _summary(shown, found),
            "scanned_at": self._scanned_at,
            "notes": notes,
            "queues": sorted({queue for flow in found for queue in flow.queues}),
            "filters": dict(self._filters),
            "groups": [self._group(*group) for group in enumerate(groups[:_MOST_GROUPS])],
        }
        self._screen.show(flows=flows)

    def _criteria(self) -> dict[str, Any]:
        """A positive age means older than that many seconds, and a negative one newer."""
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

    def _group(self, number: int, group: FlowGroup) -> messages.FlowGroup:
        most = FIRST_ROWS + MORE_ROWS * self._pages[number]
        return {
            "status": group.status,
            "tone": STATUSES[group.status],
            "title": one_line(": ".join(filter(None, [group.cause, group.detail]))),
            "size": count(len(group.flows), "flow"),
            "rows": [_row(flow) for flow in group.flows[:most]],
            "hidden": len(group.flows[most:]),
        }


def _summary(shown: FlowList, found: FlowList) -> str:
    if len(shown) == len(found):
        return totals(shown)
    caveat = "" if shown.complete else " (incomplete)"
    return f"{len(shown):,} of {count(len(found), 'flow')} match{caveat}"


def _row(flow: FlowSummary) -> messages.FlowRow:
    age, time_left = ("" if time is None else span(time) for time in (flow.age, flow.time_left))
    return {
        "root": flow.root,
        "name": one_line(flow.name, 60),
        "id": one_line(flow.root, 60) if flow.root != flow.name else "",
        "cells": [one_line(flow.queue, 60), age, tally(flow.counts), time_left],
    }
