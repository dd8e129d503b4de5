"""The Flows tab: scans the broker, or a history, while it is shown, and filters what it found."""

import threading
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, get_args

from bqflow_widget.actions.repair.planning import REPAIRABLE
from bqflow_widget.api.advice import for_the_widget
from bqflow_widget.api.broker import Broker
from bqflow_widget.api.explorer_recorder import Reading
from bqflow_widget.api.flow_list import FlowGroup, FlowList, totals
from bqflow_widget.api.history import History
from bqflow_widget.flow.headings import heading
from bqflow_widget.flow.summary import FlowSummary
from bqflow_widget.flow.wording import count, one_line, tally
from bqflow_widget.histories.entries import KeptFlow
from bqflow_widget.protocols.task import OnProgress
from bqflow_widget.view.styles import STATUSES
from bqflow_widget.widget import messages
from bqflow_widget.widget.scanning import ScanningTab
from bqflow_widget.widget.screen import Screen
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.whole_flow.flow_writes import RepairWrite

FIRST_ROWS, MORE_ROWS = 5, 50
_MOST_GROUPS = 50
_FAILURES = ("failed", "will-fail")


class FlowsTab(ScanningTab[FlowList]):
    def __init__(self, session: Session, screen: Screen, source: Broker | History) -> None:
        super().__init__(session, "flows", lambda work: screen.show(scan=work))
        self._screen, self._source = screen, source
        self._filters: dict[messages.Filter, str] = dict.fromkeys(get_args(messages.Filter), "")
        self._pages: Counter[tuple[object, ...]] = Counter()
        self._groups: Sequence[FlowGroup] = ()
        screen.on(
            scan=self.scan,
            rescan=self._scan_if_due,
            cancel_scan=self._cancel,
            filter=self._filter,
            clear_filters=self._clear_filters,
            more_flows=self._more,
            open_flow=self._open,
            repair_group=self._repair,
        )

    def _read(
        self, fresh: bool, progress: OnProgress, cancel: threading.Event
    ) -> Reading[FlowList]:
        if isinstance(self._source, History):
            return Reading(self._source.flows())
        flows = partial(self._source.flows, progress=progress, cancel=cancel)
        return self._session.read(flows, fresh=fresh)

    def _open(self, root: str) -> None:
        self._session.loader.open(root)

    def _repair(self, group: int) -> None:
        for chosen in self._groups[group : group + 1]:
            self._session.requested_write = RepairWrite(chosen)

    def _filter(self, field: messages.Filter, value: str) -> None:
        self._filters[field] = value
        self._pages.clear()
        self._draw()

    def _clear_filters(self) -> None:
        self._filters = dict.fromkeys(self._filters, "")
        self._draw()

    def _more(self, group: int) -> None:
        self._pages.update(_reason(one) for one in self._groups[group : group + 1])
        self._draw()

    def _draw(self) -> None:
        found: FlowList | None = self.found
        if found is None:
            return
        shown = found.filter(**self._criteria())
        if self._filters["status"] == "failed":
            failed = (one for one in shown if one.status == "failed" or one.cause in _FAILURES)
            shown = FlowList(failed, shown.coverage)
        groups = self._groups = shown.groups
        # The chosen queue stays in the menu when its last flow has gone.
        queues = {queue for flow in found for queue in flow.queues} | {self._filters["queue"]}
        # Replaced flows need no action, so they get no warning of their own.
        replaced = [one_line(note.message) for note in shown.notes if note.code == "replaced"]
        gaps = (note for note in shown.notes if note.code != "replaced")
        notes = [one_line(for_the_widget(note.message, "flows"), 700) for note in gaps]
        if rest := groups[_MOST_GROUPS:]:
            notes.append(f"Use the filters to see the other {count(len(rest), 'group')}.")
        flows: messages.Flows = {
            "summary": " · ".join([_summary(shown, found), *replaced]),
            "scanned_at": self._scanned_at,
            "recorded": self._session.when(self.entry),
            "notes": notes,
            "queues": sorted(queues - {""}),
            "filters": dict(self._filters),
            "groups": [self._group(group) for group in groups[:_MOST_GROUPS]],
        }
        self._screen.show(flows=flows)

    def _criteria(self) -> dict[str, Any]:
        """A positive age means older than that many seconds, and a negative one newer."""
        filters = self._filters
        age, status = int(filters["age"] or 0), filters["status"]
        # While it is being typed, a name may be nothing but a space or a quote.
        name = filters["name"].strip()[:200] if any(map(str.isalnum, filters["name"])) else None
        return {
            "status": ["failed", "stuck"] if status == "failed" else status or None,
            "queue": filters["queue"] or None,
            "name": name,
            "older_than": age if age > 0 else None,
            "newer_than": -age if age < 0 else None,
        }

    def _group(self, group: FlowGroup) -> messages.FlowGroup:
        most = FIRST_ROWS + MORE_ROWS * self._pages[_reason(group)]
        is_repairable = group.status in ("failed", "stuck") and group.cause in REPAIRABLE
        return {
            "status": group.status,
            "tone": "grey" if group.cause == "replaced" else STATUSES[group.status],
            "title": heading(group.cause, group.detail),
            "size": count(len(group.flows), "flow"),
            "rows": [_row(flow) for flow in group.flows[:most]],
            "hidden": len(group.flows[most:]),
            "can_repair": is_repairable
            and bool(self._session.broker)
            and not self._session.is_offline,
        }


def _reason(group: FlowGroup) -> tuple[object, ...]:
    return group.status, group.cause, group.detail


def _summary(shown: FlowList, found: FlowList) -> str:
    if len(shown) == len(found):
        return totals(shown)
    caveat = "" if shown.complete else " (incomplete)"
    return f"{len(shown):,} of {count(len(found), 'flow')} match{caveat}"


def _row(flow: FlowSummary) -> messages.FlowRow:
    return {
        "root": flow.run if isinstance(flow, KeptFlow) else flow.root,
        "name": one_line(flow.name, 60),
        "id": one_line(flow.root, 60) if flow.root != flow.name else "",
        "queue": one_line(flow.queue, 60),
        "jobs": tally(flow.counts),
        "age": None if flow.age is None else flow.age.total_seconds(),
        "time_left": None if flow.time_left is None else flow.time_left.total_seconds(),
    }
