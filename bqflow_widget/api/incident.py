"""Turns an investigation's entries into a timeline: what was seen, done, and came of it."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from bqflow_widget.actions.repair.values import FinishedRun
from bqflow_widget.actions.repair.wording import result_headline, result_lines, which_jobs
from bqflow_widget.api.flow import Flow, analysis_of
from bqflow_widget.api.flow_list import FlowList
from bqflow_widget.api.in_common import factors_of
from bqflow_widget.api.incident_summary import FlowFates, summarised
from bqflow_widget.api.recorder import Recording
from bqflow_widget.api.repair_outcome import RepairOutcome
from bqflow_widget.api.watch import Update
from bqflow_widget.errors import BqflowError, ConfirmationRequired
from bqflow_widget.export.incident import Incident, Item
from bqflow_widget.flow.coverage import Coverage
from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.like_jobs import ComparedJobs
from bqflow_widget.flow.overview.facts import Survey
from bqflow_widget.flow.overview.problem_wording import totals
from bqflow_widget.flow.overview.problems import find_problems, worst_status
from bqflow_widget.flow.snapshot import Finding, Snapshot
from bqflow_widget.flow.summary import summarise, summary_of
from bqflow_widget.flow.verdict.error_groups import error_groups, error_text
from bqflow_widget.flow.wording import clock, count, count_states, named, tally
from bqflow_widget.investigations.entries import Entry
from bqflow_widget.protocols.checks import Check
from bqflow_widget.reading.job_search import Found
from bqflow_widget.view.styles import STATUSES, Tone

_MOST_LINES = 5
_MOST_PICTURES = 12
_WRITE_TAGS: dict[str, tuple[str, Tone]] = {
    "done": ("write", "violet"),
    "partial": ("partly written", "amber"),
    "unknown": ("outcome unknown", "amber"),
}


def incident_of(recording: Recording, entries: Sequence[Entry]) -> Incident:
    timeline = _Timeline()
    for entry in entries:
        timeline.add(entry, recording.answer(entry))
    return summarised(recording.file, entries, timeline.items, timeline.fates)


class _Timeline:
    def __init__(self) -> None:
        self.items: list[Item] = []
        self.fates = FlowFates()
        self._last: dict[Hashable, tuple[Hashable, Item]] = {}
        """For each thing that was read since the last write: what it showed, and its item."""
        self._flows: dict[Hashable, Flow] = {}
        self._failed: dict[str, Job] = {}
        self._repairs: dict[frozenset[str], Item] = {}
        self._pictures = 0

    def add(self, entry: Entry, answer: Any) -> None:
        if entry.is_write:
            self._write(entry, answer)
            return
        match answer:
            case (Flow() as flow) | Update(flow=flow):
                self._flow(entry, flow)
            case BqflowError() if isinstance(last := getattr(answer, "flow", None), Flow):
                self._flow(entry, last)
            case BqflowError():
                self._read(entry, "error", "grey", str(answer))
            case Found():
                self._search(entry, answer)
            case (snapshots, notes) if entry.name in ("flows", "jobs.flows"):
                self._list(entry, snapshots, notes)
            case Survey():
                self._overview(entry, answer)
            case ComparedJobs():
                factors = factors_of(answer)
                lines = [factor.sentence for factor in factors]
                self._read(entry, "in common", "blue", factors.headline, lines)
            case RepairOutcome():
                self._outcome(entry, answer)
            case [Check(), *_]:
                faults = [c.message for c in answer if c.status in ("error", "warning")]
                title = f"Checked the broker: {count(len(faults), 'problem')}."
                self._read(entry, "doctor", "amber" if faults else "grey", title, faults)
            case _ if entry.name != "job":  # That only gives a handle.
                self._minor(entry)

    def _minor(self, entry: Entry) -> None:
        if not self.items or self.items[-1].kind != "minor":
            self.items.append(Item(entry.at, "minor", "Also looked at"))
        self.items[-1].calls.append(entry.call)

    def _read(
        self, entry: Entry, tag: str, tone: Tone, title: str, lines: Sequence[str] = ()
    ) -> None:
        shown = title, tuple(lines)
        if not self._is_repeat(entry, entry.key, shown):
            item = Item(entry.at, "read", title, tag, tone, _few(lines), [entry.call])
            self.items.append(item)
            self._last[entry.key] = shown, item

    def _is_repeat(self, entry: Entry, subject: Hashable, shown: Hashable) -> bool:
        """If so, it is counted on the earlier item."""
        before, item = self._last.get(subject, (None, None))
        if item is None or before != shown:
            return False
        item.repeats, item.repeated_until = item.repeats + 1, entry.at
        return True

    def _flow(self, entry: Entry, flow: Flow) -> None:
        analysis, verdict = analysis_of(flow), flow.why()
        self.fates.read([summary_of(analysis)])
        self._note_failures(list(flow.jobs.values()))
        subject = flow.root.key, flow.root.created_at
        # Mere progress is no news, and `why` reads only part of a flow.
        holding = [(b.cause, b.detail, len(b.keys)) for b in verdict.blockers if b.needs_person]
        shown, is_whole = (verdict.status, *holding), entry.name != "why"
        earlier = self._flows.get(subject)
        if not self._is_repeat(entry, subject, shown):
            lines = [verdict.detail] * bool(verdict.detail) + [
                b.message for b in verdict.blockers[1:]
            ]
            lines = _few(lines) + [f"Tolerated: {group.words}" for group in verdict.tolerated[:1]]
            lines += [earlier.diff(flow).summary] if earlier and is_whole else []
            lines += [] if flow.complete or not is_whole else ["Part of the flow was not read."]
            title = f"Flow {named(flow.root)}: {verdict.headline}"
            tone = STATUSES[verdict.status]
            self.items.append(Item(entry.at, "read", title, verdict.status, tone, lines))
            self.items[-1].calls.append(entry.call)
            self._last[subject] = shown, self.items[-1]
        elif earlier:
            return
        if is_whole:
            self._flows[subject] = flow
            if self._pictures < _MOST_PICTURES and (holding or not earlier):
                self._last[subject][1].flow, self._pictures = analysis, self._pictures + 1

    def _list(self, entry: Entry, snapshots: Sequence[Snapshot], notes: Sequence[Finding]) -> None:
        flows = FlowList(summarise(snapshots), notes)
        # A filter by status still reads every flow that needs a person, and one by queue does not.
        by_status, by_queue = (f"{name}=" in entry.arguments for name in ("status", "queue"))
        self.fates.read(flows, are_all=entry.name == "flows" and flows.complete and not by_queue)
        for snapshot in snapshots:
            self._note_failures(list(snapshot.jobs.values()))
        statuses = Counter(flow.status for flow in flows)
        where = "on the broker" if entry.name == "flows" else "of the jobs that were found"
        where = "that the filter led to" if by_status or by_queue else where
        title = f"{count(len(flows), 'flow')} {where}"
        title += ": " * bool(flows) + ", ".join(f"{n:,} {s}" for s, n in statuses.items())
        lines = [group.title for group in flows.groups if group.status != "done"]
        tone = STATUSES[flows[0].status] if flows else "grey"
        self._read(entry, "list", tone, title + _ending(flows.coverage), lines)

    def _overview(self, entry: Entry, survey: Survey) -> None:
        problems, coverage = find_problems(survey), Coverage(survey.notes)
        are_all = coverage.complete and survey.queue is None
        self.fates.read(map(summary_of, survey.flows), are_all=are_all)
        self.fates.surveyed(problems, are_all=are_all)
        self._note_failures([job for problem in problems for job in problem.members])
        status = worst_status(problems, is_complete=coverage.complete)
        lines = [problem.headline for problem in problems]
        self._read(entry, "overview", STATUSES[status], f"{totals(problems, survey)}.", lines)

    def _search(self, entry: Entry, found: Found) -> None:
        jobs = [job for job, _ in found.matches]
        self._note_failures(jobs)
        title = f"Found {count(len(jobs), 'job')} among {found.scanned:,}"
        title += ": " * bool(jobs) + tally(count_states(jobs))
        lines = [group.words for group in error_groups(job for job in jobs if job.has_failed)]
        self._read(entry, "search", "blue", title + _ending(Coverage(tuple(found.notes))), lines)

    def _note_failures(self, jobs: Sequence[Job]) -> None:
        self._failed |= {job.key: job for job in jobs if job.has_failed}

    def _write(self, entry: Entry, answer: Any) -> None:
        result = answer[0] if type(answer) is tuple else answer
        if isinstance(result, ConfirmationRequired):
            self._minor(entry)
            return
        tag, tone = _WRITE_TAGS.get(entry.outcome, ("refused", "grey"))
        item = Item(entry.at, "write", "", tag, tone, calls=[entry.call])
        if isinstance(result, FinishedRun):
            self._drop_plans()
            self._repair(item, result)
        elif entry.actions:
            action = entry.actions[-1]
            item.title, item.calls = action.message, [f"{action.call} on {action.target}"]
            if action.state_before == "failed" and (job := self._failed.get(action.target)):
                item.lines.append(
                    f"The job had failed with: {error_text(job) or 'no error message'}"
                )
        else:
            item.title = str(result) if isinstance(result, BqflowError) else entry.call
        if entry.outcome in _WRITE_TAGS:
            self._last.clear()
            self.fates.written()
        else:
            item.kind = "read"
        self.items.append(item)

    def _drop_plans(self) -> None:
        """The plan that a repair has just run is told by the repair's own item."""
        if self.items and (last := self.items[-1]).kind == "minor":
            last.calls = [call for call in last.calls if not call.startswith("repair")]
            if not last.calls:
                self.items.pop()

    def _repair(self, item: Item, run: FinishedRun) -> None:
        sent = [step for step in run.steps if step.was_sent]
        flows = count(len({step.flow for step in run.steps}), "flow")
        item.title = f"Repair of {flows}. {result_headline(run.steps)}"
        item.title += f" Reason: {run.settings.reason}" if run.settings.reason else ""
        lines = [
            f"{'Promoted' if action == 'promote' else 'Retried'} "
            + which_jobs([run.jobs[step.key] for step in steps])
            + (f", which had failed with: {error}" if error else ".")
            for (action, error), steps in grouped(sent, lambda s: (s.action, s.error)).items()
        ]
        item.lines = [*_few(lines), *filter(None, [run.stopped]), *result_lines(run.steps)]
        self._repairs[frozenset(step.key for step in sent)] = item
        self.fates.repaired({step.flow for step in sent})

    def _outcome(self, entry: Entry, outcome: RepairOutcome) -> None:
        self.fates.followed(outcome)
        keys = (*outcome.succeeded, *outcome.failed_again, *outcome.pending, *outcome.unknown)
        if repair := self._repairs.get(frozenset(keys)):
            repair.outcome = " ".join([f"By {clock(outcome.at)}:", outcome.summary, *outcome.lines])
        else:
            self._read(entry, "outcome", "blue", outcome.summary, outcome.lines)


def _ending(coverage: Coverage) -> str:
    return "." if coverage.complete else " (incomplete)."


def _few(lines: Sequence[str]) -> list[str]:
    rest = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], *[f"And {rest:,} more."] * (rest > 0)]
