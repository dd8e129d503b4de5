"""Schedulers and crons, made by each broker's own client."""

from datetime import timedelta

import pytest
from click.testing import CliRunner

import bqflow_widget as bq
from bqflow_widget.cli import main
from tests.support.bullmq import READ_ONLY_RULES, driving, redis_cluster
from tests.support.bunqueue import eventually

HOURLY = {"every": 3_600_000}
NEW_YEAR = {"pattern": "0 3 1 1 *", "tz": "Europe/Rome"}


def upsert(bull, name="nightly", repeat=HOURLY, queue="q", **options):
    template = {"name": "export", "opts": options}
    return bull.on_queue(queue, "upsertJobScheduler", name, repeat, template)["id"]


def run_once(bull, error=None, **options):
    """Runs the scheduler's next job now."""
    body = """
        for (const each of await queue("q").getDelayed()) await each.promote();
        const one = worker("q", null, { autorun: false, ...options,
            ...(options.forgetful && { settings: { repeatStrategy: () => undefined } }) });
        const next = await one.getNextJob("t", { block: false });
        if (error) await next.moveToFailed(new Error(error), "t", false);
        else await next.moveToCompleted(undefined, "t", false);
        await one.close();
        return next.id;
    """
    return bull.js(body, error=error, options=options)


def with_status(broker, status, name="nightly"):
    return eventually(lambda: (s := broker.scheduler(name)).status == status and s)


def test_a_scheduler_has_its_next_run_and_its_last_outcome(bull):
    upsert(bull, repeat=NEW_YEAR)
    broker = bull.connect()
    new = broker.scheduler("nightly")
    assert (new.status, new.last_outcome, new.problem) == ("scheduled", None, None)
    assert (new.queue, new.job_name, new.timezone) == ("q", "export", "Europe/Rome")
    assert (new.next_run.month, new.next_run.day, new.next_run.hour) == (1, 1, 2)

    first = run_once(bull)
    ran = broker.scheduler("nightly")
    assert (ran.last_outcome, ran.last_run.key) == ("completed", bull.key(first))
    assert ran.next_run.year == new.next_run.year + 1
    assert broker.why("nightly").status == "running"

    run_once(bull, "Disk full")
    failed = broker.scheduler("nightly")
    assert (failed.last_run.error, failed.problem) == ("Disk full", None)
    assert broker.why("nightly").status == "failed"


def test_a_failed_run_that_was_deleted_is_a_problem_until_one_succeeds(latest_bull):
    upsert(latest_bull, repeat=NEW_YEAR, removeOnFail=True, removeOnComplete=True)
    broker = latest_bull.connect()
    run_once(latest_bull, "Disk full")
    failed = broker.scheduler("nightly")
    assert (failed.last_run.removed, failed.last_run.error) == (True, "Disk full")
    assert (failed.problem.cause, failed.may_pass) == ("scheduler", True)
    run_once(latest_bull)
    healed = broker.scheduler("nightly")
    assert (healed.last_outcome, healed.problem) == ("completed", None)


def test_the_last_run_is_found_behind_many_other_jobs(bull6):
    upsert(bull6, repeat=NEW_YEAR)
    first = run_once(bull6)
    bull6.fill("q", 700)
    bull6.drain()
    assert bull6.connect().scheduler("nightly").last_run.key == bull6.key(first)


def test_a_scheduler_with_no_next_job_has_stopped_until_it_is_added_again(bull):
    upsert(bull, repeat=NEW_YEAR | {"immediately": True})
    run_once(bull, forgetful=True)
    broker = bull.connect()
    stopped = broker.scheduler("nightly")
    assert (stopped.status, stopped.next_run, stopped.may_pass) == ("stopped", None, False)
    verdict = broker.why("nightly")
    assert (verdict.status, verdict.blockers[0].cause) == ("stuck", "scheduler")
    upsert(bull, repeat=NEW_YEAR)
    assert broker.scheduler("nightly").status == "scheduled"


def test_a_deleted_next_job_shows_before_it_is_due(latest_bull):
    job_id = upsert(latest_bull, repeat=NEW_YEAR)
    latest_bull.evict(latest_bull.key(job_id))
    stopped = latest_bull.connect().scheduler("nightly")
    assert (stopped.status, stopped.overdue) == ("stopped", None)


def test_a_scheduler_that_reached_its_limit_has_ended(bull):
    upsert(bull, repeat=NEW_YEAR | {"limit": 2}, removeOnComplete=True)
    broker = bull.connect()
    run_once(bull)
    assert broker.scheduler("nightly").status == "scheduled"
    run_once(bull)
    assert (broker.scheduler("nightly").status, broker.why("nightly").status) == ("ended", "done")


def test_a_scheduler_whose_job_nobody_takes_is_overdue(bull):
    job_id = upsert(bull, repeat={"every": 50})
    assert bull.connect(patience=600).scheduler("nightly").status == "scheduled"
    late = with_status(bull.connect(patience=0.1), "overdue")
    assert late.overdue > timedelta(seconds=0.1)
    assert (late.problem.keys, late.may_pass) == ((bull.key(job_id),), False)


def test_a_fast_scheduler_is_never_taken_for_stopped(latest_bull):
    upsert(latest_bull, repeat={"every": 5}, removeOnComplete=True)
    latest_bull.work("q")
    broker = latest_bull.connect()
    assert {broker.scheduler("nightly").status for _ in range(40)} <= {"scheduled", "running"}


@pytest.mark.parametrize("more", [{}, {"key": "own"}], ids=["usual", "own-key"])
def test_a_repeatable_job_of_an_old_client(old_bull, more):
    old_bull.on_queue("q", "add", "export", {}, {"repeat": NEW_YEAR | {"limit": 3} | more})
    (stored,) = old_bull.on_queue("q", "getRepeatableJobs")
    broker = old_bull.connect()
    first = run_once(old_bull)
    ran = broker.scheduler(stored["key"])
    assert (ran.status, ran.job_name, ran.pattern) == ("scheduled", "export", NEW_YEAR["pattern"])
    assert (ran.last_run.key, ran.limit) == (old_bull.key(first), 3)
    old_bull.evict(ran.next_job.key)
    assert broker.scheduler(stored["key"]).status == "stopped"


def test_the_id_opens_it_however_it_is_written(latest_bull):
    upsert(latest_bull, repeat=NEW_YEAR)
    broker = latest_bull.connect()
    for text in (' "nightly"\n', "q:nightly", latest_bull.key("repeat:nightly")):
        with pytest.raises(bq.JobNotFound) as raised:
            broker.flow(text)
        assert raised.value.scheduler.id == broker.scheduler(text).id == "nightly"
    with pytest.raises(bq.JobNotFound) as raised:
        broker.why("weekly")
    assert raised.value.scheduler is None

    upsert(latest_bull, repeat=NEW_YEAR, queue="other")
    with pytest.raises(bq.InvalidInput, match="other"):
        broker.why("nightly")
    assert broker.scheduler("nightly", "other").queue == "other"


def test_the_command_and_an_investigation_tell_the_same(bull6, tmp_path):
    upsert(bull6, repeat=NEW_YEAR | {"immediately": True})
    run_once(bull6, "Password hunter2 was refused", forgetful=True)
    path = tmp_path / "case.bqflow"
    verdict = bull6.connect(investigation=path).why("nightly")
    bull6.connect(investigation=path).scheduler("nightly")
    assert bq.connect(investigation=path).why("nightly") == verdict

    bq.investigation(path).redact(copy := tmp_path / "copy.bqflow", keep_errors=False)
    shared = bq.connect(investigation=copy).why("nightly")
    assert shared.headline == verdict.headline
    assert "hunter2" not in bq.connect(investigation=copy).scheduler("nightly").last_run.error

    result = CliRunner().invoke(main, ["why", bull6.url, "nightly"])
    assert (result.exit_code, verdict.headline in result.output) == (4, True)


def add_cron(driver, every=3_600_000, **options):
    driver.send(
        "Cron", name="nightly", queue="q", data={}, repeatEvery=every, immediately=True, **options
    )


def test_a_cron_is_overdue_until_its_job_runs(bunqueue, connect):
    add_cron(bunqueue, jobOptions={"maxAttempts": 1})
    broker = connect(bunqueue, patience=0.1)
    late = with_status(broker, "overdue")
    assert (late.kind, late.problem.keys) == ("cron", (late.next_job.key,))
    bunqueue.fail(error="Disk full")
    failed = with_status(broker, "scheduled")
    assert (failed.last_run.key, failed.last_run.error) == (late.next_job.key, "Disk full")
    assert failed.next_run - failed.read_at > timedelta(minutes=50)


def test_a_cron_that_skips_its_runs_for_lack_of_a_worker_is_overdue(latest_bunqueue, connect):
    driver = latest_bunqueue
    worker = driver.register_worker("q")
    add_cron(driver, every=200, skipIfNoWorker=True)
    driver.complete()
    driver.send("UnregisterWorker", workerId=worker)
    driver.drain()
    late = with_status(connect(driver, patience=0.1), "overdue")
    assert (late.skips_runs, late.last_outcome) == (True, "completed")


def test_schedulers_on_a_cluster():
    with redis_cluster() as (first, _), driving(first, cluster=True) as bull:
        for queue in ("{a}", "{b}"):
            upsert(bull, repeat=NEW_YEAR, queue=queue)
        overview = bull.connect().overview()
    assert [(each.queue, each.status) for each in overview.schedulers] == [
        ("{a}", "scheduled"),
        ("{b}", "scheduled"),
    ]
    assert [queue.counts["delayed"] for queue in overview.queues] == [1, 1]


def test_schedulers_that_may_not_be_read_leave_the_overview_incomplete(bull6):
    upsert(bull6, repeat=NEW_YEAR)
    assert len(bull6.connect(bull6.user()).overview().schedulers) == 1
    overview = bull6.connect(bull6.user(f"{READ_ONLY_RULES} -zrange")).overview()
    assert not overview.complete
    assert any("schedulers" in note.message for note in overview.notes)


def test_a_corrupt_scheduler_is_still_listed(bull6):
    upsert(bull6, repeat=NEW_YEAR)
    garbage = dict.fromkeys(("every", "endDate", "limit", "ic", "opts"), "9" * 16)
    bull6.redis.hset(bull6.key("repeat:nightly"), mapping=garbage | {"tz": "\x1b[2J"})
    bull6.redis.zadd(bull6.key("repeat"), {"ghost": "inf"})
    overview = bull6.connect().overview()
    assert {each.id for each in overview.schedulers} == {"nightly", "ghost"}
    assert "\x1b" not in "".join(str(each.why()) + each.schedule for each in overview.schedulers)


def test_one_stopped_scheduler_among_thousands(latest_bull):
    body = """
        await Promise.all(Array.from({ length: 2500 }, (_, n) =>
            queue("q").upsertJobScheduler(`user-${n}`, repeat)));
    """
    latest_bull.js(body, repeat=NEW_YEAR)
    broker = latest_bull.connect()
    latest_bull.evict(broker.scheduler("user-999").next_job.key)
    schedulers = broker.overview().schedulers
    assert len(schedulers) == 2500
    assert [each.id for each in schedulers if each.problem] == [schedulers[0].id] == ["user-999"]
