"""The buttons under a verdict: each says what it does to this flow, and no two do the same."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from bqflow_widget.actions.catalog import ACTIONS
from bqflow_widget.actions.editing import ChangePriority, ResumeQueue
from bqflow_widget.actions.removal import Detach
from bqflow_widget.actions.repair.planning import REPAIRABLE
from bqflow_widget.actions.retrying import Promote, Retry
from bqflow_widget.api.advice import for_the_widget
from bqflow_widget.api.flow import Flow, analysis_of
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.verdict.values import Blocker, Remedy
from bqflow_widget.flow.wording import called, count, named, one_line, queue_words
from bqflow_widget.widget.methods import advice
from bqflow_widget.widget.methods.add_cures import add_cures

SAVE, ADD, OPEN, CORRECT = "save", "add", "open", "correct"
REPAIR, REPLAY, REMOVE_FLOW = "repair", "replay", "remove_flow"
_MOST_BLOCKERS = 3
_MOST_ADDITIONS = 2
_LONGEST_NAME = 48


class Offer(NamedTuple):
    key: str
    action: str
    """A Job method's name, or one of the kinds above."""
    label: str
    tooltip: str = ""
    primary: bool = False
    arguments: Mapping[str, int] = {}
    """For a Job method."""

    @property
    def writes(self) -> bool:
        return self.action not in (SAVE, OPEN)


_SAVE = Offer("", SAVE, "Save this flow", "Writes it to a new file beside this notebook")
_REMOVE = Offer("", REMOVE_FLOW, "Remove flow…", "Deletes the flow's jobs from the broker")


def offers(flow: Flow, *, is_gone: bool = False) -> list[Offer]:
    """The step that can work comes first. It is primary unless a fix must be made elsewhere."""
    if copy := flow.replaced_by:
        open_copy = Offer(copy, OPEN, "Open the new flow", primary=True)
        return [open_copy, _SAVE if is_gone else _REMOVE._replace(label="Remove the old flow…")]
    if is_gone:
        return [_SAVE]
    blockers = flow.why().blockers
    steps = [*_rerun(flow), *(each for one in blockers[:_MOST_BLOCKERS] for each in _of(flow, one))]
    if not blockers and (deleted := flow.why().deleted_failures):
        tooltip = "Adds a new flow that includes the deleted jobs"
        steps.append(Offer(deleted[0].keys[0], REPLAY, "Replay as a new flow…", tooltip))
    best = _best(flow, steps)
    by_label: dict[str, Offer] = {}
    for step in sorted(steps, key=lambda step: step is not best):
        by_label.setdefault(step.label, step._replace(primary=step is best))
    additions = islice(advice.additions(flow), _MOST_ADDITIONS)
    offered = [
        *by_label.values(),
        *[Offer("", ADD, each.label, "Opens Create, filled in") for each in additions],
        *[_SAVE] * advice.should_save(flow),
    ]
    # Alone, it would read as the advice for a flow that only lacks a worker.
    can_give_up = offered and any(blocker.needs_person for blocker in blockers)
    cures = [Offer(*cure) for cure in add_cures(analysis_of(flow))]
    return [*offered, *cures, _REMOVE] if can_give_up else [*offered, *cures]


def _best(flow: Flow, steps: list[Offer]) -> Offer | None:
    def first(action: str, key: str | None) -> Offer | None:
        return next((step for step in steps if (step.action, step.key) == (action, key)), None)

    remedies = [remedy for blocker in flow.why().blockers for remedy in blocker.remedies]
    for remedy in remedies:
        if remedy.replay and not (remedy.alternative or remedy.edit_data):
            return first(REPLAY, remedy.key or "")
    lead = next((one for one in remedies if one.action and not one.alternative), None)
    if lead is None:
        return None
    if lead.fix_first:
        return first(CORRECT, lead.key) or first(REPLAY, lead.key)
    if _is_repaired(lead) and (repair := first(REPAIR, "")):
        return repair
    return first(lead.action or "", lead.key) if lead.ready else None


def _is_repaired(remedy: Remedy) -> bool:
    return remedy.action in (Retry.name, Promote.name)


def _rerun(flow: Flow) -> Iterator[Offer]:
    """One button for all retries and promotions: the job's own method, or else a repair."""
    steps: list[Remedy] = []
    origins: dict[str, Job] = {}
    for blocker in flow.why().blockers:
        if blocker.needs_person and blocker.cause in REPAIRABLE:
            own = [one for one in blocker.remedies if _is_repaired(one) and one.key in flow.jobs]
            steps += own
            # A large group has remedies for only some of its jobs.
            if own and blocker.cause != "will-fail":
                origins |= {key: flow.jobs[key] for key in blocker.keys}
    if not steps:
        return
    first, jobs = steps[0], list(origins.values()) or [flow.jobs[steps[0].key or ""]]
    parents = {step.key for step in steps} - {job.key for job in jobs}
    unchanged = " unchanged" * bool(first.fix_first and first.edit_data)
    failed = sum(job.state != "delayed" for job in jobs)
    if len(jobs) == 1 and unchanged and not parents:
        what = "Retry unchanged"
    elif len(jobs) == 1:
        what = f"{'Retry' if failed else 'Promote'} {_short(jobs[0])}{unchanged}"
    elif failed == len(jobs):
        what = f"Retry {'both' if failed == 2 else f'all {failed:,}'} failed jobs{unchanged}"
    elif failed:
        what = f"Retry {count(failed, 'job')} and promote {len(jobs) - failed:,}"
    else:
        what = f"Promote {count(len(jobs), 'delayed job')}"
    if parents:
        what += f", then {'its' if len(jobs) == 1 else 'their'} parent{'s' * (len(parents) > 1)}"
    elif len(steps) == len(jobs) == 1 and (first.ready or first.fix_first or jobs[0].gave_up):
        yield Offer(jobs[0].key, first.action or "", f"{what}…", for_the_widget(first.text))
        return
    elif len(jobs) == 1:
        what += " when it can run"
    yield Offer("", REPAIR, f"{what}…", "A repair: it sends each job once its children are done")


def _of(flow: Flow, blocker: Blocker) -> Iterator[Offer]:
    """What `_rerun` leaves. Of a group's remedies, only the first of each kind."""
    is_rerun = blocker.needs_person and blocker.cause in REPAIRABLE
    found: dict[str, Offer] = {}
    for remedy in blocker.remedies:
        job, text = flow.jobs.get(remedy.key or ""), for_the_widget(remedy.text)
        if job and remedy.edit_data == "in-place":
            is_alone = len(blocker.keys) == len(flow.why().blockers) == 1
            whose = "data" if is_alone else f"the data of {one_line(named(job), _LONGEST_NAME)}"
            found.setdefault(CORRECT, Offer(job.key, CORRECT, f"Edit {whose} and retry…", text))
        elif remedy.edit_data or (remedy.replay and blocker.needs_person):
            how = "with corrected data" if remedy.edit_data else "as a new flow"
            found.setdefault(REPLAY, Offer(remedy.key or "", REPLAY, f"Replay {how}…", text))
        if job and remedy.action and remedy.ready and not (is_rerun and _is_repaired(remedy)):
            label = f"{_label(remedy.action, job, remedy.arguments)}…"
            offer = Offer(job.key, remedy.action, label, text, arguments=remedy.arguments)
            found.setdefault(remedy.action, offer)
    yield from found.values()


def _label(action: str, job: Job, arguments: Mapping[str, int]) -> str:
    if action == ChangePriority.name:
        return f"Give {_short(job)} priority {arguments['priority']:,}"
    if action == ResumeQueue.name:
        return f"Resume {one_line(queue_words(job.queue), _LONGEST_NAME)}"
    if action == Detach.name:
        return f"Continue without {_short(job)}"
    return f"{ACTIONS[action].label} {_short(job)}"


def _short(job: Job) -> str:
    return one_line(called(job), _LONGEST_NAME)
