"""A snapshot with all that is computed from it, each part on first use."""

from functools import cached_property
from typing import Any

from bqflow_widget.flow.findings import find_faults, is_complete
from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.snapshot import Finding, Snapshot
from bqflow_widget.flow.verdict.diagnosis import diagnose
from bqflow_widget.flow.verdict.values import Verdict


class Analysis:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.graph = Graph(snapshot)

    def updated(self, **fields: Any) -> "Analysis":
        """With other fields of the snapshot than its jobs and root. What still holds is kept."""
        changed = {name for name, value in fields.items() if value != getattr(self.snapshot, name)}
        other = Analysis(self.snapshot.model_copy(update=fields))
        other.graph = self.graph.over(other.snapshot)
        if changed <= {"logs"} and "verdict" in vars(self):
            other.verdict = self.verdict
        return other

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        return find_faults(self.graph, self.verdict)

    @cached_property
    def complete(self) -> bool:
        return is_complete(self.snapshot)

    @cached_property
    def verdict(self) -> Verdict:
        return diagnose(self.graph, self.complete)

    @cached_property
    def tolerated(self) -> frozenset[str]:
        """The keys of the jobs that failed, and hold nothing up."""
        return frozenset(key for group in self.verdict.tolerated for key in group.keys)
