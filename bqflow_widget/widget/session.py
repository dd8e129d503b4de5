"""The state that all panels of one explorer share."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

import traitlets

from bqflow_widget.api.broker import Broker
from bqflow_widget.api.explorer_recorder import ExplorerRecorder, Reading, for_explorer
from bqflow_widget.api.flow import Flow, analysis_of
from bqflow_widget.api.history import History
from bqflow_widget.api.links import TOOLS, Tool
from bqflow_widget.errors import BrokerUnavailable, InvalidInput, JobNotFound
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.overview.schedulers import Scheduler
from bqflow_widget.flow.wording import one_line
from bqflow_widget.investigations.entries import Entry
from bqflow_widget.reading.load import MAX_JOBS
from bqflow_widget.view.folding import Folded, Folding, first_focus
from bqflow_widget.widget.create.prefill import Prefill
from bqflow_widget.widget.history_flow import HistoryFlow
from bqflow_widget.widget.loader import FlowLoader, Outdated, from_history
from bqflow_widget.widget.lock import StateLock
from bqflow_widget.widget.recorded_flow import RecordedFlow
from bqflow_widget.widget.resources import Resources
from bqflow_widget.widget.runner import Observable, explain

T = TypeVar("T")

_HOW_TO_KEEP = (
    "To see this again with no broker, keep an investigation while the broker is up: "
    'bq.explore(bq.connect(…, investigation="incident.bqflow"), …)'
)


class Session(Observable):
    """Observers run under `lock`, so they must never block. Code that may uses `lock.defer`.

    `selected` is always None or a key of `flow`.
    """

    flow = traitlets.Instance(Flow, allow_none=True)
    selected = traitlets.Unicode(None, allow_none=True)
    tool = traitlets.Enum(TOOLS, default_value="explore")
    folded = traitlets.Instance(
        Folded, allow_none=True, help="The graph's nodes as they are drawn."
    )
    outdated = traitlets.Instance(Outdated, allow_none=True)
    error = traitlets.Unicode("", help="Shown above the tabs until it is dismissed.")
    prefill = traitlets.Instance(Prefill, allow_none=True)
    requested_write = traitlets.Any(help="A repair, replay or removal, for its card to preview.")
    requested_scheduler = traitlets.Instance(
        Scheduler, allow_none=True, help="One whose id was given, for the overview to open."
    )
    flow_writes = traitlets.Int(0, help="Counts the repairs, replays and removals that ended.")
    opened = traitlets.Int(0, help="Counts the flows opened; a refresh keeps the count.")
    live = traitlets.Bool(False, help="Whether the flow is followed as it changes.")
    loads = traitlets.Int(0, help="Counts openings and refreshes, but not live changes.")
    abandoned = traitlets.Bool(
        False, help="Every view has gone, as when the cell is run again. Background reads stop."
    )

    def __init__(
        self,
        broker: Broker | None = None,
        flow: Flow | None = None,
        *,
        history: History | None = None,
        max_jobs: int = MAX_JOBS,
        owns_broker: bool = False,
        opens_on: Mapping[str, object] | None = None,
    ) -> None:
        super().__init__()
        self.lock = StateLock()
        self.resources = Resources(self.lock, broker if owns_broker else None)
        self.recorder: ExplorerRecorder | None = None
        if broker:
            broker, self.recorder = for_explorer(broker, opens_on or {})
        if self.recorder:
            self.recorder.on_warning = self._warn
        self.broker = broker
        """None for a recording, or a history alone."""
        self.history = broker.history if broker else history
        self.read_at = time.time()
        """When `flow` arrived, by this machine's clock."""
        self.removed_job: Job | None = None
        """The job that was selected when it left the flow."""
        self._folding: Folding | None = None
        self._live_until_done = False
        self._outage_error = ""
        self.loader = FlowLoader(self, max_jobs)
        if flow is not None:
            self.show(flow)

    @property
    def job(self) -> Job | None:
        """The selected job."""
        with self.lock:
            return self.flow.jobs.get(self.selected) if self.flow and self.selected else None

    @property
    def history_flow(self) -> HistoryFlow | None:
        """The flow, if it is from the history."""
        return self.flow if isinstance(self.flow, HistoryFlow) else None

    @property
    def entry(self) -> Entry | None:
        """The entry of the investigation that the flow is from, if it is from one."""
        return self.flow.entry if isinstance(self.flow, RecordedFlow) else None

    @property
    def is_offline(self) -> bool:
        """Whether an investigation's file is all that can answer."""
        return self.recorder is not None and self.recorder.source is None

    @property
    def can_search(self) -> bool:
        """A broker or a recording can be searched for text. A history alone cannot."""
        return self.broker is not None or self.history is None

    @property
    def plays_back(self) -> bool:
        """Whether clicks are answered from an investigation's file where it can."""
        return self.recorder is not None and not self.recorder.live

    def read(
        self, ask: Callable[[], T], *, fresh: bool = False, beside: Entry | None = None
    ) -> Reading[T]:
        """A call of the broker that an investigation may answer. Show `when` of its entry."""
        if self.recorder is None:
            return Reading(ask())
        return self.recorder.read(ask, fresh=fresh, beside=beside)

    def when(self, entry: Entry | None) -> str:
        """Says that something is from the file, and when it was read. Empty with no entry."""
        return self.recorder.when(entry) if self.recorder and entry else ""

    @property
    def is_gone(self) -> bool:
        return bool(self.outdated and self.outdated.gone)

    def has_tool(self, tool: Tool) -> bool:
        """A recording has no tool that needs a broker."""
        if self.is_offline and tool == "create":
            return False
        is_listed = tool == "flows" and self.history is not None
        return self.broker is not None or is_listed or tool in ("explore", "timeline")

    @property
    def first_tool(self) -> Tool:
        """With no id: the overview, unless all there is to show is a list of flows."""
        if self.recorder and self.is_offline:
            calls = {entry.name for entry in self.recorder.entries}
            return "flows" if "flows" in calls and "overview" not in calls else "overview"
        return "overview" if self.broker else "flows"

    def stay_live_until_done(self) -> None:
        if not self.live:
            self.live = self._live_until_done = True

    def open_create(self, prefill: Prefill) -> None:
        with self.lock, self.hold_trait_notifications():
            self.prefill, self.tool = prefill, "create"

    def show(self, flow: Flow, *, select: str | None = None, tool: Tool | None = None) -> None:
        """Starts afresh on a flow, with its blocker selected unless `select` names a job of it."""
        analysis = analysis_of(flow)
        asked = _key_in(flow, select) if select else None
        selected = asked or _first_selection(flow)
        with self.lock, self.hold_trait_notifications():
            self._folding = Folding(analysis.graph, [selected, *first_focus(analysis)])
            self.read_at = _read_at(flow)
            self.opened += 1
            self.loads += 1
            self.flow, self.outdated, self.removed_job = flow, self._why_outdated(flow), None
            if select and not asked:
                self.error = _no_such_node(select)
            self.folded = self._folding.view
            self.selected = selected
            self.tool = tool or self.tool

    def update(self, flow: Flow) -> None:
        """Replaces the flow by a newer reading of it."""
        with self.lock, self.hold_trait_notifications():
            self.read_at = _read_at(flow)
            if isinstance(flow, HistoryFlow) and self.history_flow:  # Another of its versions.
                flow.outage = self.history_flow.outage
            job, self.flow = self.job, flow
            # Select nothing, or the user's next click would act on a different job.
            if job and job.key not in flow.jobs:
                self.removed_job, self.selected = job, None
            self.mark_outdated(self._why_outdated(flow))
            self._refold(lambda folding: folding.update(analysis_of(flow).graph))

    def select_in_recording(
        self,
        job_id: str,
        select: str | None,
        tool: Tool | None,
        failed: Callable[[Exception], None],
    ) -> None:
        with self.lock:
            if self.flow is None or (key := _key_in(self.flow, job_id)) is None:
                message = (
                    f"This recording has no job {one_line(job_id, 80)!r}. "
                    "To open another flow, use bq.explore(broker, job_id)."
                )
                failed(JobNotFound(message))
                return
            asked = _key_in(self.flow, select) if select else None
            with self.hold_trait_notifications():
                self.error = _no_such_node(select) if select and not asked else ""
                self.selected = asked or key
                self.tool = tool or self.tool

    def _why_outdated(self, flow: Flow) -> Outdated | None:
        return from_history(flow) if self.broker and isinstance(flow, HistoryFlow) else None

    def mark_outdated(self, why: Outdated | None) -> None:
        """Also replaces or clears the error that the earlier reason caused."""
        with self.lock, self.hold_trait_notifications():
            if self.outdated and self.error == self.outdated.message:
                self.error = why.message if why else ""
            elif self.outdated and not why and self.error == self._outage_error:
                self.error = ""
            self.outdated = why
            if self.is_gone and self._live_until_done:
                self.live = False

    @property
    def can_fold(self) -> bool:
        return self._folding is not None and self._folding.has_opened

    def open_group(self, node_id: str) -> None:
        self._refold(lambda folding: folding.open(node_id))

    def fold(self) -> None:
        """Closes the groups that were opened, except on the way to the selected job."""
        self._refold(Folding.close_pages)

    def explain(self, error: BaseException) -> str:
        """A cell that is run again with the broker down has just lost what it showed."""
        has_nothing = self.broker and self.flow is None and not (self.recorder or self.history)
        if has_nothing and isinstance(error, BrokerUnavailable):
            return f"{explain(error)}\n{_HOW_TO_KEEP}"
        return explain(error)

    def _warn(self, message: str) -> None:
        with self.lock:
            self.error = message

    def report(self, error: BaseException) -> None:
        with self.lock:
            self.error = self.explain(error)
            if isinstance(error, BrokerUnavailable):
                self._outage_error = self.error

    @contextmanager
    def handling(self) -> Iterator[None]:
        """For click handlers: takes the lock, and shows errors that Jupyter would only log."""
        with self.lock:
            try:
                yield
            except Exception as error:
                self.report(error)

    def close(self) -> None:
        with self.lock:
            self.unobserve_all()
            self._folding = None
        self.resources.close()

    @traitlets.validate("selected")
    def _known_job(self, proposal: traitlets.Bunch) -> str | None:
        key: str | None = proposal.value
        if key is not None and (self.flow is None or key not in self.flow.jobs):
            raise InvalidInput(
                f"The open flow has no job with the key {one_line(key, 80)!r}. "
                "Its keys are in explorer.flow.jobs."
            )
        return key

    @traitlets.validate("tool")
    def _offered_tool(self, proposal: traitlets.Bunch) -> Tool:
        tool: Tool = proposal.value
        if not self.has_tool(tool):
            raise InvalidInput(f"A recording has no {tool!r} tool. Use bq.explore(broker, job_id).")
        return tool

    @traitlets.observe("flow", "opened", "live")
    def _stop_following(self, change: traitlets.Bunch) -> None:
        is_over = change.name != "flow" or change.new.why().status == "done"
        if self._live_until_done and is_over:
            self.live = self._live_until_done = False

    @traitlets.observe("selected")
    def _unfold_to_selected(self, _: traitlets.Bunch) -> None:
        if self.selected:
            self.removed_job = None
        if self.folded and self.selected and not self.folded.shows(self.selected):
            self._refold(lambda _: None)

    def _refold(self, change: Callable[[Folding], object]) -> None:
        with self.lock:
            if self._folding:
                change(self._folding)
                if self.selected:
                    self._folding.reveal(self.selected)
                self.folded = self._folding.view


def _key_in(flow: Flow, key_or_id: str) -> str | None:
    if key_or_id in flow.jobs:
        return key_or_id
    return next((key for key, job in flow.jobs.items() if job.id == key_or_id), None)


def _read_at(flow: Flow) -> float:
    if isinstance(flow, RecordedFlow):
        return flow.entry.at.timestamp()
    return flow.captured_at.timestamp() if isinstance(flow, HistoryFlow) else time.time()


def _no_such_node(node: str) -> str:
    return f"This flow has no job {one_line(node, 80)!r}, so another job is selected."


def _first_selection(flow: Flow) -> str:
    """The worst blocker, or the job that was asked for if nothing blocks."""
    blocking = (key for blocker in flow.why().blockers for key in blocker.keys)
    asked = analysis_of(flow).snapshot.start
    known = (key for keys in (blocking, [asked]) for key in keys if key in flow.jobs)
    return next(known, flow.root.key)
