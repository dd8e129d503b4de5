"""Runs the trials, and prints their tables as Markdown. Fails on any miss."""

import argparse
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

from benchmarks.trials.flows import Setup
from benchmarks.trials.results import Results, Story
from benchmarks.trials.rounds import Plan, run_round

_TITLES = {
    Setup.BUNQUEUE: "Bunqueue, with `tcp=`",
    Setup.BUNQUEUE_HTTP: "Bunqueue, over HTTP alone",
    Setup.BULLMQ: "BullMQ on Redis",
    Setup.BULLMQ_POSTGRES: "BullMQ on PostgreSQL",
}


class _Load(NamedTuple):
    flows: int
    rounds: int


def _load(setup: Setup) -> _Load:
    """What two cores carry. With more on PostgreSQL, sound workers lose their locks."""
    return _Load(125, 2) if setup is Setup.BULLMQ_POSTGRES else _Load(500, 3)


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.trials", description=__doc__)
    add = parser.add_argument
    add("--broker", choices=list(map(str, Setup)), help="by default, each in turn")
    add("--flows", type=int, default=10_000, help="on each broker")
    add("--first-seed", type=int, default=0)
    add("--round", type=int, help="flows that share a broker and its workers")
    add("--processes", type=int, help="rounds that run at once")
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
    size = options.round or _load(setup).flows
    first, end = options.first_seed, options.first_seed + options.flows
    if options.replay is not None:
        first = options.replay - options.replay % size
        end = first + size
    return [
        Plan(
            setup,
            range(max(first, number * size), min(end, (number + 1) * size)),
            options.patience,
            restarts=number % 2 == 1,
            repair_every=options.repair_every,
            follow=options.replay,
        )
        for number in range(first // size, -(-end // size))
    ]


def main(arguments: list[str]) -> int:
    options, passed = parse(arguments), True
    for setup in [Setup(options.broker)] if options.broker else Setup:
        start, results = time.monotonic(), Results()
        with ProcessPoolExecutor(options.processes or _load(setup).rounds) as pool:
            rounds = [(plan, pool.submit(run_round, plan)) for plan in plans(setup, options)]
            for plan, outcome in rounds:
                if error := outcome.exception():
                    reason = f"its round broke off, and is not counted: {error!r}"
                    details = "".join(traceback.format_exception(error))
                    results.misses.append(Story(plan.seeds[0], reason, details))
                else:
                    results.merge(outcome.result())
        print(f"### {_TITLES[setup]}\n\n{results.markdown()}")
        print(f"It took {time.monotonic() - start:.0f} s.\n", flush=True)
        for story in [*results.misses, *results.others]:
            told = options.details or story.seed == options.replay
            if told or story in results.misses:
                print(f"- Seed {story.seed}: {story.reason}")
            if told:
                print(f"\n```\n{story.details}\n```\n")
        passed &= not results.misses
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
