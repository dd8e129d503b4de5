"""Runs the trials, and prints their tables as Markdown. Fails on any miss."""

import argparse
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor

from benchmarks.trials.results import Results, Story, main_table
from benchmarks.trials.rounds import Plan, run_round
from benchmarks.trials.setups import Setup


def _round_size(setup: Setup) -> int:
    """With more on PostgreSQL, sound workers lose their locks on two cores."""
    return 50 if not setup.is_main else 125 if setup.on_postgres else 250


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.trials", description=__doc__)
    add = parser.add_argument
    add("--broker", choices=list(map(str, Setup)), help="by default, each in turn")
    add("--flows", type=int, default=500, help="on each main setup; the others get a tenth")
    add("--first-seed", type=int, default=0)
    add("--round", type=int, help="flows that share a broker and its workers")
    add("--processes", type=int, default=3, help="rounds that run at once")
    add("--patience", type=float, default=1, help="in seconds; the trials' timers follow it")
    add("--repair-every", type=int, default=5, metavar="N", help="repair one stuck flow in N")
    add("--replay", type=int, metavar="SEED", help="run this flow's round, and tell its story")
    add("--details", action="store_true", help="tell the story of each miss and each unknown")
    options = parser.parse_args(arguments)
    for name in ("flows", "round", "processes", "patience", "repair_every"):
        if (value := getattr(options, name)) is not None and value <= 0:
            parser.error(f"--{name.replace('_', '-')} must be above 0")
    return options


def plans(setup: Setup, options: argparse.Namespace) -> list[Plan]:
    size = options.round or _round_size(setup)
    flows = options.flows if setup.is_main or options.broker else -(-options.flows // 10)
    first, end = options.first_seed, options.first_seed + flows
    if options.replay is not None:
        first = options.replay - options.replay % size
        end = first + size
    return [
        Plan(
            setup,
            range(max(first, number * size), min(end, (number + 1) * size)),
            options.patience,
            restarts=setup.is_main and number % 2 == 1,
            repair_every=options.repair_every,
            follow=options.replay,
        )
        for number in range(first // size, -(-end // size))
    ]


def main(arguments: list[str]) -> int:
    options, start = parse(arguments), time.monotonic()
    setups = [Setup(options.broker)] if options.broker else list(Setup)
    results = {setup: Results() for setup in setups}
    with ProcessPoolExecutor(options.processes) as pool:
        rounds = {
            setup: [(plan, pool.submit(run_round, plan)) for plan in plans(setup, options)]
            for setup in setups
        }
        for setup, own in results.items():
            for plan, outcome in rounds[setup]:
                if error := outcome.exception():
                    reason = f"its round broke off, and is not counted: {error!r}"
                    details = "".join(traceback.format_exception(error))
                    own.misses.append(Story(plan.seeds[0], reason, details))
                else:
                    own.merge(outcome.result())
            _report(setup, own, options)
    print(f"### All setups\n\n{main_table(results)}\nIt took {time.monotonic() - start:.0f} s.")
    return int(any(own.misses for own in results.values()))


def _report(setup: Setup, results: Results, options: argparse.Namespace) -> None:
    print(f"### {setup}\n\n{results.markdown()}\n")
    for story in [*results.misses, *results.others]:
        told = options.details or story.seed == options.replay
        if told or story in results.misses:
            print(f"- Seed {story.seed}: {story.reason}")
        if told:
            print(f"\n```\n{story.details}\n```\n")
    print(flush=True)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
