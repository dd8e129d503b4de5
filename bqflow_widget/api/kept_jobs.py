"""The jobs of the flows that a history lists."""

from collections.abc import Sequence

from bqflow_widget.api.flow_list import FlowList, part_of
from bqflow_widget.api.job_list import JobList
from bqflow_widget.api.known_flows import KnownFlows
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.coverage import Coverage
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.flow.wording import count
from bqflow_widget.histories.entries import KeptFlow
from bqflow_widget.histories.orphans import last_records
from bqflow_widget.histories.queries import Queries, id_of
from bqflow_widget.histories.writing import batches
from bqflow_widget.protocols.task import Task
from bqflow_widget.reading.gc_tuning import gc_less_often
from bqflow_widget.reading.job_search import newest_first


@gc_less_often()
def kept_jobs(queries: Queries, flows: FlowList, task: Task) -> JobList:
    """As they were last seen. A key comes more than once if its id was used again."""
    listed = {id_of(flow): flow for flow in flows if isinstance(flow, KeptFlow)}
    rows: dict[Analysis, KeptFlow] = {}
    for batch in batches(listed):
        task.report("Reading flows", len(rows), len(listed))
        seen = last_records(queries, batch)
        rows |= {Analysis(seen[flow]): listed[flow] for flow in batch if flow in seen}
    coverage = flows.coverage
    if expired := len(listed) - len(rows):
        message = f"Not listed: the jobs of {count(expired, 'flow')} that the history has deleted."
        coverage |= Coverage((Finding(code="removed", severity="info", message=message),))

    def as_listed(analyses: Sequence[Analysis]) -> FlowList:
        chosen = set(analyses)
        return part_of(flows, [row for flow, row in rows.items() if flow in chosen], coverage)

    found = newest_first(job for flow in rows for job in flow.snapshot.jobs.values())
    return JobList(found, coverage, len(found), None, KnownFlows(list(rows), as_listed=as_listed))
