"""The flows that a list of jobs was read with, which spare it a second read."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from bqflow_widget.api.flow_list import FlowList
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.job import Job


class KnownFlows(NamedTuple):
    analyses: Sequence[Analysis]
    with_data: Sequence[Job] = ()
    """Their jobs with data, where the flows were read without."""
    as_listed: Callable[[Sequence[Analysis]], FlowList] | None = None
    """For a history, whose list says more of a flow than its snapshot does."""

    def jobs(self) -> dict[str, Job]:
        bare = {key: job for flow in self.analyses for key, job in flow.snapshot.jobs.items()}
        return bare | {job.key: job for job in self.with_data}
