"""When running a job again cannot help, and a replay of its flow is the way out."""

from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.ttl import ended_ttl
from bqflow_widget.flow.verdict.tracing import DependencyTrace
from bqflow_widget.flow.verdict.values import Remedy
from bqflow_widget.flow.wording import broker_name, called, clock, some_jobs


def unrecoverable(trace: DependencyTrace, job: Job) -> Remedy | None:
    if ended := ended_ttl(job, trace.graph.snapshot):
        return Remedy(
            text=f"Replay the flow. The ttl of {called(job)} ended at {clock(ended)}, so after a "
            f"retry {broker_name(trace.graph.snapshot)} would delete the job, not run it.",
            key=job.key,
            replay=True,
        )
    graph = trace.graph
    unmet = [graph.jobs[key] for key in graph.unmet(job) if key in graph.jobs]
    gone = [needed for needed in unmet if needed.state == "missing"]
    if not (gone and graph.snapshot.source.rules.retry_needs_children):
        return None
    return Remedy(
        text=f"Replay the flow, then remove this one. A retry of {called(job)} can never succeed, "
        f"because the broker no longer has {some_jobs(gone)}.",
        key=gone[0].key,
        replay=True,
    )


def is_orphan(trace: DependencyTrace, job: Job) -> bool:
    top = [job, *trace.failed_above(job)][-1]
    notes = trace.graph.snapshot.notes
    return any(note.code == ReadGap.ROOT_GONE and top.key in note.keys for note in notes)
