"""What is wrong with a flow's graph. Jobs with the same fault share one finding."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import get_args

from bqflow_widget.flow.gaps import is_whole
from bqflow_widget.flow.graph import Graph, SuccessChance
from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.job import BLOCKED, PENDING, Job
from bqflow_widget.flow.links import BROKEN, Kind, OddLink, odd_links_in
from bqflow_widget.flow.snapshot import Finding, Severity, Snapshot
from bqflow_widget.flow.steps import is_step_job
from bqflow_widget.flow.verdict.add_faults import add_notes
from bqflow_widget.flow.verdict.deleted_failures import is_deleted_failure
from bqflow_widget.flow.verdict.expiry import expiry_findings
from bqflow_widget.flow.verdict.plain_blocker import is_or_are
from bqflow_widget.flow.verdict.values import Verdict
from bqflow_widget.flow.wording import capitalised, count, named, one_line, some_jobs

_LINK_MESSAGES: dict[Kind, str] = {
    "disowned": "{parent} lists {child} as a child, but the child has another parent or none",
    "unlisted": "{child} has {parent} as its parent, but the parent does not list the child",
    "unawaited": "{parent} is not waiting for its unfinished child {child}, though no failure "
    "policy released it",
    "tolerated": "{parent} no longer waits for {child}, which failed with {policy} set",
    "overtaken": "{parent} did not wait for {child}, because another child failed with "
    "continueParentOnFailure set",
    "detached": "{parent} stopped waiting for {child} when one of its children was detached",
}


def find_faults(graph: Graph, verdict: Verdict) -> tuple[Finding, ...]:
    snapshot = graph.snapshot
    findings = [
        *verdict.warnings,
        *snapshot.notes,
        *_unavailable(graph),
        *_missing(graph, verdict),
        *_links(graph),
        *_cycles(graph),
        *_ahead_of_children(graph),
        *_job_faults(graph),
        *add_notes(snapshot, verdict.status),
        *expiry_findings(snapshot),
    ]
    return tuple(sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity)))


def is_complete(snapshot: Snapshot) -> bool:
    return is_whole(snapshot.notes) and not any(
        job.state == "unavailable" for job in snapshot.jobs.values()
    )


def _finding(code: str, severity: Severity, jobs: Sequence[Job], message: str) -> list[Finding]:
    """`message` follows the jobs' names."""
    if not jobs:
        return []
    keys = tuple(job.key for job in jobs)
    text = f"{some_jobs(jobs)} {message}"
    return [Finding(code=code, severity=severity, message=text, keys=keys)]


def _unavailable(graph: Graph) -> Iterator[Finding]:
    unread = (job for job in graph.jobs_to_check if job.state == "unavailable")
    for problem, jobs in grouped(unread, lambda job: job.problem or "unreadable").items():
        reason = one_line(jobs[0].reason or "no reason is known", 400).rstrip(".")
        alike = all(job.reason == jobs[0].reason for job in jobs)
        why = capitalised(reason) if alike else f"For the first job: {reason}"
        message = f"could not be read. {why}."
        yield from _finding(problem, "warning" if problem == "cap" else "error", jobs, message)


def _missing(graph: Graph, verdict: Verdict) -> Iterator[Finding]:
    gone = [
        job
        for job in graph.jobs_to_check
        if job.state == "missing" and not is_deleted_failure(job, graph)
    ]
    if not gone:
        return
    awaited = {
        key: job for job in graph.jobs_to_check if job.state == BLOCKED for key in job.depends_on
    }
    in_doubt = {key for each in verdict.blockers if each.cause == "unknown" for key in each.keys}
    in_doubt.difference_update(graph.snapshot.unsettled)
    groups: defaultdict[tuple[Severity, str], list[Job]] = defaultdict(list)
    for job in gone:
        if job.succeeded:
            groups["info", "after completing."].append(job)
        elif job.key not in awaited:
            groups["info", "and no unfinished job is waiting for that work."].append(job)
        elif (
            job.key in in_doubt
            or graph.chance_of_success(job, awaited[job.key]) is SuccessChance.LIKELY
        ):
            groups["warning", "and may or may not have succeeded."].append(job)
        else:
            groups["error", "but another job is still waiting for that work."].append(job)
    for (severity, message), jobs in groups.items():
        gone_words = f"{is_or_are(jobs)} gone from the broker, {message}"
        yield from _finding("missing", severity, jobs, gone_words)


def _links(graph: Graph) -> Iterator[Finding]:
    unsettled = set(graph.snapshot.unsettled)
    groups: defaultdict[tuple[Kind, str], list[OddLink]] = defaultdict(list)
    for link in odd_links_in(graph):
        if is_deleted_failure(link.child, graph):
            continue
        if link.kind not in BROKEN or unsettled.isdisjoint((link.parent.key, link.child.key)):
            policy = " and ".join(link.child.policies) if link.kind == "tolerated" else ""
            groups[link.kind, policy].append(link)
    for (kind, policy), links in groups.items():
        template = _LINK_MESSAGES[kind]
        if policy == "continueParentOnFailure":
            template = "{parent} was released early, because {child} failed with {policy} set"
        first = links[0]
        message = template.format(
            parent=named(first.parent), child=named(first.child), policy=policy or "a policy"
        )
        if len(links) > 1:
            message += f". The same goes for {count(len(links) - 1, 'other job')}"
        yield Finding(
            code="backlink" if kind in BROKEN else "released",
            severity="error" if kind in BROKEN else "info",
            message=message + ".",
            keys=tuple(dict.fromkeys(key for _, p, c in links for key in (c.key, p.key))),
        )


def _cycles(graph: Graph) -> Iterator[Finding]:
    for keys in graph.cycles:
        message = "waits for itself." if len(keys) == 1 else "wait for each other."
        yield from _finding("cycle", "error", [graph.jobs[key] for key in keys], message)


def _ahead_of_children(graph: Graph) -> Iterator[Finding]:
    if not graph.snapshot.source.rules.retry_needs_children:
        return
    early = [j for j in graph.jobs_to_check if j.depends_on and not j.pending_failure]
    early = [job for job in early if any(key in graph.jobs for key in graph.unmet(job))]
    yield from _finding(
        "pending-children",
        "warning",
        [job for job in early if job.state in PENDING and not is_step_job(job, graph)],
        "can run, but has unfinished children. The job fails if it returns before they finish.",
    )
    yield from _finding(
        "pending-children",
        "warning",
        [job for job in early if job.state == "completed"],
        "completed before a child was retried or added, so the result is out of date.",
    )


def _job_faults(graph: Graph) -> Iterator[Finding]:
    jobs = graph.jobs_to_check
    repeating = [
        job
        for job in jobs
        if (job.children or job.depends_on)
        and any(len(set(keys)) < len(keys) for keys in (job.children, job.depends_on))
    ]
    yield from _finding(
        "duplicate-link", "warning", repeating, "listed the same child or dependency twice."
    )
    yield from _finding(
        "policy-conflict",
        "error",
        [job for job in jobs if len(job.policies) > 1],
        "got more than one failure policy, so a failure has no defined effect on the parent.",
    )
