"""The public face of one flow."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, overload

from bqflow_widget.actions.record import ActionEntry
from bqflow_widget.api.diff import FlowDiff
from bqflow_widget.api.in_common import InCommon, in_common_within
from bqflow_widget.api.pasted import clean_paths
from bqflow_widget.api.timing import CriticalPath
from bqflow_widget.errors import InvalidInput
from bqflow_widget.export.cytoscape import cytoscape_json, cytoscape_widget
from bqflow_widget.export.disk import PathLike, text_or_file
from bqflow_widget.export.display import flow_bundle
from bqflow_widget.export.html import report
from bqflow_widget.export.markdown import markdown
from bqflow_widget.export.snapshot_file import write_snapshot
from bqflow_widget.export.svg import draw_svg
from bqflow_widget.export.table import jobs_frame
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.graph import Edge
from bqflow_widget.flow.job import Job, LogLine
from bqflow_widget.flow.redaction import redact
from bqflow_widget.flow.snapshot import Finding, Snapshot
from bqflow_widget.flow.verdict.values import Blocker, ErrorGroup, Verdict
from bqflow_widget.flow.wording import count, named

if TYPE_CHECKING:
    import pandas


class Flow:
    """A flow as it was at one time. It never changes, and never reads from the broker.

    Get one from `broker.flow(job_id)` or `bq.load(path)`.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._analysis = Analysis(snapshot)
        self._snapshot = snapshot

    @property
    def root(self) -> Job:
        """The top parent, or the first step of a chain or tree."""
        return self._snapshot.jobs[self._snapshot.root]

    @property
    def jobs(self) -> Mapping[str, Job]:
        return MappingProxyType(self._snapshot.jobs)

    @property
    def edges(self) -> tuple[Edge, ...]:
        return self._analysis.graph.edges

    @property
    def findings(self) -> tuple[Finding, ...]:
        """What is wrong with the graph, errors first."""
        return self._analysis.findings

    @property
    def complete(self) -> bool:
        """False if anything was capped, unreadable or malformed."""
        return self._analysis.complete

    @property
    def captured_at(self) -> datetime:
        return self._snapshot.captured_at

    @property
    def logs(self) -> Mapping[str, tuple[LogLine, ...]]:
        """The logs of the first few blockers, by key."""
        return MappingProxyType(self._snapshot.logs)

    @property
    def replaced_by(self) -> str | None:
        """The key of the flow that the latest replay made of this one, if any did."""
        return self._snapshot.replays[-1].key if self._snapshot.replays else None

    def why(self) -> Verdict:
        """Which jobs hold the flow up, why, and what to do."""
        return self._analysis.verdict

    def in_common(self, blocker: Blocker | ErrorGroup | None = None) -> InCommon:
        """What sets a blocker's jobs apart from the like jobs of this flow that succeeded.

        By default that is the blocker with the most jobs, or else the largest tolerated error.
        """
        return in_common_within(self._analysis, blocker)

    def critical_path(self) -> CriticalPath:
        """The chain of jobs that set the flow's duration, and where their time went."""
        return CriticalPath(self._analysis)

    def diff(self, other: "Flow") -> FlowDiff:
        """What differs in `other`: a later reading of this flow, or another run of its pipeline."""
        if not isinstance(other, Flow):
            raise InvalidInput(
                f"diff() takes a Flow, not {type(other).__name__}. "
                "Get one from broker.flow(job_id) or bq.load(path)."
            )
        return FlowDiff(self._analysis, other._analysis)

    def redact(self, keep: str | Iterable[str] = (), *, keep_errors: bool = True) -> "Flow":
        """A copy without data, results, logs and progress messages, but with the same blockers.

        `keep` names fields of data and results to leave in, such as "customer.country".
        The copy's finding `redacted` says what remains.
        """
        return Flow(redact(self._analysis, keep, keep_errors))

    def save(self, path: PathLike) -> Path:
        """Writes a snapshot for `bq.load`: JSON, gzipped if the name ends in `.gz`.

        It holds the jobs' data and results; `redact()` first to leave them out.
        """
        return write_snapshot(self._snapshot, path)

    def to_pandas(self, data: str | Iterable[str] = ()) -> "pandas.DataFrame":
        """A row for each job, indexed by key. Needs the extra `pandas`.

        Each path in `data`, such as "customer.country", adds a column "data.customer.country".
        """
        jobs = list(self._snapshot.jobs.values())
        return jobs_frame(jobs, [self._analysis] * len(jobs), clean_paths(data))

    @overload
    def to_svg(self, path: None = None) -> str: ...
    @overload
    def to_svg(self, path: PathLike) -> Path: ...
    def to_svg(self, path: PathLike | None = None) -> str | Path:
        """A picture of the verdict and the folded graph: as text, or written to `path`."""
        return text_or_file(draw_svg(self._analysis), path)

    @overload
    def to_html(self, path: None = None, *, actions: Iterable[ActionEntry] = ()) -> str: ...
    @overload
    def to_html(self, path: PathLike, *, actions: Iterable[ActionEntry] = ()) -> Path: ...
    def to_html(
        self, path: PathLike | None = None, *, actions: Iterable[ActionEntry] = ()
    ) -> str | Path:
        """A report in one file that needs no network: as text, or written to `path`.

        Pass `actions=broker.record` to include what was done.
        """
        return text_or_file(report(self._analysis, actions), path)

    @overload
    def to_markdown(self, path: None = None, *, actions: Iterable[ActionEntry] = ()) -> str: ...
    @overload
    def to_markdown(self, path: PathLike, *, actions: Iterable[ActionEntry] = ()) -> Path: ...
    def to_markdown(
        self, path: PathLike | None = None, *, actions: Iterable[ActionEntry] = ()
    ) -> str | Path:
        """The verdict for a ticket or a chat: as text, or written to `path`.

        Pass `actions=broker.record` to include what was done.
        """
        return text_or_file(markdown(self._analysis, actions), path)

    def to_cytoscape(self, *, folded: bool = False) -> dict[str, Any]:
        """Cytoscape JSON of every job, or of the folded view with its positions."""
        return cytoscape_json(self._analysis, folded=folded)

    def to_ipycytoscape(self) -> Any:
        """A `CytoscapeWidget` of the folded view. Needs the extra `cytoscape`."""
        return cytoscape_widget(self._analysis)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return flow_bundle(self._analysis)

    def __repr__(self) -> str:
        return f"<Flow {named(self.root)}: {count(len(self.jobs), 'job')}, {self.why().status}>"


def flow_of(analysis: Analysis) -> Flow:
    """It keeps what the analysis has computed."""
    flow = Flow(analysis.snapshot)
    flow._analysis = analysis
    return flow


def analysis_of(flow: Flow) -> Analysis:
    """The pure value behind the face, for the rest of this package."""
    return flow._analysis
