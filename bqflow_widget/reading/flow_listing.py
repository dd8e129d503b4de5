"""Finds the flows that a list asks for, by the cheapest way that misses none."""

from collections.abc import Collection, Sequence

from bqflow_widget.flow.advice import Message, Phrase
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.snapshot import Finding, Source
from bqflow_widget.flow.verdict.values import Status
from bqflow_widget.flow.wording import listed, queue_words
from bqflow_widget.protocols.reading import Backend, Reader, Search, UsualTimes
from bqflow_widget.protocols.task import Task
from bqflow_widget.reading.gc_tuning import gc_less_often
from bqflow_widget.reading.load import MAX_JOBS, add_later_steps
from bqflow_widget.reading.pages import collect
from bqflow_widget.reading.scan import JudgedFlows, judge_flows
from bqflow_widget.reading.schedulers import read_schedulers
from bqflow_widget.reading.suspects import Suspects
from bqflow_widget.reading.traversal import Traversal

# Plain jobs are read only to say that something is wrong with them.
_FAILURES_SAMPLED = 1000


@gc_less_often()
def list_flows(
    backend: Backend,
    task: Task,
    limit: int,
    *,
    statuses: Collection[Status] = (),
    queue: str | None = None,
    usual: UsualTimes | None,
) -> JudgedFlows:
    """At least the flows with one of these statuses and a job in that queue."""
    reader = backend.reader(task, payloads=False)
    listing = _Listing(reader, task, backend.source, limit, queue, usual)
    with reader.instant():
        if statuses and set(statuses) <= {"stuck", "failed"}:
            return listing.from_suspects()
        return listing.from_members()


class _Listing:
    def __init__(
        self,
        reader: Reader,
        task: Task,
        source: Source,
        limit: int,
        queue: str | None,
        usual: UsualTimes | None,
    ) -> None:
        self._reader, self._task, self._source = reader, task, source
        self._limit, self._queue, self._usual = limit, queue, usual

    def from_suspects(self) -> JudgedFlows:
        """Looks at every queue even if one is named, since another may hold up its flows."""
        names = self._reader.queue_names()
        queues, notes = list(names.queues), list(names.notes)
        if self._queue and self._queue not in queues and (queues or not names.exhaustive):
            named = self._reader.queue_names(self._queue)
            queues, notes = list(dict.fromkeys([*queues, *named.queues])), [*notes, *named.notes]
        suspects = self._suspects(queues)
        suspects.notes += notes
        if queues:
            _add_all(suspects)
        return self._with_outside_note(suspects.judge(), queues)

    def from_members(self) -> JudgedFlows:
        reader = self._reader
        named = reader.queue_names(self._queue) if self._queue else Search()
        if self._queue and not named.queues:
            return JudgedFlows([], [*named.notes, *reader.notes()], [], [])
        members = collect(reader.member_pages(self._limit, named.queues or None))
        queues = named.queues or members.queues
        if not queues and not (members.notes and not members.total):
            queues = reader.queue_names().queues
        suspects = self._suspects(queues)
        if members.total > self._limit:  # The list cannot be whole, but it can have the worst.
            _add_all(suspects)
        elif members.total > len(members.jobs):
            found = [suspects.read("failed", _FAILURES_SAMPLED), suspects.read("pending")]
            suspects.jobs = {
                key: job
                for each in found
                for key, job in each.jobs.items()
                if not reader.in_flow(job)
            }
        most = max(MAX_JOBS, 2 * self._limit) + len(suspects.jobs)
        traversal = Traversal(reader, self._task, self._source, most)
        traversal.expand((members.jobs | suspects.jobs).values())
        notes = [*named.notes, *members.notes]
        if self._queue:  # Jobs of other queues may follow these with no link from here.
            notes += add_later_steps(traversal).notes
        judged = judge_flows(
            traversal,
            Search(notes=list(dict.fromkeys(notes))),
            self._usual,
            lambda job: job.key in members.jobs or reader.in_flow(job),
        )
        return self._with_outside_note(judged, queues)

    def _suspects(self, queues: Sequence[str]) -> Suspects:
        return Suspects(self._reader, self._task, self._source, queues, self._limit, self._usual)

    def _with_outside_note(self, found: JudgedFlows, queues: Sequence[str]) -> JudgedFlows:
        asked = [queue for queue in queues if self._queue in (None, queue)]
        failed, stuck = (_queues_of(found.plain, asked, failed=each) for each in (True, False))
        problems = [
            f"{what} in {listed([queue_words(queue) for queue in where])}"
            for what, where in (("jobs have failed", failed), ("jobs are stuck", stuck))
            if where
        ]
        schedulers, _ = read_schedulers(self._reader, asked, (), self._source.patience)
        if late := sorted({each.queue for each in schedulers if each.problem}):
            problems.append(
                f"a scheduler needs attention in {listed(list(map(queue_words, late)))}"
            )
        if not problems:
            return found
        overview = Phrase("broker.overview()", "`bqflow overview`", "The overview")
        message = Message(
            f"There are problems outside flows: {'; '.join(problems)}. ", overview, " lists them."
        )
        note = Finding(code="outside-flows", severity="warning", message=message)
        return found._replace(notes=[*found.notes, note])


def _add_all(suspects: Suspects) -> None:
    suspects.add_failed_members(_FAILURES_SAMPLED)
    suspects.add_pending()
    suspects.add_broken()
    suspects.add_members_of_lines()
    suspects.note_cut(suspects.cut_lines)


def _queues_of(plain: Sequence[Analysis], asked: Collection[str], *, failed: bool) -> list[str]:
    queues = {
        each.snapshot.jobs[blocker.keys[0]].queue
        for each in plain
        for blocker in each.verdict.blockers
        if blocker.needs_person and (blocker.cause == "failed") == failed
    }
    return sorted(queues.intersection(asked))
