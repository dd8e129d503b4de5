"""The Flows tab: scans the broker, or a history, while it is shown, and filters what it found."""

import math
import threading
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, get_args

import traitlets

from bqflow_widget.actions.repair.planning import REPAIRABLE
from bqflow_widget.api.advice import for_the_widget
from bqflow_widget.api.broker import Broker
from bqflow_widget.api.explorer_recorder import Reading
from bqflow_widget.api.flow_list import FlowGroup, FlowList, totals
from bqflow_widget.api.history import History
from bqflow_widget.errors import Cancelled
from bqflow_widget.flow.headings import heading
from bqflow_widget.flow.summary import FlowSummary
from bqflow_widget.flow.wording import count, one_line, tally
from bqflow_widget.histories.entries import KeptFlow
from bqflow_widget.investigations.entries import Entry
from bqflow_widget.protocols.task import OnProgress
from bqflow_widget.view.styles import STATUSES
from bqflow_widget.widget import messages
from bqflow_widget.widget.screen import Screen
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.whole_flow.flow_writes import RepairWrite

FIRST_ROWS, MORE_ROWS = 5, 50
_MOST_GROUPS = 50
RESCAN_SECONDS = 60.0
_REST_PER_SCAN = 20
"""A slow scan is repeated only after so many times its length, to spare the broker."""
_FAILURES = ("failed", "will-fail")


class FlowsTab(traitlets.HasTraits):
    found = traitlets.Any(None, help="The FlowList of the last scan that finished.")

    def __init__(self, session: Session, screen: Screen, source: Broker | History) -> None:
        super().__init__()
        self._session, self._screen, self._source = session, screen, source
        self.scanner = session.resources.runner()
        self._filters: dict[messages.Filter, str] = dict.fromkeys(get_args(messages.Filter), "")
        self._scanned_at: float | None = None
        self.entry: Entry | None = None
        """That of the investigation, if the list is from its file."""
        self._pages: Counter[tuple[object, ...]] = Counter()
        self._groups: Sequence[FlowGroup] = ()
        self._due, self._writes_seen = 0.0, 0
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
        self.scanner.watch_status(self._draw_scan)
        session.observe(self._entered, "tool")
        session.observe(self._flow_written, "flow_writes")

    def scan(self) -> None:
        """Asks the broker, whatever an investigation has."""
        self._scan(fresh=not self._session.is_offline)

    def show_recorded(self, found: FlowList, entry: Entry) -> None:
        self.scanner.cancel()
        self.scanner.error = None
        self._scanned(Reading(found, entry), 0)
        self._session.tool = "flows"

    def _draw_scan(self, work: messages.Work) -> None:
        if self.scanner.error and self.found is None:
            work["error"] = self._session.explain(self.scanner.error)
        self._screen.show(scan=work | {"label": work["label"].removeprefix("Scanning: ")})

    def _scan(self, *, fresh: bool) -> None:
        started = time.monotonic()
        self._due, self._writes_seen = started + RESCAN_SECONDS, self._writes
        self.scanner.start(
            "Scanning",
            partial(self._read, fresh),
            lambda found: self._scanned(found, time.monotonic() - started),
        )

    @property
    def _writes(self) -> int:
        return len(self._source.record) if isinstance(self._source, Broker) else 0

    def _read(
        self, fresh: bool, progress: OnProgress, cancel: threading.Event
    ) -> Reading[FlowList]:
        if isinstance(self._source, History):
            return Reading(self._source.flows())
        flows = partial(self._source.flows, progress=progress, cancel=cancel)
        return self._session.read(flows, fresh=fresh)

    def _cancel(self) -> None:
        self.scanner.cancel()
        self._due = math.inf
        if self.found is None:
            self.scanner.error = Cancelled("The scan was cancelled before it listed any flows.")

    def _open(self, root: str) -> None:
        self._session.loader.open(root)

    def _repair(self, group: int) -> None:
        for chosen in self._groups[group : group + 1]:
            self._session.requested_write = RepairWrite(chosen)

    def _entered(self, _: object) -> None:
        if self.found is None or self._due == math.inf:
            self._due = 0
        self._scan_if_due()

    def _flow_written(self, _: object) -> None:
        """A scan that is under way may have passed the jobs before they changed."""
        self._due = 0
        if self._session.tool == "flows" and not self._session.abandoned:
            self.scan()

    def _scan_if_due(self) -> None:
        """The browser asks only while the list is visible, so a hidden list causes no scans."""
        is_due = time.monotonic() >= self._due or self._writes > self._writes_seen
        if is_due and self._session.tool == "flows" and not (self.scanner.busy or self.entry):
            self._scan(fresh=self.found is not None)

    def _scanned(self, reading: Reading[FlowList], seconds: float) -> None:
        self.entry, self._scanned_at = reading.entry, None if reading.entry else time.time()
        self.found = reading.value
        self._due += _REST_PER_SCAN * seconds
        self._list()

    def _filter(self, field: messages.Filter, value: str) -> None:
        self._filters[field] = value
        self._pages.clear()
        self._list()

    def _clear_filters(self) -> None:
        self._filters = dict.fromkeys(self._filters, "")
        self._list()

    def _more(self, group: int) -> None:
        self._pages.update(_reason(one) for one in self._groups[group : group + 1])
        self._list()

    def _list(self) -> None:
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
