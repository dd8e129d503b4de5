"""When running a job again cannot help, and a replay of its flow is the way out."""

from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.ttl import ended_ttl
from bqflow_widget.flow.verdict.tracing import DependencyTrace
from bqflow_widget.flow.verdict.values import Remedy
from bqflow_widget.flow.wording import clock, named, some_jobs


def unrecoverable(trace: DependencyTrace, job: Job) -> Remedy | None:
    if ended := ended_ttl(job, trace.graph.snapshot):
        return Remedy(
            text=f"{named(job)} cannot be retried: its ttl ended at {clock(ended)}, so the broker "
            "would delete it unrun. Instead, replay the flow.",
            key=job.key,
            replay=True,
        )
    graph = trace.graph
    unmet = [graph.jobs[key] for key in graph.unmet(job) if key in graph.jobs]
    gone = [needed for needed in unmet if needed.state == "missing"]
    if not (gone and graph.snapshot.source.rules.retry_needs_children):
        return None
    return Remedy(
        text=f"{named(job)} can never succeed, since it needs {some_jobs(gone)}, which did not "
        "succeed and is gone. Instead, replay the flow, and then remove this one.",
        key=gone[0].key,
        replay=True,
    )


def for_bad_data(trace: DependencyTrace, job: Job) -> Remedy | None:
    if not trace.graph.snapshot.source.rules.locks_failed_data or unrecoverable(trace, job):
        return None
    return Remedy(
        text="If the data is at fault, replay the flow with corrected data: the broker lets "
        "nobody edit a failed job.",
        key=job.key,
        replay=True,
        alternative=True,
    )


def is_orphan(trace: DependencyTrace, job: Job) -> bool:
    top = [job, *trace.failed_above(job)][-1]
    notes = trace.graph.snapshot.notes
    return any(note.code == ReadGap.ROOT_GONE and top.key in note.keys for note in notes)
