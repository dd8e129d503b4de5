"""`broker.overview()` and its problems, on real brokers."""

import pytest

import bqflow_widget as bq
from tests.support.bunqueue import eventually
from tests.support.investigations import fail

OUTAGE = "503 Service Unavailable for order {}"


def fail_plain(site, queue, errors):
    site.add(*[site.node(job, queue=queue, name="send", data={"to": job}) for job in errors])
    site.driver.drain(queue, errors)


def outage(prefix, number):
    return {f"{prefix}{n}": OUTAGE.format(1000 + n) for n in range(number)}


def kinds(overview):
    return [(each.cause, each.queue, each.count) for each in overview.problems]


def test_a_healthy_broker_has_no_problem(site):
    site.add(site.node("P", site.node("A")))
    site.work_until(lambda: site.state("P") == "completed", ["q"])

    overview = site.broker.overview()

    assert (overview.status, overview.complete, overview.problems) == ("done", True, [])
    assert overview.problems.to_pandas()["count"].sum() == 0


def test_problems_cover_flows_and_plain_jobs_the_largest_first(site):
    fail_plain(site, "mail", outage("m", 5) | {"odd": "no such template"})
    site.add(
        site.node("P1", site.node("A1"), site.node("V1", queue="video")),
        site.node("P2", site.node("A2"), site.node("V2", queue="video")),
        site.node("V3", queue="video"),
    )
    site.driver.drain("q", {"A1": "status code 401", "A2": "status code 401"})

    overview = site.connect(patience=0.01).overview()

    assert kinds(overview) == [
        ("failed", "mail", 5),
        ("no-worker", "video", 3),
        ("failed", "q", 2),
        ("failed", "mail", 1),
    ]
    assert (overview.status, overview.complete) == ("failed", True)
    mail, video, children, _ = overview.problems
    assert (mail.status, children.status) == ("failed", "stuck")
    for problem in (video, children):
        assert sorted(site.ids(flow.root for flow in problem.flows())) == ["P1", "P2"]
    assert not mail.flows()
    assert sorted(job.data["to"] for job in mail.jobs()) == sorted(outage("m", 5))
    assert {job.key for job in site.broker.find(error=mail.error)} == set(mail.keys)
    assert mail.first_seen <= mail.last_seen <= overview.captured_at
    assert len(mail.failure_times) == 5
    assert children.remedies[0].fix_first == "credentials"
    assert [each.repairable for each in (mail, video)] == [True, False]
    assert [each.id for each in site.connect(patience=0.01).overview().problems] == [
        each.id for each in overview.problems
    ]
    assert list(overview.problems.to_pandas()["count"]) == [5, 3, 2, 1]
    assert overview.queues[0].name == "mail"
    assert len(overview.queues.to_pandas()) == len(overview.queues)
    assert kinds(site.connect(patience=0.01).overview("video")) == [("no-worker", "video", 3)]


def test_a_repair_retries_only_the_jobs_that_still_have_its_error(site):
    fail_plain(site, "q", outage("m", 3) | {"odd": "no such template"})
    problem = site.broker.overview().problems[0]
    site.broker.job(site.key("m0")).retry(confirm=True)
    site.driver.drain("q", {"m0": "no such template"})

    result = site.broker.repair(problem).run(confirm=True)

    assert sorted(site.ids(step.key for step in result.steps)) == ["m1", "m2"]
    site.driver.drain("q")
    assert kinds(site.broker.overview()) == [("failed", "q", 2)]


@pytest.mark.parametrize("removed", [False, True], ids=["kept", "removeOnComplete"])
def test_a_parent_stays_in_the_problem_of_its_child_during_a_repair(site, removed):
    options = {"queue": "tax", "failParentOnFailure": True, "removeOnComplete": removed}
    site.add(*[site.node(f"P{n}", site.node(f"A{n}", **options)) for n in range(3)])
    site.driver.drain("tax", outage("A", 3))
    (before,) = site.broker.overview().problems
    site.work_until(lambda: {site.state(f"P{n}") for n in range(3)} == {"failed"}, ["q"])
    site.broker.job(site.key("A0", "tax")).retry(confirm=True)
    site.driver.drain("tax")

    (during,) = site.broker.overview().problems

    assert (before.queue, before.count, len(before.roots)) == ("tax", 3, 3)
    assert (during.id, sorted(site.ids(during.keys))) == (before.id, ["A1", "A2", "P0"])
    planned = sorted(site.ids(step.key for step in site.broker.repair(during).steps))
    assert planned == ["A1", "A2", "P0", "P1", "P2"]
    assert [each.id for each in site.broker.overview("q").problems] == [before.id]


def test_a_limit_shows_in_the_count_and_in_the_lists(site):
    site.driver.fill("video", 3000)
    broker = site.connect(patience=0.01)

    (problem,) = eventually(lambda: broker.overview(limit=50).problems)

    assert (problem.cause, problem.count) == ("no-worker", 3000)
    assert len(problem.jobs()) < 3000
    assert not problem.jobs().complete


def test_a_cut_list_of_failures_gives_a_lower_bound(site):
    fail_plain(site, "q", outage("m", 30))

    overview = site.broker.overview(limit=10)

    assert (overview.status, overview.complete) == ("failed", False)
    assert overview.problems[0].at_least
    assert not site.broker.overview().problems[0].at_least


def test_problems_arrive_before_the_overview_is_whole(site):
    fail(site, "A")
    seen = []

    overview = site.broker.overview(so_far=seen.append)

    assert kinds(seen[0]) == kinds(overview) == [("failed", "q", 1)]
    assert [each.complete for each in (seen[0], overview)] == [False, True]


def test_an_investigation_keeps_the_overview_and_can_redact_it(site, tmp_path):
    fail_plain(site, "q", {"m1": "no mailbox for Zebulon", "m2": "no mailbox for Zebulon"})
    case = bq.investigation(tmp_path / "case.bqflow")

    def notebook(broker):
        overview = broker.overview()
        jobs = overview.problems[0].jobs()
        broker.repair(overview.problems[0]).run(confirm=True)
        return overview, jobs

    overview, jobs = notebook(site.connect(investigation=case))
    again, jobs_again = notebook(bq.connect(investigation=case.path, writable=True))
    copy = case.redact(tmp_path / "copy.bqflow", keep_errors=False)
    redacted, _ = notebook(bq.connect(investigation=copy, writable=True))

    assert (repr(again), list(jobs_again)) == (repr(overview), list(jobs))
    assert [each.id for each in redacted.problems] == [overview.problems[0].id]
    assert [each.counts for each in redacted.queues] == [each.counts for each in overview.queues]
    assert "Zebulon" in repr(overview)
    assert "Zebulon" not in repr(redacted) + bq.investigation(copy).to_markdown()
    assert case.to_markdown().startswith("**NOT CONFIRMED**")
    assert "Zebulon" in case.to_markdown()


@pytest.mark.parametrize("arguments", [{"limit": 0}, {"limit": "many"}, {"queue": ["q"]}])
def test_bad_arguments_are_refused(bunqueue_site, arguments):
    with pytest.raises(bq.InvalidInput):
        bunqueue_site.broker.overview(**arguments)
