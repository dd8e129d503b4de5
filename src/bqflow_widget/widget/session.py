"""The state that all panels of one explorer share."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Literal, get_args

import traitlets

from bqflow_widget.api.flow import Flow, analysis_of
from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.folding import Folded
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import one_line
from bqflow_widget.widget.runner import Runner, Work, explain

if TYPE_CHECKING:
    from bqflow_widget.api.broker import Broker

Tool = Literal["explore", "timeline", "create", "operations", "flows"]
TOOLS: tuple[Tool, ...] = get_args(Tool)


class Session(traitlets.HasTraits):
    """Observers run on whichever thread made the change, and must not wait for the broker.

    `selected` is always None or a key of `flow`, also while observers run.
    """

    flow = traitlets.Instance(Flow, allow_none=True)
    selected = traitlets.Unicode(None, allow_none=True)
    tool = traitlets.Enum(TOOLS, default_value="explore")
    folded = traitlets.Instance(
        Folded, allow_none=True, help="The graph's nodes as they are drawn."
    )
    error = traitlets.Unicode("", help="Shown above the tabs until it is dismissed.")
    opened = traitlets.Int(0, help="Counts the flows opened; a refresh keeps the count.")

    def __init__(
        self, broker: "Broker | None" = None, flow: Flow | None = None, *, max_jobs: int = 100_000
    ) -> None:
        super().__init__()
        self.broker = broker
        """None for a recording."""
        self.lock = threading.RLock()
        self.closed = False
        self._max_jobs = max_jobs
        self._closing = ExitStack()
        self._reopen: Callable[[], None] | None = None
        self.loader = self.runner()
        if flow is not None:
            self.show(flow)

    @property
    def job(self) -> Job | None:
        """The selected job."""
        with self.lock:
            return self.flow.jobs.get(self.selected) if self.flow and self.selected else None

    def open(
        self,
        job_id: str,
        queue: str | None = None,
        *,
        select: str | None = None,
        tool: Tool | None = "explore",
    ) -> None:
        """Loads the flow of a job in the background, then shows it in `tool`."""
        broker = self.broker
        if broker is None:
            self._open_recorded(job_id, select, tool)
            return
        with self.lock:
            self._load(
                f"Opening {one_line(job_id, 60)}",
                lambda progress, cancel: broker.flow(
                    job_id, queue, self._max_jobs, progress=progress, cancel=cancel
                ),
                lambda flow: self.show(flow, select=select, tool=tool),
            )
            self._reopen = lambda: self.open(job_id, queue, select=select, tool=tool)

    def refresh(self) -> None:
        """Reads the flow again in the background. The view stays as it is until that succeeds."""
        with self.lock:
            broker, flow = self.broker, self.flow
            if self._reopen and (self.loader.busy or flow is None):
                self._reopen()
            elif broker is not None and flow is not None:
                self._reopen = None
                self._load(
                    "Refreshing",
                    lambda progress, cancel: broker.refresh(flow, progress=progress, cancel=cancel),
                    self.update,
                )

    def show(self, flow: Flow, *, select: str | None = None, tool: Tool | None = None) -> None:
        """Starts afresh on a flow, with its blocker selected unless `select` names a job of it."""
        with self.lock, self.hold_trait_notifications():
            self.opened += 1
            self.flow = flow
            self.selected = select if select in flow.jobs else first_to_see(flow)
            self.tool = tool or self.tool

    def update(self, flow: Flow) -> None:
        """Replaces the flow by a newer reading of it."""
        with self.lock, self.hold_trait_notifications():
            self.flow = flow
            if self.selected not in flow.jobs:
                self.selected = first_to_see(flow)

    def runner(self) -> Runner:
        """A new lane for background work, which closes with the session."""
        runner = Runner(self.lock)
        self.on_close(runner.close)
        return runner

    def report(self, error: BaseException) -> None:
        self.error = explain(error)

    @contextmanager
    def handling(self) -> Iterator[None]:
        """For click handlers: takes the lock, and shows errors that Jupyter would only log."""
        with self.lock:
            try:
                yield
            except Exception as error:
                self.report(error)

    def on_close(self, release: Callable[[], object]) -> None:
        self._closing.callback(release)

    def close(self) -> None:
        with self.lock:
            self.closed = True
            self.unobserve_all()
            self._reopen = None
        self._closing.close()

    @traitlets.validate("selected")
    def _known_job(self, proposal: traitlets.Bunch) -> str | None:
        key: str | None = proposal.value
        if key is not None and (self.flow is None or key not in self.flow.jobs):
            raise InvalidInput(
                f"The open flow has no job with the key {one_line(key, 80)!r}. "
                "Its keys are in explorer.flow.jobs."
            )
        return key

    def _load(self, label: str, read: Work[Flow], done: Callable[[Flow], None]) -> None:
        def analysed(flow: Flow) -> Flow:
            # Computed here, so that the lock is not held meanwhile.
            flow.why(), flow.findings
            return flow

        self.error = ""
        self.loader.start(label, lambda *hooks: analysed(read(*hooks)), done, self.report)

    def _open_recorded(self, job_id: str, select: str | None, tool: Tool | None) -> None:
        with self.lock:
            jobs = self.flow.jobs if self.flow else {}
            named = (key for key, job in jobs.items() if job_id in (key, job.id))
            if (key := next(named, None)) is None:
                self.error = (
                    f"This recording has no job {one_line(job_id, 80)!r}. "
                    "To open another flow, use bq.explore(broker, job_id)."
                )
                return
            with self.hold_trait_notifications():
                self.error = ""
                self.selected = select if select in jobs else key
                self.tool = tool or self.tool


def first_to_see(flow: Flow) -> str:
    """The worst blocker, or the job that was asked for if nothing blocks."""
    blocking = (key for blocker in flow.why().blockers for key in blocker.keys)
    asked = analysis_of(flow).snapshot.start
    known = (key for keys in (blocking, [asked]) for key in keys if key in flow.jobs)
    return next(known, flow.root.key)
