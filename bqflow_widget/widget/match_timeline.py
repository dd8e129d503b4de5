"""A search's matches on one timeline, in place of their list."""

import threading
from collections.abc import Callable
from functools import partial

from bqflow_widget.api.advice import for_the_widget
from bqflow_widget.api.explorer_recorder import Reading
from bqflow_widget.api.job_list import JobList
from bqflow_widget.api.job_timeline import (
    JobTimeline,
    chart_of,
    deciding_job,
    outcome_words,
    trace_words,
)
from bqflow_widget.flow.wording import clock, one_line
from bqflow_widget.protocols.task import OnProgress
from bqflow_widget.view.styles import STATUSES
from bqflow_widget.view.timing_chart import STYLES
from bqflow_widget.widget import messages
from bqflow_widget.widget.session import Session


class MatchTimeline:
    """It reads the matches' flows, so it does nothing until it is asked for."""

    def __init__(self, session: Session, draw: Callable[[], None]) -> None:
        self._session, self._draw = session, draw
        self.runner = session.resources.runner()
        self.is_wanted = False
        self.chart: messages.MatchChart | None = None
        self.runner.observe(lambda _: draw(), ["label", "progress", "error"])

    def read(self, found: JobList, *, fresh: bool) -> None:
        def work(progress: OnProgress, cancel: threading.Event) -> Reading[JobTimeline]:
            ask = partial(found.timeline, progress=progress, cancel=cancel)
            return self._session.read(ask, fresh=fresh)

        def done(reading: Reading[JobTimeline]) -> None:
            self.chart = _chart(reading.value, found, self._session.when(reading.entry))
            self._draw()

        self.runner.start("Reading the jobs' flows", work, done)

    def clear(self) -> None:
        self.chart = None
        self.runner.cancel()
        self.runner.error = None

    def close(self) -> None:
        self.is_wanted = False
        self.clear()


def _chart(timeline: JobTimeline, found: JobList, recorded: str) -> messages.MatchChart:
    chart, verdict, deciding = chart_of(timeline), timeline.verdict, deciding_job(timeline)
    rows = chart.rows()
    used = {bar.kind for row in rows for bar in row.bars}
    headline, detail = outcome_words(timeline)
    notes = [note.message for note in timeline.notes if note not in found.notes]
    return {
        "status": verdict.status if verdict else "",
        "tone": STATUSES[verdict.status] if verdict else "grey",
        "headline": headline,
        "detail": detail,
        "hint": for_the_widget(verdict.hint) if verdict else "",
        "key": deciding.key if deciding else None,
        "recorded": recorded,
        "summary": " ".join([timeline.summary, *trace_words(timeline)]),
        "notes": [one_line(for_the_widget(note), 700) for note in notes],
        "origin": clock(chart.origin) if used else "",
        "ticks": chart.axis.ticks(),
        "squeezed": chart.axis.squeezed,
        "rows": rows,
        "styles": {kind: style for kind, style in STYLES.items() if kind in used},
    }
