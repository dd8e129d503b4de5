"""Runs the trials of the alarms, and prints their tables as Markdown. Fails if an aim is missed."""

import argparse
import itertools
import math
import statistics
import sys
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from benchmarks.alarm_trials import scenarios
from benchmarks.alarm_trials.judge import Trial
from benchmarks.alarm_trials.rounds import Plan, name_of, run_round
from benchmarks.trials.setups import Setup

SETUPS = (Setup.BUNQUEUE, Setup.BULLMQ, Setup.BULLMQ_POSTGRES)
INCIDENTS = (*scenarios.INCIDENTS, *scenarios.WIDE_INCIDENTS)
HARMLESS = (*scenarios.HARMLESS, *scenarios.WIDE_HARMLESS)
_ROUND, _LONGEST_WAIT, _MOST_FALSE_ALARMS = 34, 10, 0.01


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.alarm_trials", description=__doc__)
    add = parser.add_argument
    add("--trials", type=int, default=400, help="half are incidents, and half harmless")
    add("--replay", type=int, metavar="SEED", help="run only this seed's round")
    add("--at-once", type=int, default=4, help="rounds that run side by side")
    add("--patience", type=float, default=5, help="in seconds; the scenarios' timers follow it")
    add("--details", action="store_true", help="print every message, and the monitors' logs")
    options = parser.parse_args(arguments)
    for name in ("trials", "at_once", "patience"):
        if getattr(options, name) <= 0:
            parser.error(f"--{name.replace('_', '-')} must be above 0")
    if options.replay is not None and options.replay not in range(options.trials):
        parser.error("--replay must be a seed below --trials")
    return options


def plans(trials: int, patience: float) -> list[Plan]:
    """Even seeds are incidents. The first two of a round touch the whole broker."""
    kinds = (
        scenarios.WIDE_INCIDENTS,
        scenarios.WIDE_HARMLESS,
        scenarios.INCIDENTS,
        scenarios.HARMLESS,
    )
    turns = {
        setup: [itertools.cycle([s for s in own if scenarios.can_run(s, setup)]) for own in kinds]
        for setup in SETUPS
    }
    made = []
    for first, setup in zip(range(0, trials, _ROUND), itertools.cycle(SETUPS)):
        chosen = {
            seed: next(turns[setup][seed % 2 + (0 if seed < first + 2 else 2)])
            for seed in range(first, min(trials, first + _ROUND))
        }
        made.append(Plan(setup, chosen, patience, patience, patience / 5, _LONGEST_WAIT * patience))
    return made


def incident_row(label: str, trials: Sequence[Trial], patience: float) -> list[object]:
    delays = [d / patience for trial in trials for d in trial.delays if d < math.inf] or [math.nan]
    return [
        label,
        len(trials),
        sum(trial.is_missed for trial in trials),
        sum(trial.has_false_all_clear for trial in trials),
        sum(trial.is_never_cleared for trial in trials),
        f"{statistics.median(delays):.1f}, {max(delays):.1f}",
        max(len(trial.pages) for trial in trials),
    ]


def harmless_row(label: str, trials: Sequence[Trial]) -> list[object]:
    return [label, len(trials), sum(trial.is_false_alarm for trial in trials)]


def groups(
    trials: Sequence[Trial], kinds: Iterable[scenarios.Scenario]
) -> list[tuple[str, list[Trial]]]:
    found = [(name, [t for t in trials if t.kind == name]) for name in map(name_of, kinds)]
    found += [(f"All on `{own}`", [t for t in trials if t.setup == own]) for own in SETUPS]
    return [(label, own) for label, own in [*found, ("**All**", list(trials))] if own]


def table(heading: str, rows: Iterable[Sequence[object]]) -> str:
    lines = [heading, *(" | ".join(map(str, row)) for row in rows)]
    first, *rest = (f"| {line} |" for line in lines)
    return "\n".join([first, "|---" * (heading.count("|") + 1) + "|", *rest, ""])


def main(arguments: list[str]) -> int:
    options, start = parse(arguments), time.monotonic()
    chosen = plans(options.trials, options.patience)
    chosen = [plan for plan in chosen if options.replay in (None, *plan.scenarios)]
    trials: list[Trial] = []
    intervals: list[float] = []
    is_sound = True
    with ThreadPoolExecutor(options.at_once) as pool:
        for plan, outcome in [(plan, pool.submit(run_round, plan)) for plan in chosen]:
            if error := outcome.exception():
                print(f"The round of seed {min(plan.scenarios)} broke off: {error!r}")
                is_sound = False
                continue
            played = outcome.result()
            for trial in played.trials:
                if trial.misses or options.details or trial.seed == options.replay:
                    print(trial.story(), flush=True)
            for page in played.strays:
                print(f"A message on {plan.setup} belongs to no scenario: {page}")
            if options.details:
                print("".join(played.log))
            trials += [trial for trial in played.trials if not trial.error]
            intervals += played.pass_intervals
            is_sound &= not (played.strays or any(trial.error for trial in played.trials))
    incidents = [trial for trial in trials if trial.faults]
    harmless = [trial for trial in trials if not trial.faults]
    heading = "Incident | Trials | Missed | False all-clear | Never cleared"
    heading += " | Delay in `patience`: median, longest | Most messages"
    print(
        table(heading, (incident_row(*g, options.patience) for g in groups(incidents, INCIDENTS)))
    )
    heading = "Harmless event | Trials | Raised an alarm"
    print(table(heading, (harmless_row(*group) for group in groups(harmless, HARMLESS))))
    if intervals:
        usual, longest = statistics.median(intervals), max(intervals)
        print(f"Passes came {usual:.1f} s apart at the median, and {longest:.1f} s at most.")
    print(f"It took {time.monotonic() - start:.0f} s.")
    false_alarms = sum(trial.is_false_alarm for trial in harmless)
    is_noisy = false_alarms >= _MOST_FALSE_ALARMS * max(len(harmless), 1)
    return int(not is_sound or is_noisy or any(trial.misses for trial in incidents))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
