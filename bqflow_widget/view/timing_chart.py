"""A Gantt chart of a folded view, as values. The widget and the picture both draw it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import accumulate, groupby
from typing import NamedTuple

from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.timing.critical_path import find_critical_path, split, split_words
from bqflow_widget.flow.timing.phases import PHASE_WORDS, Segment, Timing
from bqflow_widget.flow.timing.usual import usual_times
from bqflow_widget.flow.verdict.error_groups import error_text
from bqflow_widget.flow.wording import count, one_line, span
from bqflow_widget.view.cards import aside_of, card_of, identity_of
from bqflow_widget.view.folding import Folded, Node
from bqflow_widget.view.styles import STATES, Tone, shown_state
from bqflow_widget.view.time_axis import Axis

_COLUMNS = 160
_WEIGHTS = 4
_DEEPEST = 4
NO_TIMES = "no times on record"
# Later ones are drawn over earlier ones.
_LAYERS = ("dependencies", "unknown", "worker", "delay", "failed", "running", "error")


class Style(NamedTuple):
    """Kinds differ in thickness or pattern too, so that colour is never the only sign."""

    words: str
    tone: Tone
    thickness: int
    broken: bool = False


STYLES: dict[str, Style] = {
    "running": Style(PHASE_WORDS["running"], "blue", 16),
    "error": Style("attempt that failed", "red", 16),
    "worker": Style(PHASE_WORDS["worker"], "grey", 6),
    "delay": Style(PHASE_WORDS["delay"], "violet", 6, broken=True),
    "dependencies": Style(PHASE_WORDS["dependencies"], "amber", 2),
    "failed": Style(PHASE_WORDS["failed"], "red", 2, broken=True),
    "unknown": Style(PHASE_WORDS["unknown"], "grey", 12, broken=True),
    "gap": Style("no job ran", "amber", 6, broken=True),
    "usual": Style("when it usually ends", "grey", 22),
}


class Bar(NamedTuple):
    kind: str
    """A key of `STYLES`."""
    left: float
    width: float
    thickness: int
    label: str
    tip: str


class Row(NamedTuple):
    id: str
    is_group: bool
    depth: int
    symbol: str
    tone: Tone
    title: str
    aside: str
    """What tells it from its namesakes: a job's id, or a group's size."""
    critical: bool
    ran: str
    """How long the job ran over all its attempts; for a group, the longest."""
    description: str
    bars: list[Bar]
    note: str
    """Stands in for the bars of a job that has no times."""


class TimingChart:
    """Works out every job's times once, for any folding and any stretch of time."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis
        self.path = find_critical_path(analysis)
        timing = Timing(analysis.graph)
        self._segments = {key: timing.segments(job) for key, job in analysis.graph.jobs.items()}
        self._usual = usual_times(analysis.snapshot)
        lives = [segments for segments in self._segments.values() if segments]
        self.origin = min((life[0].start for life in lives), default=timing.now)
        self.whole = whole_axis(lives, self.origin)

    def around(self, key: str) -> Axis:
        """The stretch in which a job ran, or else its whole life, with a margin."""
        life = self._segments[key]
        stretch = [segment for segment in life if segment.phase == "running"] or life
        if not stretch:
            return self.whole
        start, end = _seconds(stretch[0], self.origin)[0], _seconds(stretch[-1], self.origin)[1]
        margin = (end - start) * 0.1 + 0.002
        return Axis.between(max(start - margin, 0), end + margin)

    def rows(self, view: Folded, axis: Axis) -> list[Row]:
        on_path = {step.key for step in self.path.steps}
        critical = {node.id for node in view.nodes if not on_path.isdisjoint(node.members)}
        children = {link.target for link in view.links if link.kind == "child"}
        depths: dict[str | None, int] = {}
        for node in view.nodes:
            below = node.above in depths and node.id in children
            depths[node.id] = min(depths.get(node.above, 0) + below, _DEEPEST)
        return [self._row(node, axis, depths[node.id], node.id in critical) for node in view.nodes]

    def _row(self, node: Node, axis: Axis, depth: int, critical: bool) -> Row:
        jobs = self.analysis.graph.jobs
        card = card_of(node, jobs)
        lives = [self._segments[key] for key in node.members]
        runs = [length for length in map(running_time, lives) if length is not None]
        ran = span(max(runs)) if runs else ""
        if node.is_group:
            aside, bars = card.badge, self._group_bars(lives, axis)
            sentences = [card.description, ran and f"The slowest ran for {ran}"]
            ran = ran and f"≤ {ran}"
        else:
            aside, bars = aside_of(jobs[node.id]), job_bars(lives[0], self.origin, axis)
            sentences = job_sentences(jobs[node.id], lives[0])
        if usual := self._usual_times(node):
            start, length = usual
            sentences.append(f"Usually takes {span(length)}")
            if axis.start <= (end := start + length.total_seconds()) <= axis.end:
                bars.append(
                    bar_between("usual", axis.place(end), axis.place(end), tip=sentences[-1])
                )
        if critical:
            sentences.append("On the critical path")
        if not node.is_group and (error := error_text(jobs[node.id])):
            sentences.append(f"Error: {error}")
        return Row(
            id=node.id,
            is_group=node.is_group,
            depth=depth,
            symbol=STATES[next(iter(card.counts))].symbol,
            tone=card.tone,
            title=card.title,
            aside=aside,
            critical=critical,
            ran=ran,
            description=". ".join(filter(None, sentences)),
            bars=bars,
            note="" if any(lives) else NO_TIMES,
        )

    def _usual_times(self, node: Node) -> tuple[float, timedelta] | None:
        """When a job first started, or a group's first job was ready, and the usual duration."""
        if not self._usual:
            return None
        stages = {self._usual.get(key) for key in node.members}
        phases = ("worker", "running") if node.is_group else ("running",)
        parts = (part for key in node.members for part in self._segments[key])
        first = min(
            (_seconds(part, self.origin)[0] for part in parts if part.phase in phases), default=None
        )
        if first is None or len(stages) > 1 or not (usual := stages.pop()):
            return None
        return first, usual[node.is_group]

    def _group_bars(self, lives: Sequence[Sequence[Segment]], axis: Axis) -> list[Bar]:
        """Counts the members in each phase, column by column, so that size does not matter."""
        changes: defaultdict[str, list[int]] = defaultdict(lambda: [0] * (_COLUMNS + 1))
        for life in lives:
            for segment, left, right in _placed(life, self.origin, axis):
                counts = changes[_kind(segment)]
                counts[min(int(left * _COLUMNS), _COLUMNS - 1)] += 1
                counts[min(int(right * _COLUMNS) + 1, _COLUMNS)] -= 1
        return [
            bar
            for kind in _LAYERS
            if kind in changes
            for bar in _density_bars(kind, [*accumulate(changes[kind][:-1])])
        ]


def whole_axis(lives: Iterable[Sequence[Segment]], origin: datetime) -> Axis:
    lasts = [life[-1] for life in lives if life]
    end = max((last.end for last in lasts), default=origin)
    last_event = max(
        (last.end if last.phase == "running" else last.start for last in lasts), default=end
    )
    return Axis.whole(*[(at - origin).total_seconds() for at in (last_event, end)])


def job_bars(life: Sequence[Segment], origin: datetime, axis: Axis) -> list[Bar]:
    retried = any((segment.attempt or 0) > 1 for segment in life)
    bars = []
    for segment, left, right in _placed(life, origin, axis):
        number = str(segment.attempt) if retried and segment.attempt else ""
        tip = _tip(segment, number)
        bars.append(bar_between(_kind(segment), left, right, label=number, tip=tip))
    return sorted(bars, key=lambda bar: _LAYERS.index(bar.kind))


def _seconds(segment: Segment, origin: datetime) -> tuple[float, float]:
    return (segment.start - origin).total_seconds(), (segment.end - origin).total_seconds()


def _placed(
    life: Sequence[Segment], origin: datetime, axis: Axis
) -> Iterator[tuple[Segment, float, float]]:
    for segment in life:
        start, end = _seconds(segment, origin)
        if end >= axis.start and start <= axis.end:
            yield segment, axis.place(start), axis.place(end)


def job_sentences(job: Job, life: Sequence[Segment]) -> list[str]:
    """Without the card's duration, which is of the last attempt alone."""
    times = ", ".join(split_words(split(life)))
    return [
        f"{identity_of(job)}: {STATES[shown_state(job)].word}",
        f"Time spent: {times}" if times else NO_TIMES.capitalize(),
    ]


def _density_bars(kind: str, counts: list[int]) -> Iterator[Bar]:
    """One bar for each stretch; where jobs ran, the more of them, the thicker."""
    peak = max(counts) if kind == "running" else 0

    def weight(number: int) -> int:
        return -(-number * _WEIGHTS // peak) if peak else _WEIGHTS * bool(number)

    column = 0
    for level, stretch in groupby(counts, weight):
        numbers = list(stretch)
        left, column = column, column + len(numbers)
        if level:
            tip = f"{STYLES[kind].words}: up to {count(max(numbers), 'job')}"
            bar = bar_between(kind, left / _COLUMNS, column / _COLUMNS, tip=tip)
            yield bar._replace(thickness=bar.thickness - 3 * (_WEIGHTS - level))


def bar_between(kind: str, left: float, right: float, *, tip: str, label: str = "") -> Bar:
    return Bar(kind, round(left, 5), round(right - left, 5), STYLES[kind].thickness, label, tip)


def _kind(segment: Segment) -> str:
    return "error" if segment.failed else segment.phase


def _tip(segment: Segment, number: str) -> str:
    length = span(segment.end - segment.start)
    if segment.phase != "running":
        words = f"{PHASE_WORDS[segment.phase]}: {length}"
        return f"{words} ({segment.note})" if segment.note else words
    run = f"attempt {number} ran" if number else "ran"
    if not segment.failed:
        return f"{run} {length}"
    return f"{run} {length} and failed" + (f": {one_line(segment.note)}" if segment.note else "")


def running_time(life: Sequence[Segment]) -> timedelta | None:
    runs = [segment.end - segment.start for segment in life if segment.phase == "running"]
    return sum(runs, timedelta()) if runs else None
