"""The few lines on top of an incident's timeline."""

from collections import Counter
from collections.abc import Iterable, Sequence

from bqflow_widget.api.flow_list import FlowList
from bqflow_widget.api.repair_outcome import RepairOutcome
from bqflow_widget.export.incident import Incident, Item
from bqflow_widget.flow.overview.problem import ProblemSummary
from bqflow_widget.flow.summary import FlowSummary, reworded, worst_first
from bqflow_widget.flow.wording import clock, count, span
from bqflow_widget.investigations.entries import Entry
from bqflow_widget.investigations.file import InvestigationFile
from bqflow_widget.view.styles import Tone

_MOST_LINES = 4
_FINISHED, _HELD_UP = "finished", "still stuck or failed"
_UNREAD = "not checked since the last change"
_STILL_THERE, _GONE = "still there", "gone from the last overview"
_FATES = {"done": _FINISHED, "running": "running", "unknown": "of unknown status"}
_CONTENTS = (
    "This report leaves out job data, results and logs. It includes job ids, names and queues, "
    "and the broker's address. Error texts, search terms, what failed jobs have in common and the "
    "action record have credentials masked, but may quote job data."
)


class FlowFates:
    """What is last known of each flow that was stuck or failed. Only a reading says `finished`."""

    def __init__(self) -> None:
        self.first_seen: dict[str, FlowSummary] = {}
        self.last: dict[str, str] = {}
        self.problems: dict[str, ProblemSummary] = {}
        """Those outside flows, by id, as they were first seen."""
        self.last_of_problems: dict[str, str] = {}

    def read(self, flows: Iterable[FlowSummary], *, are_all: bool = False) -> None:
        if are_all:
            unfinished = [root for root, fate in self.last.items() if fate != _FINISHED]
            self.last |= dict.fromkeys(unfinished, "no longer listed")
        for flow in flows:
            is_replaced = flow.cause == "replaced"
            fate = "replayed" if is_replaced else _FATES.get(flow.status, _HELD_UP)
            if fate == _HELD_UP:
                self.first_seen.setdefault(flow.root, flow)
            if fate == _HELD_UP or flow.root in self.last:
                self.last[flow.root] = fate

    def surveyed(self, problems: Iterable[ProblemSummary], *, are_all: bool) -> None:
        if are_all:
            self.last_of_problems = dict.fromkeys(self.last_of_problems, _GONE)
        for problem in problems:
            is_news = not problem.roots and problem.status != "unknown"
            if is_news or problem.id in self.problems:
                self.problems.setdefault(problem.id, problem)
                self.last_of_problems[problem.id] = _STILL_THERE

    def written(self) -> None:
        there = [key for key, fate in self.last_of_problems.items() if fate == _STILL_THERE]
        self.last_of_problems |= dict.fromkeys(there, _UNREAD)
        self.last = {root: _UNREAD if f == _HELD_UP else f for root, f in self.last.items()}

    def repaired(self, roots: Iterable[str]) -> None:
        self.last |= dict.fromkeys(roots, _UNREAD)

    def followed(self, outcome: RepairOutcome) -> None:
        for roots, fate in (
            (outcome.flows, _HELD_UP),
            (outcome.flows_pending, "not finished yet"),
            (outcome.flows_unknown, "gone for an unknown reason"),
            (outcome.flows_finished, _FINISHED),
        ):
            self.last |= dict.fromkeys(roots, fate)


def summarised(
    file: InvestigationFile, entries: Sequence[Entry], items: Sequence[Item], fates: FlowFates
) -> Incident:
    subtitle = "Nothing has been recorded yet."
    if entries and file.source:
        first, last = entries[0].at, max(entry.at for entry in entries)
        where = f"{file.source.kind} at {file.source.address}"
        subtitle = f"{where}, for {span(last - first)} from {clock(first)}."
    groups = FlowList(worst_first(reworded(list(fates.first_seen.values()))), ()).groups
    seen = [
        f"{count(len(group.flows), 'flow')} {group.status}. "
        + ("For example: " if group.flows[1:] else "")
        + group.flows[0].headline
        for group in groups
    ]
    seen += [problem.headline for problem in fates.problems.values()]
    # With no overview, an incident of plain jobs shows only in its searches.
    seen = seen or [line for item in items if item.tag == "search" for line in item.lines]
    done = [f"{item.time} {item.title}" for item in items if item.kind == "write"]
    return Incident(
        file.path.stem,
        subtitle,
        *_ending(Counter(fates.last.values()), Counter(fates.last_of_problems.values())),
        _first(list(dict.fromkeys(seen))) or ["No stuck or failed flow was seen."],
        _first(done) or ["Nothing was written to the broker."],
        items,
        _CONTENTS,
    )


def _ending(flows: Counter[str], problems: Counter[str]) -> tuple[str, Tone, str]:
    status, tone, words = _ending_of_flows(flows)
    if not problems:
        return status, tone, words
    each = ", ".join(f"{number:,} {fate}" for fate, number in problems.most_common())
    others = f"Of {count(problems.total(), 'problem')} outside flows: {each}."
    words = f"{words} {others}" if flows else others
    if problems[_STILL_THERE] or status == "unresolved":
        return "unresolved", "red", words
    if problems[_UNREAD] or status == "not confirmed":
        return "not confirmed", "amber", words
    return "resolved", "green", words


def _ending_of_flows(fates: Counter[str]) -> tuple[str, Tone, str]:
    if not fates:
        return "no verdict", "grey", "No flow was seen to be stuck or failed."
    each = ", ".join(f"{number:,} {fate}" for fate, number in fates.most_common())
    words = f"Of {count(fates.total(), 'flow')} that needed help: {each}."
    if fates[_HELD_UP]:
        return "unresolved", "red", words
    if fates[_FINISHED] == fates.total():
        which = f"All {fates.total():,} flows" if fates.total() > 1 else "The flow"
        return "resolved", "green", f"{which} that needed help finished."
    return "not confirmed", "amber", words


def _first(lines: Sequence[str]) -> list[str]:
    rest = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], *[f"And {rest:,} more in the timeline."] * (rest > 0)]
