"""A repair and its result, summed up for people."""

from collections import Counter
from collections.abc import Iterable, Sequence

from bqflow_widget.actions.preview import Preview
from bqflow_widget.actions.repair.planning import PlannedStep, RepairPlan
from bqflow_widget.actions.repair.tracking import TrackedJob
from bqflow_widget.actions.repair.values import OUTCOME_WORDS, Skipped, StepResult, Stop
from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.job import READY, Job
from bqflow_widget.flow.verdict.error_groups import error_text
from bqflow_widget.flow.wording import (
    count,
    listed,
    named,
    one_line,
    some_jobs,
    state_word,
    subject,
)

NOT_SENT = "It was not sent."

STOP_WORDS: dict[Stop, str] = {
    "canary": "A trial job did not succeed.",
    "timeout": "Children were still unfinished when the time ran out.",
    "failed-again": "A child did not succeed.",
    "cancelled": "The repair was cancelled.",
    "broker": "The broker gave an error or did not answer.",
}
"""For the record, which quotes no job's error."""

_MOST_LINES = 8
_NOUNS = {"retry": ("retry", "retries"), "promote": ("promotion", "promotions")}


def repair_preview(plan: RepairPlan, notes: Iterable[str], refusal: str | None) -> Preview:
    steps = [each.step for each in plan.steps]
    flows = len({step.flow for step in steps})
    first = _by_kind(each for each in plan.steps if not each.step.waits)
    effects = _few([_doing(alike) for alike in first], "kind")
    if later := [each.job for each in plan.steps if each.step.waits]:
        whose = "each after its" if later[1:] else "after its"
        effects.append(f"Then retries {which_jobs(later)}, {whose} children are done.")
    if plan.retry_erases and any(step.action == "retry" for step in steps):
        effects.append(plan.retry_erases)
    if steps:
        effects.append(_outlook(plan, flows))
    title = f"Repair {count(len(steps), 'job')} in {count(flows, 'flow')}"
    return Preview(
        action="repair",
        key=steps[0].flow if flows == 1 else "",
        title=title if steps else "Nothing to repair",
        effects=tuple(effects),
        warnings=(
            *_few([_skipping(alike) for alike in _by_reason(plan.skipped)], "reason"),
            *_few(list(dict.fromkeys(plan.warnings)), "warning", 3),
            *notes,
        ),
        releases=tuple(plan.releases),
        refusal=refusal,
    )


def result_headline(results: Sequence[StepResult]) -> str:
    """A step that was sent is never called done: its job may fail again."""
    if not results:
        return "There was nothing to send."
    outcomes = Counter[str](result.outcome for result in results)
    actions = {result.action for result in results}
    one, many = _NOUNS[actions.pop()] if len(actions) == 1 else ("step", "steps")
    total = f"{len(results):,} {one if len(results) == 1 else many}"
    if outcomes["done"] == len(results):
        return f"Sent {total}."
    verb = "Stopped after" if outcomes["pending"] else "Sent"
    others = [
        f"{outcomes[each]:,} {words}"
        for each, words in (("refused", "refused"), ("unknown", "with no reply"))
        if outcomes[each]
    ]
    return f"{verb} {outcomes['done']:,} of {total}{f' ({listed(others)})' if others else ''}."


def result_lines(results: Sequence[StepResult]) -> list[str]:
    """A few examples of the steps that did not go through, where there is more to say."""
    lines = []
    for outcome in ("unknown", "refused", "pending"):
        alike = [r for r in results if r.outcome == outcome and r.message != NOT_SENT]
        label = OUTCOME_WORDS[outcome].capitalize()
        lines += [f"{label}: {one_line(r.key, 80)}: {one_line(r.message, 400)}" for r in alike[:3]]
        lines += [f"{label}: {len(alike) - 3:,} more."] * (len(alike) > 3)
    return lines


def canary_failure(tracked: Sequence[TrackedJob], unsent: int, timeout: float) -> str | None:
    """Why the rest must not follow these canaries, if it must not."""
    rest = "the other job was" if unsent == 1 else f"the other {unsent:,} were"
    for kind, what in (
        ("failed", "failed again"),
        ("unknown", "disappeared from the broker"),
        ("pending", f"had not finished after {timeout:g} s"),
    ):
        if jobs := [each.job for each in tracked if each.kind == kind]:
            which = (
                "The trial job"
                if len(tracked) == 1
                else f"{len(jobs):,} of {len(tracked):,} trial jobs"
            )
            follows = f", so {rest} not sent" if unsent else ""
            return f"{which} {what}{follows}. {_canary_detail(kind, jobs)}"
    return None


def _canary_detail(kind: str, jobs: Sequence[Job]) -> str:
    if kind == "failed":
        return f"{named(jobs[0])} failed with: {error_text(jobs[0]) or 'no error message'}"
    if kind == "unknown":
        return f"The broker does not record what happened to {some_jobs(jobs)}."
    if failing := [job for job in jobs if job.state == "delayed" and job.error]:
        return (
            f"{named(failing[0])} is waiting for its next attempt. It failed with: "
            f"{error_text(failing[0])}"
        )
    hint = " Is a worker running?" if jobs[0].state in READY else ""
    return f"{named(jobs[0])} is {state_word(jobs[0])}.{hint}"


def which_jobs(jobs: Sequence[Job]) -> str:
    return subject(jobs) if jobs[1:] else named(jobs[0])


def _by_kind(steps: Iterable[PlannedStep]) -> list[list[PlannedStep]]:
    kinds = grouped(steps, lambda each: (each.step.action, each.step.error))
    return sorted(kinds.values(), key=len, reverse=True)


def _by_reason(skipped: Iterable[Skipped]) -> list[list[Skipped]]:
    kinds = grouped(skipped, lambda each: (each.kind, each.detail))
    return sorted(kinds.values(), key=len, reverse=True)


def _doing(alike: Sequence[PlannedStep]) -> str:
    step, jobs = alike[0].step, which_jobs([each.job for each in alike])
    if step.action == "promote":
        return f"Promotes {jobs} to run now, because the delay ends too late."
    error = one_line(step.error)
    return f"Retries {jobs}, which failed with: {error}" if error else f"Retries {jobs}."


def _skipping(alike: Sequence[Skipped]) -> str:
    first = one_line(alike[0].key, 80)
    which = first if len(alike) == 1 else f"{count(len(alike), 'job')}, such as {first}"
    return f"Skips {which}: {alike[0].reason}"


def _outlook(plan: RepairPlan, flows: int) -> str:
    held = flows - len(plan.frees)
    follows = [f"{count(len(plan.releases), 'blocked job')} can run"] * bool(plan.releases)
    follows += [f"{count(len(plan.frees), 'flow')} can finish"] * bool(plan.frees)
    they = "these jobs succeed" if plan.steps[1:] else "the job succeeds"
    good = f"If {they}, {listed(follows)}." if follows else ""
    bad = f"{count(held, 'flow')} still cannot finish, because of the skipped jobs." if held else ""
    return f"{good} {bad}".strip()


def _few(lines: list[str], noun: str, most: int = _MOST_LINES) -> list[str]:
    rest = len(lines) - most
    return [*lines[:most], f"And {count(rest, f'more {noun}')}."] if rest > 0 else lines
