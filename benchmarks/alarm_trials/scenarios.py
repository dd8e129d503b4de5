"""The incidents and the harmless events. Each starts with its workers running."""

import time
from collections.abc import Callable
from contextlib import suppress

from benchmarks.alarm_trials.monitoring import until
from benchmarks.alarm_trials.scene import Flows, Scene
from benchmarks.trials.setups import Setup

Scenario = Callable[[Scene], None]


def children_fail(scene: Scene, children: int | None = None) -> None:
    fault, flows = scene.fail(children=children)
    scene.await_alarm(fault)
    scene.retry(flows.leaves)
    scene.finish(flows)
    scene.await_all_clear(fault)


def plain_jobs_fail(scene: Scene) -> None:
    children_fail(scene, children=0)


def failures_are_removed(scene: Scene) -> None:
    fault, _ = scene.fail(children=scene.random.randint(0, 2), removeOnFail=True)
    scene.await_alarm(fault)
    scene.linger()


def one_failure_then_many(scene: Scene) -> None:
    scene.await_alarm(scene.fail(1, children=1)[0])
    scene.await_alarm(scene.fail(scene.random.randint(10, 20), children=1)[0])


def two_errors_and_a_partial_retry(scene: Scene) -> None:
    larger, many = scene.fail(1, children=5)
    smaller, few = scene.fail(1, which=1)
    scene.await_alarm(larger, smaller)
    scene.retry(many.leaves[1:])
    scene.linger()
    scene.retry([many.leaves[0], *few.leaves])
    scene.finish(many, few)
    scene.await_all_clear(larger, smaller)


def a_retry_fails_again(scene: Scene) -> None:
    fault, flows = scene.fail(1, data={"ms": 500 * scene.unit})
    scene.await_alarm(fault)
    scene.retry(flows.leaves, fixed=False)
    until(
        "a second failure", lambda: all(f["times"] > 1 for f in scene.ask("failures", fault.jobs))
    )
    scene.linger()


def a_repair_climbs_a_cascade(scene: Scene) -> None:
    fault, flows = scene.fail(1, children=1, failParentOnFailure=True)
    fault.jobs += flows.roots
    root = scene.root_queue, flows.root_ids[0]
    until("the parent to fail", lambda: scene.ask("state", *root) == "failed")
    scene.await_alarm(fault)
    scene.retry(flows.leaves)
    scene.linger()

    def has_succeeded() -> bool:
        # On BullMQ, the first retry may only clear the pending failure.
        if (state := scene.ask("state", *root)) == "failed":
            scene.ask("retry", *root)
        return bool(state == "completed")

    until("the parent to succeed", has_succeeded)
    scene.await_all_clear(fault)


def retention_removes_failures(scene: Scene) -> None:
    fault, _ = scene.fail(1, children=3, removeOnFail=3)
    scene.await_alarm(fault)
    scene.fail(3, which=1, children=0, removeOnFail=3)
    scene.linger()


def stuck_flows_are_deleted(scene: Scene) -> None:
    scene.await_alarm(scene.fail()[0])
    _delete_queues(scene)


def waiting_flows_vanish(scene: Scene) -> None:
    scene.add(delay=1_800_000)
    scene.linger()
    _delete_queues(scene)


def _delete_queues(scene: Scene) -> None:
    fault = scene.fault()
    for queue in scene.queues:
        scene.ask("obliterate", queue)
    scene.await_alarm(fault)
    scene.linger()


def workers_stay_away(scene: Scene) -> None:
    scene.stop_workers()
    _hold_up_jobs(scene, scene.start_workers)


def a_queue_stays_paused(scene: Scene) -> None:
    scene.ask("pause", scene.queue)
    _hold_up_jobs(scene, lambda: scene.ask("resume", scene.queue))


def _hold_up_jobs(scene: Scene, release: Callable[[], None]) -> None:
    fault = scene.fault(scene.queue)
    flows = scene.add(children=scene.random.randint(0, 2), data={"ms": 400 * scene.unit})
    fault.jobs += flows.leaves
    scene.await_alarm(fault)
    release()
    scene.finish(flows)
    scene.await_all_clear(fault)


def the_broker_stops(scene: Scene) -> None:
    scene.stop_workers()
    fault = scene.fault("broker")
    scene.server.stop()
    scene.await_alarm(fault)
    fault.over_at = time.time()
    _start_broker(scene)
    scene.await_all_clear(fault)


def the_broker_restarts_empty(scene: Scene) -> None:
    scene.add(delay=1_800_000)
    scene.stop_workers()
    scene.linger()
    fault = scene.fault(scene.root_queue)
    scene.server.stop()
    scene.server.lose_data()
    _start_broker(scene)
    scene.await_alarm(fault)


def the_history_cannot_be_written(scene: Scene) -> None:
    fault = scene.fault("record")
    scene.monitor.set_disk_full(True)
    scene.finish(scene.add())
    scene.await_alarm(fault)
    fault.over_at = time.time()
    scene.monitor.set_disk_full(False)
    scene.await_all_clear(fault)


def _start_broker(scene: Scene) -> None:
    scene.server.start()

    def has_reconnected() -> bool:
        with suppress(RuntimeError):
            scene.ask("ping")
            return True
        return False

    until("the application to reconnect", has_reconnected)


def a_redeploy(scene: Scene) -> None:
    before = scene.add(data={"ms": 100})
    scene.stop_workers()
    scene.finish(before, _add_in_a_gap(scene, scene.start_workers))


def three_redeploys(scene: Scene) -> None:
    for _ in range(3):
        a_redeploy(scene)


def scaling_from_zero(scene: Scene) -> None:
    scene.finish(scene.add())
    scene.stop_workers()
    time.sleep(1.5 * scene.unit)
    scene.finish(_add_in_a_gap(scene, scene.start_workers))


def a_short_pause(scene: Scene) -> None:
    scene.ask("pause", scene.queue)
    scene.finish(_add_in_a_gap(scene, lambda: scene.ask("resume", scene.queue)))


def _add_in_a_gap(scene: Scene, end_gap: Callable[[], None]) -> Flows:
    flows = scene.add(children=scene.random.randint(0, 2))
    scene.gap()
    end_gap()
    return flows


def retries_that_succeed(scene: Scene) -> None:
    backoff = round(scene.random.uniform(0.05, 0.6) * 1000 * scene.unit)
    options = {"attempts": 3, "backoff": backoff, "removeOnFail": scene.random.random() < 0.5}
    scene.finish(scene.add(data={"failsFirst": scene.random.randint(1, 2)}, **options))


def a_backlog(scene: Scene) -> None:
    scene.finish(scene.add(12, children=2, data={"ms": 400 * scene.unit}))


def long_or_delayed_jobs(scene: Scene) -> None:
    ms = round(2000 * scene.unit)
    scene.finish(scene.add(1, data={"ms": ms}), scene.add(delay=ms))


def finished_jobs_are_removed(scene: Scene) -> None:
    for _ in range(3):
        ms = scene.random.choice([0, 50, 400 * scene.unit])
        scene.finish(scene.add(data={"ms": ms}, removeOnComplete=True))


def the_broker_restarts(scene: Scene) -> None:
    flows = scene.add(delay=round(1000 * scene.unit))
    scene.server.stop()
    _start_broker(scene)
    scene.finish(flows)


def the_monitor_restarts(scene: Scene) -> None:
    flows = scene.add(delay=round(500 * scene.unit), removeOnComplete=scene.random.random() < 0.5)
    scene.gap()
    scene.monitor.kill()
    scene.monitor.start()
    scene.finish(flows)


INCIDENTS: tuple[Scenario, ...] = (
    children_fail,
    plain_jobs_fail,
    failures_are_removed,
    one_failure_then_many,
    two_errors_and_a_partial_retry,
    a_retry_fails_again,
    a_repair_climbs_a_cascade,
    retention_removes_failures,
    stuck_flows_are_deleted,
    waiting_flows_vanish,
    workers_stay_away,
    a_queue_stays_paused,
)
HARMLESS: tuple[Scenario, ...] = (
    a_redeploy,
    three_redeploys,
    scaling_from_zero,
    a_short_pause,
    retries_that_succeed,
    a_backlog,
    long_or_delayed_jobs,
    finished_jobs_are_removed,
)
# These touch every queue, so each has the broker and the monitor to itself.
WIDE_INCIDENTS = (the_broker_stops, the_broker_restarts_empty, the_history_cannot_be_written)
WIDE_HARMLESS = (the_broker_restarts, the_monitor_restarts)


def can_run(scenario: Scenario, setup: Setup) -> bool:
    if scenario is retention_removes_failures:
        return setup.broker == "bullmq"  # Bunqueue's removeOnFail takes no count.
    return not (scenario is the_broker_restarts_empty and setup.on_postgres)
