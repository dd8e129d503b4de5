"""Reads what is wrong on a whole broker, starting from the jobs that can be."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.job import BLOCKED, READY, Job, State
from bqflow_widget.flow.overview.facts import Survey, UnreadJobs
from bqflow_widget.flow.verdict.values import NOT_HEALTHY
from bqflow_widget.protocols.reading import Backend, Reader, ScanPage, Search, UsualTimes
from bqflow_widget.protocols.task import Task
from bqflow_widget.reading.gc_tuning import gc_less_often
from bqflow_widget.reading.load import MAX_JOBS
from bqflow_widget.reading.queues import read_queues
from bqflow_widget.reading.representatives import Hold, Line, held_lines
from bqflow_widget.reading.scan import JudgedFlows, judge_flows
from bqflow_widget.reading.schedulers import read_schedulers
from bqflow_widget.reading.suspects import Suspects
from bqflow_widget.reading.traversal import Traversal

SURVEY_LIMIT = 20_000

_LINES: tuple[frozenset[State], ...] = (READY, frozenset({"delayed"}), frozenset({BLOCKED}))
_JOBS_IN_A_PREVIEW = 200

SoFar = Callable[[Survey], object]


@gc_less_often()
def survey(
    backend: Backend,
    task: Task,
    *,
    queue: str | None = None,
    limit: int = SURVEY_LIMIT,
    usual: UsualTimes | None = None,
    so_far: SoFar | None = None,
) -> Survey:
    """`limit` applies to each of: failed jobs, broken jobs, and jobs that a queue holds up."""
    reader = backend.reader(task, payloads=False)
    with reader.instant():
        if so_far and queue is None:
            _show_early_failures(backend, reader, task, usual, so_far)
        names = reader.queue_names(queue)
        known = Survey(reader.source(backend.source), reader.now(), queue, notes=tuple(names.notes))
        if not names.queues:
            return replace(known, notes=(*names.notes, *reader.notes()))
        suspects = Suspects(reader, task, backend.source, names.queues, limit, usual)
        preview = _Preview(backend, task, usual, known, so_far)
        suspects.add_failed(preview.show_first("failed"))
        pending = suspects.add_pending()
        queues = read_queues(reader, names.queues, suspects.representatives)
        schedulers, notes = read_schedulers(reader, names.queues, queues, backend.source.patience)
        known = replace(known, queues=queues, schedulers=schedulers, notes=(*known.notes, *notes))
        preview.show(pending, known)
        suspects.add_broken(preview.show_first("broken"))
        known = replace(known, queues=tuple(reader.with_counted_rates(queues)))
        suspects.add_members_of_lines()
        suspects.add_plain_jobs_of_lines(_line_sizes(known))
        # The rest of a line that is held up as a whole is known from the queue's counts.
        counted = {line for line in _line_sizes(known) if suspects.lines.get(line) is Hold.WHOLE}
        suspects.note_cut(suspects.cut_lines - counted)
        found = suspects.judge()
        return _with_jobs(replace(known, captured_at=reader.now()), found, suspects.cut_lines)


def _show_early_failures(
    backend: Backend, reader: Reader, task: Task, usual: UsualTimes | None, so_far: SoFar
) -> None:
    """So that the first problem need not wait for a long search for queues."""
    queues = reader.likely_queues()
    if queues and (jobs := next(reader.suspect_pages(queues, "failed"), ScanPage()).jobs):
        known = Survey(reader.source(backend.source), reader.now())
        _Preview(backend, task, usual, known, so_far).show(jobs, known)


class _Preview:
    """Judges the first suspects of each kind as they arrive, on a reader of its own."""

    def __init__(
        self,
        backend: Backend,
        task: Task,
        usual: UsualTimes | None,
        known: Survey,
        so_far: SoFar | None,
    ) -> None:
        reader = backend.reader(task, payloads=False)
        self._traversal = Traversal(reader, task, backend.source, MAX_JOBS)
        self._usual, self._known, self._so_far = usual, known, so_far
        self._found = JudgedFlows([], [], [], [])
        self._pages: Counter[str] = Counter()

    def show_first(self, kind: str) -> Callable[[ScanPage], None]:
        def on_jobs(page: ScanPage) -> None:
            self._pages[kind] += 1
            # A preview of the last few suspects would take as long as the answer itself.
            is_last = kind == "broken" and page.scanned >= page.total
            if self._pages[kind] == 1 and not (is_last and len(page.jobs) <= _JOBS_IN_A_PREVIEW):
                self.show(page.jobs, self._known)

        return on_jobs

    def show(self, jobs: Sequence[Job], known: Survey) -> None:
        self._known, traversal = known, self._traversal
        if self._so_far is None:
            return
        if jobs:
            traversal.expand(job for job in jobs[:_JOBS_IN_A_PREVIEW] if job.state != "missing")
            self._found = judge_flows(traversal, Search(), self._usual, traversal.reader.in_flow)
        shown = _with_jobs(known, self._found._replace(notes=[]), _line_sizes(known))
        self._so_far(replace(shown, partial=True))


def _with_jobs(known: Survey, found: JudgedFlows, cut_lines: Iterable[Line]) -> Survey:
    flows = [each for each in found.analyses() if _needs_attention(each)]
    plain = [each for each in found.plain if _has_alarm(each)]
    snapshots = [*found.flows, *(each.snapshot for each in found.plain)]
    read = Counter(Line.of(job) for each in snapshots for job in each.jobs.values())
    sizes, held = _line_sizes(known), held_lines([*plain, *flows])
    unread = [
        UnreadJobs(queue=line.queue, like=held[line], count=sizes[line] - read[line])
        for line in cut_lines
        if line in held and sizes.get(line, 0) > read[line]
    ]
    return replace(
        known,
        flows=tuple(flows),
        plain=tuple(plain),
        unread=tuple(sorted(unread, key=lambda each: each.like)),
        notes=tuple(dict.fromkeys([*known.notes, *found.notes])),
    )


def _needs_attention(flow: Analysis) -> bool:
    return flow.verdict.status in NOT_HEALTHY and not flow.snapshot.replays


def _has_alarm(plain: Analysis) -> bool:
    return any(each.needs_person or each.cause == "unknown" for each in plain.verdict.blockers)


def _line_sizes(known: Survey) -> Mapping[Line, int]:
    return {
        Line(queue.name, states): sum(queue.counts.get(state, 0) for state in states)
        for queue in known.queues
        if queue.counts
        for states in _LINES
    }
