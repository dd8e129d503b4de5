"""When the rules speak, with no broker."""

import random
from datetime import UTC, datetime, timedelta

from bqflow_widget.histories.alarms.rules import Rules
from bqflow_widget.histories.alarms.values import Condition, Followed, Observation, State
from bqflow_widget.histories.alarms.wording import titled

PATIENCE = timedelta(seconds=60)


def at(seconds):
    return datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)


def failures(times, name="503", queue="pay", **fields):
    """Job n failed at `times[n]`."""
    failed_at = {f"{name}-{n}": at(time) for n, time in enumerate(times)}
    jobs = dict.fromkeys(failed_at, Followed())
    return Condition(id=name, queue=queue, title=name, jobs=jobs, failed_at=failed_at, **fields)


def no_worker(*keys, since=0):
    fields = {"count": len(keys), "must_last": PATIENCE, "first_seen": at(since)}
    jobs = dict.fromkeys(keys, Followed())
    return Condition(id="no-worker", queue="pay", title="no worker", jobs=jobs, **fields)


def lost(*times):
    return Condition(id="lost", queue="pay", title="lost", losses=tuple(map(at, times)))


class Watch:
    def __init__(self, started=True):
        self.rules, self.sent = Rules("redis://broker", PATIENCE), []
        self.state = State(checked_at=at(0) if started else None)

    def __call__(self, second, *conditions, fates=None, **fields):
        found = Observation(at(second), conditions, fates or {}, **fields)
        return self.take(self.rules.after_pass(self.state, found))

    def take(self, step):
        self.state, messages = step
        self.sent += messages
        return [message.kind for message in messages]


def test_a_problem_that_may_pass_must_last_for_patience():
    watch, held = Watch(), no_worker("a", since=-500)
    assert watch(10, held) + watch(69, held) + watch(75) + watch(80, held) + watch(139, held) == []
    assert watch(140, held) + watch(170, held) == ["raised"]


def test_gaps_that_each_pass_happens_to_meet_are_not_one_long_gap():
    watch = Watch()
    assert not any(watch(n, no_worker(f"job-{n}", since=n - 5)) for n in range(30, 900, 30))


def test_a_pass_that_cannot_judge_the_queue_does_not_start_the_wait_again():
    watch = Watch()
    assert watch(10, no_worker("a")) + watch(40, unjudged=frozenset({"pay"})) == []
    assert watch(70, no_worker("a")) == ["raised"]


def test_it_speaks_again_at_each_tenfold():
    watch = Watch()
    said = {size: watch(1, failures([1] * size)) for size in (1, 9, 10, 99, 1200, 11_999)}
    assert [size for size, kinds in said.items() if kinds] == [1, 10, 1200]
    assert len({message.alarm for message in watch.sent}) == 1


def test_old_failures_do_not_hide_new_ones_nor_their_growth():
    watch, old = Watch(), [-86_400] * 500
    assert watch(1, failures(old)) == ["raised"]
    assert watch(30, failures([*old, 20])) == ["grew"]
    assert watch(60, failures([*old, 20, *[50] * 12])) == ["grew"]


def test_a_failure_every_five_minutes_is_not_a_message_each():
    watch = Watch()
    for number in range(1, 100):
        watch(300 * number, failures(range(300, 300 * number + 1, 300)))
    assert [message.kind for message in watch.sent] == ["raised", "grew", "grew"]


def test_a_retry_that_fails_again_says_nothing():
    watch = Watch()
    watch(1, failures([1]))
    assert watch(600) + watch(900, failures([890])) + watch(930) == []
    assert watch(960, fates={"503-0": "succeeded"}) == ["cleared"]


def test_workers_that_leave_again_before_the_backlog_is_done_are_news():
    watch = Watch()
    assert watch(0, no_worker("a")) + watch(60, no_worker("a")) + watch(90) == ["raised"]
    assert watch(500, no_worker("a")) + watch(560, no_worker("a")) == ["grew"]


def test_it_clears_if_and_only_if_every_job_has_succeeded():
    for seed in range(300):
        draw, watch = random.Random(seed), Watch()
        condition = failures([0] * draw.randint(1, 5))
        kinds = ["succeeded"] * 10 + ["deleted", "gone", "left-out", "moved", "replayed", "failed"]
        ends = {key: (draw.randint(1, 6), draw.choice(kinds)) for key in condition.jobs}
        watch(0, condition)
        said = [
            watch(now, fates={key: fate for key, (time, fate) in ends.items() if time <= now})
            for now in range(1, 9)
        ]
        fates, last = {fate for _, fate in ends.values()}, max(time for time, _ in ends.values())
        ending = ["cleared" if fates == {"succeeded"} else "ended"]
        assert said == [ending if now == last else [] for now in range(1, 9)]
        assert watch.sent[-1].resolves == fates.isdisjoint({"deleted", "gone", "left-out"})
        assert not watch.state.alarms


def test_failures_that_were_not_all_read_clear_only_after_a_complete_pass():
    watch = Watch()
    watch(1, failures([1], is_cut=True))
    assert watch(30, fates={"503-0": "succeeded"}, complete=False) == []
    assert watch(60) == ["cleared"]


def test_old_problems_are_one_summary_that_resolves_with_the_last_of_them():
    watch, old = Watch(started=False), [failures([-9], f"e{n}", f"q{n}") for n in range(30)]
    held = no_worker("a", since=-3600)
    assert watch(0, *old, held) + watch(30, *old, held) == ["summary"]
    assert watch(60, *old[1:], held, fates={"e0-0": "deleted"}) == ["ended"]
    done = dict.fromkeys(["a", *(f"e{n}-0" for n in range(30))], "succeeded")
    assert watch(90, fates=done) == ["cleared"]
    summary, first, last = watch.sent
    assert first.resolves
    assert first.alarm != summary.alarm == last.alarm


def test_many_new_errors_of_one_queue_are_one_message():
    watch, errors = Watch(), [failures([1], f"e{n}") for n in range(200)]
    assert watch(1, *errors, failures([1], queue="mail")) == ["raised", "raised"]


def test_losses_never_clear_and_are_not_a_message_each():
    watch = Watch()
    assert watch(1, lost(1)) + watch(30) + watch(50, lost(45)) == ["raised"]
    assert watch(70, lost(*[60] * 8)) == ["grew"]
    assert watch(10_000) == []
    assert watch(10_030, lost(10_020)) == ["raised"]


def test_an_outage_must_last_and_is_no_all_clear_if_jobs_were_lost():
    watch = Watch()

    def down(second):
        return watch.take(watch.rules.while_down(watch.state, "broker", "refused", at(second)))

    def up(second, **fields):
        return watch.take(watch.rules.while_up(watch.state, "broker", at(second), **fields))

    assert down(0) + down(59) + up(61) + down(70) == []
    assert down(130) + down(160) + up(170) + up(180) == ["raised", "cleared"]
    assert down(200) + down(260) + up(270, has_lost_jobs=True) == ["raised", "ended"]


def test_a_title_names_its_queue_once():
    assert titled("pay", "3 jobs in pay failed").count("pay") == 1
    assert titled("pay", "Queue pay has no worker").count("pay") == 1
    assert titled("pay", "3 jobs in payroll failed").count("pay") == 2
    assert len(titled("pay", "x" * 5000)) <= 200
