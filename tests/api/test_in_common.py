"""`in_common()` reads the right jobs, on real brokers. The statistics have their own tests."""

from datetime import timedelta
from random import Random

import pytest

import bqflow_widget as bq
from bqflow_widget.api.door import door_of
from bqflow_widget.flow.like_jobs import Period
from bqflow_widget.protocols.reading import SampleRequest
from bqflow_widget.protocols.task import Task
from tests.support.sites import every_site  # noqa: F401

ERROR = "The gateway said no"
CURRENCIES = ["EUR", "USD", "GBP", "CHF", "JPY"]


def payments(number=100, first=0):
    random = Random(first)
    return {
        f"pay{n}": {
            "order": n,
            "currency": random.choice(CURRENCIES),
            "cents": random.randrange(9999),
        }
        for n in range(first, first + number)
    }


def in_yen(jobs):
    return sorted(job for job, data in jobs.items() if data["currency"] == "JPY")


def charge(site, jobs, failing, name="charge", **options):
    site.add(*[site.node(job, name=name, data=data, **options) for job, data in jobs.items()])
    site.driver.drain("q", dict.fromkeys(failing, ERROR))


def problem_of(broker):
    (problem,) = broker.overview("q").problems
    return problem


def first(common):
    return common[0].field, common[0].value


def test_the_cause_comes_first_and_leads_the_advice(every_site):  # noqa: F811
    site, jobs = every_site, payments()
    charge(site, jobs, in_yen(jobs))
    problem = problem_of(site.broker)
    retry = problem.hint

    common = problem.in_common()

    assert first(common) == ("data.currency", "JPY")
    assert (common[0].share, common[0].other_share, common.complete) == (1, 0, True)
    assert "JPY" in problem.hint
    assert list(problem.in_common()) == list(common)
    assert [remedy.text for remedy in problem.remedies[1:]] == [retry]
    steps = site.broker.repair(common.jobs(common[0])).steps
    assert sorted(site.ids(step.key for step in steps)) == in_yen(jobs)


def test_random_failures_have_nothing_in_common(site):
    jobs = payments()
    charge(site, jobs, Random(1).sample(sorted(jobs), 25))
    problem = problem_of(site.broker)
    remedies = problem.remedies

    common = problem.in_common()

    assert (list(common), common.outcome, problem.remedies) == ([], "nothing-stands-out", remedies)
    with pytest.raises(bq.InvalidInput):
        common.jobs()


def test_successes_that_were_removed_leave_nothing_to_compare_with(site):
    jobs = payments(60)
    charge(site, jobs, in_yen(jobs), removeOnComplete=True)

    common = problem_of(site.broker).in_common()

    assert common.outcome == "nothing-to-compare"
    assert "removeOnComplete" in repr(common)


def test_a_limit_on_completed_jobs_invents_no_cause(bull_site):
    """Only the newest successes are kept, so all else that changed meanwhile seems to differ."""
    for start, release in ((0, "old"), (200, "new")):
        jobs = {job: data | {"release": release} for job, data in payments(120, start).items()}
        failing = Random(start).sample(sorted(jobs), 24)
        charge(bull_site, jobs, failing, removeOnComplete=60)

    assert list(problem_of(bull_site.broker).in_common()) == []


def test_other_kinds_of_job_in_the_queue_are_not_compared(site):
    jobs = payments(60)
    charge(site, {f"mail{n}": {"to": n} for n in range(60)}, [], name="mail")
    charge(site, jobs, Random(2).sample(sorted(jobs), 20))

    common = problem_of(site.broker).in_common()

    assert (list(common), common.factors.others) == ([], 40)


def test_jobs_with_a_name_each_are_compared_by_their_fields(bunqueue_site):
    jobs = payments()
    charge(bunqueue_site, {f"mail{n}": {"to": n} for n in range(30)}, [], name="mail")
    charge(bunqueue_site, jobs, in_yen(jobs), name=None)

    common = problem_of(bunqueue_site.broker).in_common()

    assert first(common) == ("data.currency", "JPY")
    assert common.factors.others == len(jobs) - len(in_yen(jobs))


def test_a_cause_in_the_data_of_an_ancestor_is_found(site):
    jobs = payments(80)
    site.add(
        *[
            site.node(
                f"order-{job}",
                site.node(f"bill-{job}", site.node(job, name="charge"), queue="bills"),
                queue="orders",
                data=data,
            )
            for job, data in jobs.items()
        ]
    )
    site.driver.drain("q", dict.fromkeys(in_yen(jobs), ERROR))
    found = site.broker.find(queue="q")
    failed = found.where(lambda job: job.has_failed)

    for common in (problem_of(site.broker).in_common(), failed.in_common(found)):
        assert first(common) == ("root.data.currency", "JPY")


def test_parents_that_were_removed_on_success_are_no_cause(site):
    jobs = payments(80)
    parent = {"queue": "orders", "name": "order", "data": {"shop": "a"}, "removeOnComplete": True}
    site.add(*[site.node(f"order-{job}", site.node(job, name="charge"), **parent) for job in jobs])
    site.driver.drain("q", dict.fromkeys(in_yen(jobs), ERROR))
    site.work_until(lambda: len(site.broker.find(queue="orders")) == len(in_yen(jobs)), ["orders"])

    assert list(problem_of(site.broker).in_common()) == []


def test_jobs_that_were_retried_since_count_as_they_were_seen(site):
    jobs = payments()
    charge(site, jobs, in_yen(jobs))
    problem = problem_of(site.broker)
    site.broker.repair(problem).run(confirm=True, rate=None)
    site.driver.drain("q")

    common = problem.in_common()

    assert first(common) == ("data.currency", "JPY")
    assert (common[0].count, common[0].other_count) == (len(in_yen(jobs)), 0)


def test_a_search_is_compared_with_the_successes_on_the_broker(site):
    jobs = payments()
    charge(site, jobs, in_yen(jobs))

    assert first(site.broker.find(error=ERROR).in_common()) == ("data.currency", "JPY")


def test_a_sample_is_of_the_period_and_its_neighbours_however_many_came_later(site):
    for number in (700, 600, 900):
        site.driver.fill("q", number)
        site.driver.drain("q")
    every = list(site.broker.find(queue="q", limit=5000))[::-1]
    during = every[700:1300]
    period = Period(during[0].created_at, max(job.finished_at for job in during))
    reader = door_of(site.broker).backend.reader(Task())

    def sampled(period, most):
        jobs = reader.completed_sample(SampleRequest(every[0], period, 10, most)).jobs
        return {job.key for job in jobs}

    whole, some = sampled(period, 5000), sampled(period, 300)
    assert whole > {job.key for job in during}
    assert not whole & {job.key for job in (*every[:100], *every[-100:])}
    assert len(some) == 300
    assert some < whole
    long_before = Period(*[time - timedelta(days=1) for time in period])
    assert len(sampled(long_before, 5000)) >= 10


@pytest.fixture
def batch(bunqueue_site):
    site, jobs = bunqueue_site, payments()
    children = [site.node(job, name="charge", data=data) for job, data in jobs.items()]
    site.add(site.node("batch", *children, queue="batches"))
    site.driver.drain("q", dict.fromkeys(in_yen(jobs), ERROR))
    return site.broker


def test_a_flow_compares_its_own_jobs_from_a_file_too(batch, tmp_path):
    flow = bq.load(batch.flow("batch").save(tmp_path / "batch.json"))
    (blocker,) = flow.why().blockers

    for common in (flow.in_common(), flow.in_common(blocker), flow.in_common(blocker.error)):
        assert first(common) == ("data.currency", "JPY")
    assert len(batch.repair(common.jobs()).steps) == len(blocker.keys)
    assert first(flow.redact(keep=["currency"]).in_common()) == first(common)
    assert not flow.redact().in_common()


def test_a_history_answers_as_far_as_it_has_the_data(batch, tmp_path):
    whole, bare = bq.history(tmp_path / "whole.db"), bq.history(tmp_path / "bare.db")
    whole.capture(batch, payloads=True)
    bare.capture(batch)

    assert first(whole.flow("batch").in_common()) == ("data.currency", "JPY")
    without_data = bare.flow("batch").in_common()
    assert (list(without_data), without_data.factors.without_data) == ([], 100)


def test_any_two_lists_of_a_list_of_flows_or_of_a_history(batch, tmp_path):
    history = bq.history(tmp_path / "history.db", data=["currency"])
    history.capture(batch)

    for jobs in (batch.flows().jobs(), history.flows().jobs()):
        failed = jobs.where(lambda job: job.has_failed)
        for common in (failed.in_common(), failed.in_common(jobs.where(lambda job: job.succeeded))):
            assert first(common) == ("data.currency", "JPY")
            assert list(common.jobs()) == list(failed)


def test_bad_arguments_are_refused(batch):
    flow, jobs = batch.flow("batch"), batch.find(error=ERROR)
    foreign = flow.why().blockers[0].model_copy(update={"keys": ("elsewhere",)})
    for mistake in (
        lambda: flow.in_common("pay1"),
        lambda: flow.in_common(foreign),
        lambda: jobs.in_common("completed"),
        lambda: jobs.in_common(["pay1"]),
        lambda: jobs.where("failed"),
        lambda: flow.in_common().jobs(99),
        lambda: flow.in_common().jobs("currency"),
    ):
        with pytest.raises(bq.InvalidInput):
            mistake()


def test_an_investigation_plays_it_back_and_redacts_it(site, tmp_path):
    jobs = payments()
    charge(site, jobs, in_yen(jobs))
    case = bq.investigation(tmp_path / "case.bqflow")

    def notebook(broker):
        return problem_of(broker).in_common()

    live = notebook(site.connect(investigation=case))
    kept = case.redact(tmp_path / "kept.bqflow", keep=["currency"])
    bare = case.redact(tmp_path / "bare.bqflow")

    assert list(notebook(bq.connect(investigation=case.path))) == list(live)
    assert first(notebook(bq.connect(investigation=kept))) == first(live)
    assert "JPY" not in repr(notebook(bq.connect(investigation=bare)))
    assert live[0].sentence in case.to_markdown()
    assert "JPY" not in bq.investigation(bare).to_markdown()
