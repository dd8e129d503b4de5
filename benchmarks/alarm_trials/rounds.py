"""A round: scenarios that share a new broker, its application and its monitor."""

import math
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from benchmarks.alarm_trials.judge import Page, Trial
from benchmarks.alarm_trials.monitoring import monitoring
from benchmarks.alarm_trials.scenarios import WIDE_HARMLESS, WIDE_INCIDENTS, Scenario
from benchmarks.alarm_trials.scene import Scene
from benchmarks.trials.processes import Server, worker_process
from benchmarks.trials.setups import Setup

_APPLICATION = Path(__file__).with_name("application.mjs")


class Plan(NamedTuple):
    setup: Setup
    scenarios: Mapping[int, Scenario]
    """By seed."""
    patience: float
    unit: float
    """The seconds that the scenarios' timers follow: `patience`, in a published run."""
    every: float
    longest_wait: float


class Round(NamedTuple):
    trials: list[Trial]
    strays: list[Page]
    """Messages that belong to no scenario."""
    log: list[str]
    pass_intervals: list[float]
    """The seconds between passes, while the scenarios ran side by side."""


def run_round(plan: Plan) -> Round:
    wide = [s for s, own in plan.scenarios.items() if own in (*WIDE_INCIDENTS, *WIDE_HARMLESS)]
    with ExitStack() as stack:
        server = Server(plan.setup, None, bool(wide), stack)
        application = stack.enter_context(worker_process(server, plan.unit, _APPLICATION))
        application.ask("ping")  # On PostgreSQL, it makes the tables.
        monitor = stack.enter_context(monitoring(server, plan.patience, plan.every))
        scenes = {}
        for seed, scenario in plan.scenarios.items():
            trial = Trial(seed, name_of(scenario), plan.setup, plan.longest_wait)
            scenes[seed] = Scene(trial, server, application, monitor, plan.unit)
        for seed in wide:
            scene = scenes[seed]
            scene.alone = (time.time(), math.inf)
            _play(plan.scenarios[seed], scene)
            monitor.await_pass()
            scene.alone = (scene.alone[0], time.time())

        def play_among_others(seed: int) -> None:
            time.sleep(scenes[seed].random.uniform(0, 2 * plan.unit))
            _play(plan.scenarios[seed], scenes[seed])

        earlier_passes = len(monitor.passes) - 1
        with ThreadPoolExecutor(len(scenes)) as pool:
            list(pool.map(play_among_others, scenes.keys() - wide))
        time.sleep(plan.unit)
        monitor.await_pass()
        for scene in scenes.values():
            scene.note_successes()
    for scene in scenes.values():
        scene.trial.pages = scene.pages()
    trials = [scene.trial for scene in scenes.values()]
    owned = {page for trial in trials for page in trial.pages}
    strays = [page for page in monitor.pages if page not in owned]
    intervals = [end - start for start, end in pairwise(monitor.passes[earlier_passes:])]
    return Round(trials, strays, monitor.log, intervals)


def name_of(scenario: Scenario) -> str:
    return scenario.__name__.replace("_", " ").capitalize()


def _play(scenario: Scenario, scene: Scene) -> None:
    try:
        scene.start_workers()
        scenario(scene)
        scene.stop_workers()
    except (RuntimeError, TimeoutError) as error:
        scene.trial.error = repr(error)
