"""Gathers the jobs that may be wrong, without reading the healthy ones."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.gaps import ReadGap, gap_of
from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.job import BLOCKED, Job, State
from bqflow_widget.flow.query import JobQuery
from bqflow_widget.flow.snapshot import Finding, Source
from bqflow_widget.flow.wording import listed, queue_words
from bqflow_widget.protocols.reading import Reader, ScanPage, SuspectKind, UsualTimes
from bqflow_widget.protocols.task import Task
from bqflow_widget.reading.load import MAX_JOBS, add_later_steps
from bqflow_widget.reading.pages import Collected, collect
from bqflow_widget.reading.representatives import Hold, Line, UnlinkedTraversal, triage
from bqflow_widget.reading.scan import JudgedFlows, judge_flows
from bqflow_widget.reading.traversal import Traversal

# A plain job is only passed over, which costs far less than to read and judge a flow's.
_PASSED_FOR_EACH_READ = 20
# Flows that cannot be judged leave the answer open, however many of them are read.
_MOST_OF_UNKNOWN_LINES = 1000
_MOST_WHOLE_LINES_LISTED = 30
_STAGES: dict[SuspectKind, str] = {
    "failed": "Reading the failed jobs",
    "pending": "Checking the queues",
    "broken": "Checking the blocked jobs",
}

OnJobs = Callable[[ScanPage], object]
"""Called for each page that has jobs."""


class Suspects:
    """Each `add` method reads up to `limit` jobs."""

    def __init__(
        self,
        reader: Reader,
        task: Task,
        source: Source,
        queues: Sequence[str],
        limit: int,
        usual: UsualTimes | None,
    ) -> None:
        self._reader, self._task, self._source = reader, task, source
        self._queues, self._limit, self._usual = queues, limit, usual
        self.jobs: dict[str, Job] = {}
        self.notes: list[Finding] = []
        self.representatives: Collection[Job] = ()
        """With the active jobs, and healthy or not."""
        self.lines: dict[Line, Hold] = {}
        """Those that may be held up."""
        self.cut_lines: set[Line] = set()
        """Those that may hold jobs which were not read."""

    def add_failed(self, on_jobs: OnJobs = lambda _: None) -> None:
        if self._add(self.read("failed", self._limit, on_jobs)).is_cut:
            self._note_limit("Only the newest {limit} failed jobs were read.")
            # Old failures of plain jobs must not hide a flow's.
            self._add(self._members(self._queues, {"failed"}, self._limit), with_gaps=False)

    def add_failed_members(self, sample: int) -> None:
        """Those of flows, and of the others only a sample."""
        if self._add(self.read("failed", min(sample, self._limit))).is_cut:
            members = self._add(self._members(self._queues, {"failed"}, self._limit))
            if members.is_cut:
                self._note_limit("Only {limit} of the flows' failed jobs were read.")

    def add_pending(self) -> Sequence[Job]:
        """The active jobs and representatives that do not look healthy. It also gives them."""
        found = self.read("pending")
        self.notes += found.notes
        self.representatives = list(found.jobs.values())
        unlinked = UnlinkedTraversal(self._reader, self._task, self._source, len(found.jobs))
        suspects, self.lines = triage(list(found.jobs.values()), unlinked, self._usual)
        self.jobs |= {job.key: job for job in suspects}
        return suspects

    def add_broken(self, on_jobs: OnJobs = lambda _: None) -> None:
        if self._add(self.read("broken", self._limit, on_jobs)).is_cut:
            self._note_limit("More than {limit} jobs may never run, and only so many were read.")

    def add_members_of_lines(self) -> None:
        room = self._limit
        batches = grouped(self.lines, lambda line: (self.lines[line] is Hold.UNKNOWN, line.states))
        # Where a line of ready jobs is held up, the flows of its blocked jobs are mostly the same.
        for is_unknown, states in sorted(batches, key=lambda key: (key[0], BLOCKED in key[1])):
            lines = batches[is_unknown, states]
            most = min(room, _MOST_OF_UNKNOWN_LINES) if is_unknown else room
            found = self._members([line.queue for line in lines], states, most)
            room -= len(self._add(found, with_gaps=False).jobs)
            self.cut_lines.update(lines if found.is_capped else ())

    def add_plain_jobs_of_lines(self, sizes: Mapping[Line, int]) -> None:
        """A line that is held up as a whole is counted anyway, so only the longest are listed."""
        read = grouped(self.jobs.values(), Line.of)
        lines = [
            line
            for line, hold in self.lines.items()
            if hold is not Hold.UNKNOWN and BLOCKED not in line.states
            if line not in sizes or sizes[line] > len(read.get(line, ()))
        ]
        whole = [line for line in lines if self.lines[line] is Hold.WHOLE]
        whole.sort(key=lambda line: -sizes.get(line, 0))
        self.cut_lines.update(whole[_MOST_WHOLE_LINES_LISTED:])
        chosen = [line for line in lines if line not in whole[_MOST_WHOLE_LINES_LISTED:]]
        room = self._limit
        for done, line in enumerate(sorted(chosen, key=lambda line: sizes.get(line, 0))):
            self._task.report("Reading the jobs that are held up", done, len(chosen))
            most = max(1, room // (len(chosen) - done))
            pages = self._reader.scan(JobQuery(queue=line.queue, states=line.states), most)
            found = self._add(collect(pages), with_gaps=False)
            room -= len(found.jobs)
            if found.total > most or found.is_capped:
                self.cut_lines.add(line)

    def note_cut(self, lines: Collection[Line]) -> None:
        if lines:
            queues = listed([queue_words(name) for name in sorted({line.queue for line in lines})])
            message = f"More jobs may be held up in {queues} than were read. "
            self.notes.append(ReadGap.CAP.note(message + advise("Raise {limit} to read more.")))

    def judge(self) -> JudgedFlows:
        """Reads the suspects' flows. The notes include those of the search for suspects."""
        most = max(MAX_JOBS, 2 * self._limit) + len(self.jobs)
        traversal = Traversal(self._reader, self._task, self._source, most)
        traversal.expand(self.jobs.values())
        search = add_later_steps(traversal)
        about_flows = [note for note in self.notes if note.keys and note not in search.notes]
        search = search._replace(notes=[*search.notes, *about_flows])
        found = judge_flows(traversal, search, self._usual, self._reader.in_flow)
        notes = [*(note for note in self.notes if not note.keys), *found.notes]
        return found._replace(notes=list(dict.fromkeys(notes)))

    def read(
        self, kind: SuspectKind, most: int | None = None, on_jobs: OnJobs = lambda _: None
    ) -> Collected:
        def on_page(page: ScanPage) -> None:
            self._task.report(_STAGES[kind], page.scanned, page.total or None)
            if page.jobs:
                on_jobs(page)

        return collect(self._reader.suspect_pages(self._queues, kind), most, on_page)

    def _members(self, queues: Sequence[str], states: Collection[State], most: int) -> Collected:
        passed = _PASSED_FOR_EACH_READ * self._limit
        return collect(self._reader.member_pages(passed, queues, states), most)

    def _add(self, found: Collected, *, with_gaps: bool = True) -> Collected:
        """Without `with_gaps`, the caller decides whether a bound that was hit matters."""
        self.jobs |= found.jobs
        self.notes += found.notes if with_gaps else _without_caps(found.notes)
        return found

    def _note_limit(self, template: str) -> None:
        message = template.format(limit=f"{self._limit:,}")
        self.notes.append(ReadGap.CAP.note(f"{message} " + advise("Raise {limit} to read more.")))


def _without_caps(notes: Iterable[Finding]) -> list[Finding]:
    return [note for note in notes if gap_of(note) is not ReadGap.CAP]
