"""What a history adds to the explorer: a flow's versions, and its other runs."""

from collections.abc import Sequence
from datetime import timedelta

from bqflow_widget.api.comparison import Comparison
from bqflow_widget.api.flow import Flow, analysis_of
from bqflow_widget.api.history import History, queries_of
from bqflow_widget.flow.timing.usual import duration_of
from bqflow_widget.flow.wording import clock, one_line, span
from bqflow_widget.histories.entries import KeptFlow
from bqflow_widget.view.styles import STATUSES
from bqflow_widget.widget import messages
from bqflow_widget.widget.history_flow import HistoryFlow, read_from_history
from bqflow_widget.widget.screen import Screen
from bqflow_widget.widget.session import Session

_RUNS_SHOWN = 24


class HistoryPanel:
    def __init__(self, session: Session, screen: Screen, history: History) -> None:
        self._session, self._screen, self._history = session, screen, history
        self.reader = session.resources.runner()
        self._runs: Sequence[KeptFlow] = ()
        self._found_for: tuple[object, ...] = ()
        screen.on(version=self._show_version, open_run=self._open_run)
        session.observe(self._follow, ["flow", "tool"])

    def _show_version(self, index: int) -> None:
        session, flow = self._session, self._session.history_flow
        if flow and 0 <= index < len(flow.versions):
            at = flow.versions[index].at
            session.loader.replace(lambda *_: read_from_history(self._history, flow.run.run, at=at))

    def _open_run(self, run: str) -> None:
        session = self._session
        for each in self._runs:
            if each.run == run:
                is_there = session.broker and each.on_broker
                session.loader.open(each.root if is_there else each.run, tool="timeline")

    def _follow(self, _: object) -> None:
        session, flow = self._session, self._session.flow
        self._screen.show(versions=_versions(flow) if isinstance(flow, HistoryFlow) else None)
        if flow is None or session.tool != "timeline":
            return
        if (asked := (session.opened, session.loads, flow.why().status)) != self._found_for:
            if asked[:1] != self._found_for[:1]:
                self._runs = ()
            self._found_for, snapshot = asked, analysis_of(flow).snapshot
            self.reader.start(
                "Reading the history",
                lambda *_: queries_of(self._history).runs_around(snapshot, _RUNS_SHOWN),
                self._found,
                session.report,
            )
        self._found(self._runs)

    def _found(self, runs: Sequence[KeptFlow]) -> None:
        self._runs, flow = runs, self._session.flow
        self._screen.show(runs=_chart(runs, flow) if flow and runs else None)


def _versions(flow: HistoryFlow) -> messages.Versions:
    markers: list[messages.VersionMarker] = [
        {
            "time": clock(each.at),
            "status": "deleted" if each.vanished else each.status,
            "tone": "grey" if each.vanished else STATUSES[each.status],
        }
        for each in flow.versions
    ]
    return {"markers": markers, "index": flow.index}


def _chart(runs: Sequence[KeptFlow], flow: Flow) -> messages.Runs:
    """The flow on screen is drawn as it is there, which may be newer than the history has it."""
    this = flow.root.key, flow.root.created_at
    own = duration_of(analysis_of(flow).snapshot), flow.why().status
    others = [run for run in runs if (run.root, run.created_at) != this]
    done = [run.duration for run in others if run.status == "done" and run.duration]
    # A run that was stuck for an hour must not flatten the others.
    tallest = max([*done, *([own[0]] if own[0] and own[1] != "stuck" else [])], default=None)
    tallest = tallest or max(run.duration or timedelta() for run in runs) or timedelta(1)

    def bar(run: KeptFlow) -> messages.RunBar:
        is_open = (run.root, run.created_at) == this
        duration, status = own if is_open else (run.duration, run.status)
        words = [
            one_line(run.root, 60),
            clock(run.created_at) if run.created_at else "",
            status + (", then deleted" if run.vanished else ""),
            span(duration) if duration else "",
        ]
        return {
            "run": run.run,
            "height": round(min((duration or timedelta()) / tallest, 1), 3),
            "tone": STATUSES[status],
            "words": " · ".join(filter(None, words)),
            "is_open": is_open,
        }

    comparison = Comparison(analysis_of(flow))
    return {
        "bars": [bar(run) for run in runs],
        "tallest": span(tallest),
        "summary": comparison.summary,
        "is_slower": comparison.is_slower,
    }
