"""A repair and its result, summed up for people."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from bqflow_widget.actions.preview import Preview
from bqflow_widget.actions.repair.planning import RepairPlan
from bqflow_widget.actions.repair.values import RepairStep, Skipped, StepResult
from bqflow_widget.flow.wording import count, listed, one_line

_MOST_LINES = 8


def repair_preview(plan: RepairPlan, notes: Iterable[str], refusal: str | None) -> Preview:
    steps = [each.step for each in plan.steps]
    flows = len({step.flow for step in steps})
    effects = _few([_doing(alike) for alike in _by_kind([s for s in steps if not s.waits])], "kind")
    if later := [step for step in steps if step.waits]:
        effects.append(
            f"Then retries {count(len(later), 'parent')} ({_names(later)}), each once its "
            "children are done."
        )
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


def result_summary(results: Sequence[StepResult]) -> str:
    outcomes = Counter(result.outcome for result in results)
    kinds = [
        f"{outcomes[o]:,} {o}" for o in ("done", "refused", "unknown", "pending") if o in outcomes
    ]
    return f"{count(len(results), 'step')}: {', '.join(kinds)}." if results else "No steps."


def result_lines(results: Sequence[StepResult]) -> list[str]:
    """A few examples of each outcome but `done`."""
    lines = []
    for outcome in ("unknown", "refused", "pending"):
        alike = [result for result in results if result.outcome == outcome]
        said = [f"{outcome}: {one_line(r.key, 80)}: {one_line(r.message, 400)}" for r in alike[:3]]
        lines += said + [f"and {len(alike) - 3:,} more {outcome}"] * (len(alike) > 3)
    return lines


def _by_kind(steps: Iterable[RepairStep]) -> list[list[RepairStep]]:
    kinds: defaultdict[object, list[RepairStep]] = defaultdict(list)
    for step in steps:
        kinds[step.action, step.error].append(step)
    return sorted(kinds.values(), key=len, reverse=True)


def _by_reason(skipped: Iterable[Skipped]) -> list[list[Skipped]]:
    kinds: defaultdict[object, list[Skipped]] = defaultdict(list)
    for each in skipped:
        kinds[each.kind, each.detail].append(each)
    return sorted(kinds.values(), key=len, reverse=True)


def _names(steps: Iterable[RepairStep]) -> str:
    return listed([one_line(name, 40) for name in dict.fromkeys(s.name or s.key for s in steps)])


def _doing(alike: Sequence[RepairStep]) -> str:
    jobs = f"{count(len(alike), 'job')} ({_names(alike)})"
    if alike[0].action == "promote":
        return f"Promotes {jobs}, which would be due too late."
    error = one_line(alike[0].error)
    return f"Retries {jobs} that failed with: {error}" if error else f"Retries {jobs}."


def _skipping(alike: Sequence[Skipped]) -> str:
    first = one_line(alike[0].key, 80)
    which = first if len(alike) == 1 else f"{count(len(alike), 'job')}, such as {first}"
    return f"Skips {which}: {alike[0].reason}"


def _outlook(plan: RepairPlan, flows: int) -> str:
    held = flows - len(plan.frees)
    follows = [f"{count(len(plan.releases), 'blocked job')} can run"] * bool(plan.releases)
    follows += [f"{count(len(plan.frees), 'flow')} can finish"] * bool(plan.frees)
    good = f"If they succeed, {listed(follows)}." if follows else ""
    bad = f"{count(held, 'flow')} will still be held up by what is skipped." if held else ""
    return f"{good} {bad}".strip()


def _few(lines: list[str], noun: str, most: int = _MOST_LINES) -> list[str]:
    rest = len(lines) - most
    return [*lines[:most], f"And {count(rest, f'more {noun}')}."] if rest > 0 else lines
