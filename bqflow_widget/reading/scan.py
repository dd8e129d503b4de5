"""Sorts many jobs into their flows, and reads what the verdicts on all of them need."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from bqflow_widget.flow.alike import sort_alike
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.gaps import ReadGap, gaps_in
from bqflow_widget.flow.job import QUEUED, Job
from bqflow_widget.flow.snapshot import Facts, Finding, Snapshot
from bqflow_widget.flow.wording import count, some_jobs
from bqflow_widget.protocols.reading import Backend, Reader, Search, UsualTimes
from bqflow_widget.protocols.task import Task
from bqflow_widget.reading.capture import bare_snapshot, pending, plain_snapshots
from bqflow_widget.reading.confirmation import TracedFlow, confirmed_flows
from bqflow_widget.reading.gc_tuning import gc_paused
from bqflow_widget.reading.load import MAX_JOBS, add_later_steps
from bqflow_widget.reading.queue_facts import QueueFactsReader
from bqflow_widget.reading.replays import replays_if_readable, replays_of
from bqflow_widget.reading.reused_ids import separate_flows
from bqflow_widget.reading.traversal import Traversal

_LINKS_NOT_FOLLOWED = ReadGap.CAP.note(
    "Some jobs of these flows were not read. Open a flow to see all of it."
)


class JudgedFlows(NamedTuple):
    flows: list[Snapshot]
    notes: list[Finding]
    """On what the search may have missed."""
    judged: list[Analysis]
    """Of some of the flows, with the verdicts that were needed on the way."""
    plain: list[Analysis]
    """For each queue, its jobs that are in no flow."""

    def analyses(self) -> list[Analysis]:
        known = {id(each.snapshot): each for each in self.judged}
        return [known.get(id(flow)) or Analysis(flow) for flow in self.flows]


def flows_of(
    jobs: Sequence[Job], backend: Backend, task: Task, *, usual: UsualTimes | None
) -> tuple[list[Snapshot], list[Finding]]:
    """The flows of jobs that were read earlier, and notes on what may have been missed."""
    if not jobs:
        return [], []
    reader = backend.reader(task, payloads=False)
    with reader.instant():
        starts = reader.read(dict.fromkeys(job.key for job in jobs))
        gone = [job for job in jobs if starts[job.key].state == "missing"]
        starts |= reader.read(dict.fromkeys(job.parent for job in gone if job.parent))
        present = {key: job for key, job in starts.items() if job.state != "missing"}
        traversal = Traversal(reader, task, backend.source, max(MAX_JOBS, 2 * len(jobs)))
        traversal.expand(present.values())
        search = add_later_steps(traversal)
        flows, notes = flows_in(traversal, search, usual)
    if lost := [job for job in gone if job.parent not in present]:
        message = (
            f"No flow is listed for {some_jobs(lost)}, which the broker has removed since the "
            "search."
        )
        notes.append(Finding(code="removed", severity="info", message=message))
    return flows, notes


def flows_in(
    traversal: Traversal, search: Search, usual: UsualTimes | None
) -> tuple[list[Snapshot], list[Finding]]:
    """The separate flows among the jobs that were read. A plain job is a flow of one."""
    return judge_flows(traversal, search, usual, lambda _: True)[:2]


def judge_flows(
    traversal: Traversal, search: Search, usual: UsualTimes | None, in_flow: Callable[[Job], bool]
) -> JudgedFlows:
    """Each flow has the facts of all. `in_flow` is asked about a job that stands alone."""
    reader = traversal.reader
    traversal.settle()
    capture = _Capture(traversal, search, in_flow)
    facts = QueueFactsReader(reader, traversal.task, usual)
    traced = confirmed_flows(traversal, capture, lambda own: facts.facts(own, capture.queued()))
    partial = traversal.capped or any(job.state == "unavailable" for job in traversal.jobs.values())
    notes = [note for note in search.notes if not note.keys]
    notes += [*([_LINKS_NOT_FOLLOWED] if partial else []), *reader.notes()]
    if capture.remnants:
        message = (
            f"Not listed: {count(capture.remnants, 'flow')} with a removed root and only completed "
            "jobs left."
        )
        notes.append(ReadGap.ROOT_GONE.note(message, severity="info"))
    plain = [each.analysis for each in traced[capture.flows_traced :]]
    traced, alike = _with_fitting_facts(traced[: capture.flows_traced], capture.alike)
    unfinished = [each.flow for each in traced if each.blocking]
    unfinished += [flow for flow in alike if not all(job.succeeded for job in flow.jobs.values())]
    replays = replays_of(unfinished, reader)

    def with_replays(flow: Snapshot) -> Snapshot:
        return (
            flow.model_copy(update={"replays": replays[flow.root]})
            if flow.root in replays
            else flow
        )

    flows = [with_replays(flow) for flow in (*(each.flow for each in traced), *alike)]
    return JudgedFlows(
        flows, notes, [each.analysis for each in traced], _not_replayed(plain, reader)
    )


def _with_fitting_facts(
    traced: list[TracedFlow], alike: list[Snapshot]
) -> tuple[list[TracedFlow], list[Snapshot]]:
    """A flow must get the same verdict in a list as alone.

    Alone, no pause is read for a flow with no pending job, so here it is told of none.
    """
    facts = traced[0].flow.facts if traced else Facts()
    unread = {n: q.model_copy(update={"paused": None}) for n, q in facts.queues.items() if q.paused}
    at_rest = facts.model_copy(update={"queues": facts.queues | unread}) if unread else facts
    return [
        TracedFlow(each.updated(facts=at_rest) if unread and not pending(jobs) else each, jobs)
        for each, jobs in traced
    ], [
        flow.model_copy(update={"facts": facts if pending(flow.jobs.values()) else at_rest})
        for flow in alike
    ]


class _Capture:
    """Makes the snapshots to trace: those of flows, and then those of plain jobs."""

    def __init__(
        self, traversal: Traversal, search: Search, in_flow: Callable[[Job], bool]
    ) -> None:
        self._traversal, self._search, self._in_flow = traversal, search, in_flow
        self._is_first = True
        self.remnants = self.flows_traced = 0
        self.alike: list[Snapshot] = []
        """Flows that are not traced, since those that are stand for them."""

    @gc_paused()
    def _sample(self, flows: list[Snapshot]) -> list[Snapshot]:
        groups, sample = sort_alike(flows)
        sample += [flow for group in groups for flow in group.extremes()]
        chosen = set(map(id, sample))
        self.alike = [flow for flow in flows if id(flow) not in chosen]
        return [flow for flow in flows if id(flow) in chosen]

    def __call__(self) -> list[Snapshot]:
        traversal, now = self._traversal, self._traversal.reader.now()
        linked: list[dict[str, Job]] = []
        plain: list[Job] = []
        for jobs in separate_flows(traversal.jobs, traversal.reader):
            if len(jobs) > 1 or self._in_flow(job := next(iter(jobs.values()))):
                linked.append(jobs)
            elif not job.succeeded:
                plain.append(job)
        found = list(_snapshots(linked, traversal, self._search, now))
        flows = [flow for flow in found if not (flow.notes and _is_remnant(flow))]
        self.remnants, self.alike = len(found) - len(flows), []
        traversal.task.report("Checking the queues", len(flows), len(flows))
        # A second capture means that a job has changed, and then no flow can stand for another.
        if self._is_first:
            flows, self._is_first = self._sample(flows), False
        self.flows_traced = len(flows)
        return [*flows, *plain_snapshots(plain, traversal.source, now)]

    def queued(self) -> list[Job]:
        return [job for flow in self.alike for job in flow.jobs.values() if job.state in QUEUED]


def _not_replayed(plain: Sequence[Analysis], reader: Reader) -> list[Analysis]:
    jobs = [job for each in plain for job in each.snapshot.jobs.values()]
    if not (replayed := replays_if_readable(jobs, reader)):
        return list(plain)
    first = plain[0].snapshot
    left = [job for job in jobs if job.key not in replayed]
    snapshots = plain_snapshots(left, first.source, first.captured_at)
    return [Analysis(each.model_copy(update={"facts": first.facts})) for each in snapshots]


def _snapshots(
    flows: Sequence[dict[str, Job]], traversal: Traversal, search: Search, now: datetime
) -> Iterator[Snapshot]:
    notes_by_key = {key: [note] for note in search.notes for key in note.keys}
    is_exhaustive = search.exhaustive
    for jobs in flows:
        cut = traversal.capped and any(
            key not in jobs for job in jobs.values() for key in (*job.children, *job.depends_on)
        )
        # Only a scan of everything shows that a chain has no further step.
        chain = not is_exhaustive and not any(job.children for job in jobs.values())
        caveats = [
            note.model_copy(update={"keys": ()})
            for key in jobs
            for note in notes_by_key.get(key, ())
        ]
        yield bare_snapshot(
            jobs,
            next(iter(jobs)),
            traversal.source,
            now,
            notes=[*caveats, *([_LINKS_NOT_FOLLOWED] if cut or chain else [])],
            open_ended=chain or bool(caveats),
            unsettled=traversal.unsettled.intersection(jobs),
        )


def _is_remnant(snapshot: Snapshot) -> bool:
    """What `removeOnComplete` on a root leaves behind."""
    root_gone = ReadGap.ROOT_GONE in gaps_in(snapshot.notes)
    return root_gone and all(job.succeeded for job in snapshot.jobs.values())
