"""A repair, a replay and the removal of a flow, each as a `Write`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from threading import Event
from typing import Any, Literal

from markupsafe import Markup

from bqflow_widget.actions.flow_removal import RemovedFlow
from bqflow_widget.actions.job_changes import is_another
from bqflow_widget.actions.retrying import Retry
from bqflow_widget.api.broker import Broker, flow_remover, replayer
from bqflow_widget.api.flow import Flow
from bqflow_widget.api.repair import RepairResult, RepairTarget
from bqflow_widget.api.repair_outcome import RepairOutcome
from bqflow_widget.api.replaying import checked_replay_options
from bqflow_widget.creation.created import Created
from bqflow_widget.flow.wording import count
from bqflow_widget.protocols.task import OnProgress, Task
from bqflow_widget.widget import markup
from bqflow_widget.widget.runner import Work
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.writes.write import PreviewedWrite, Write

_TYPING_PAUSE = 0.25
_LONGEST_WAIT = timedelta(days=1)
_MOST_REASONS = 5

Outcomes = Sequence[RepairOutcome]
"""Of each run that a repair continues, and lastly of its own."""


class FlowWrite(Write):
    outlasts_cell = True
    target: RepairTarget

    def after_sending(self, session: Session, outcome: object) -> None:
        session.flow_writes += 1


@dataclass(eq=False)
class RepairWrite(FlowWrite):
    target: RepairTarget
    earlier: tuple[RepairResult, ...] = ()
    """The stopped runs that it continues."""

    nothing_to_do = "There is nothing to retry or promote."

    def preview(self, broker: Broker, progress: OnProgress, cancel: Event) -> PreviewedWrite:
        plan = self.earlier[-1].remaining if self.earlier else partial(broker.repair, self.target)
        repair = plan(progress=progress, cancel=cancel)
        verb = "retry" if all(step.action == Retry.name for step in repair.steps) else "repair"
        label = f"Yes, {verb} {count(len(repair.steps), 'job')}" if repair.steps else None
        send = partial(repair.run, confirm=True)
        return PreviewedWrite(repair.preview, send, label, repair=repair)

    def poll(
        self, result: RepairResult, followed: Outcomes | None, report: Callable[[Outcomes], None]
    ) -> Work[None] | None:
        results = (*self.earlier, result)

        def wait(_: OnProgress, cancel: Event) -> None:
            def seen(number: int, outcome: RepairOutcome) -> None:
                outcomes[number] = outcome
                if not cancel.is_set():
                    report(tuple(outcomes))

            outcomes = [each.wait(timeout=0, cancel=cancel) for each in results]
            seen(0, outcomes[0])
            for number in reversed(range(len(results))):
                if not outcomes[number].settled:
                    so_far = partial(seen, number)
                    results[number].wait(timeout=_LONGEST_WAIT, so_far=so_far, cancel=cancel)

        return None if followed and all(each.settled for each in followed) else wait

    def outcome(self, result: RepairResult, followed: Outcomes | None, when: Markup) -> Markup:
        outcomes = followed or ()
        said: list[object] = [result.summary]
        if outcomes and any(step.was_sent for step in result.steps):
            now = outcomes[-1]
            said += ["\n", markup.tag("b", now.summary), markup.time_of(now.at)]
        else:
            said.append(when)
        said += [f"\nBefore you continued: {earlier.summary}" for earlier in outcomes[:-1]]
        errors = dict.fromkeys(line for each in outcomes for line in each.lines)
        note = markup.note(*said, kind=_note_kind(result, outcomes))
        return note + markup.bullets([*errors, *result.lines])


def _note_kind(
    result: RepairResult, outcomes: Outcomes
) -> Literal["info", "ok", "warning", "error"]:
    """Green only once the flows were seen to finish."""
    if any(each.failed_again for each in outcomes):
        return "error"
    if result.stopped or result.lines or any(each.unknown for each in outcomes):
        return "warning"
    if not outcomes or not outcomes[-1].settled or any(each.pending for each in outcomes):
        return "info"
    return "ok" if len(outcomes[-1].flows_finished) == len(outcomes[-1].flows) else "warning"


@dataclass(eq=False)
class ReplayWrite(FlowWrite):
    target: Flow
    key: str | None
    """The job that its form corrects."""
    corrections: Callable[[], dict[str, Any]] = dict
    """Parses what was typed, in the background, to give the `jobs` of `broker.replay`."""
    unfinished_only: bool = False
    again: bool = False

    can_stop = False

    @property
    def subject(self) -> object:
        return self.target.root.key, self.target.root.created_at, self.key

    def preview(self, broker: Broker, progress: OnProgress, cancel: Event) -> PreviewedWrite:
        task = Task(progress, cancel)
        task.sleep(_TYPING_PAUSE)
        options = checked_replay_options(
            self.target, None, self.corrections(), self.unfinished_only, None, self.again
        )
        replay = replayer(broker, self.target, options)
        preview, was_replayed = replay.preview(task), bool(replay.replaced_by)
        label = "Yes, replay again" if was_replayed else "Yes, replay"
        return PreviewedWrite(
            preview, lambda **_: replay.send(True), label, was_replayed=was_replayed
        )

    def outcome(self, result: Created, followed: None, when: Markup) -> Markup:
        new = markup.tag("b", "The new flow is ", markup.tag("code", result.root), ".")
        return markup.note(new, " ", result.summary, when)


@dataclass(eq=False)
class RemovalWrite(FlowWrite):
    target: Flow

    def preview(self, broker: Broker, progress: OnProgress, cancel: Event) -> PreviewedWrite:
        """Of the flow as it is now, with any jobs that it has gained. A reused id is refused."""
        flow = self.target
        now = broker.refresh(flow, progress=progress, cancel=cancel)
        is_same = now.root.key == flow.root.key and not is_another(flow.root, now.root)
        removal = flow_remover(broker, now if is_same else flow)
        preview = removal.preview(Task(progress, cancel))
        label = f"Yes, remove {count(len(preview.removes), 'job')}" if preview.removes else None
        return PreviewedWrite(
            preview, lambda **hooks: removal.send(True, Task(**hooks)), label, is_dangerous=True
        )

    def outcome(self, result: RemovedFlow, followed: None, when: Markup) -> Markup:
        reasons = list(dict.fromkeys(result.kept.values()))[:_MOST_REASONS]
        note = markup.note(result.summary, when, kind="warning" if reasons else "ok")
        return note + markup.bullets(reasons)
