"""Jobs that newer ones overtake, and backlogs that grow."""

import json

import pytest

from tests.brokers.bunqueue.test_movement import application, parent_of
from tests.support.bunqueue import eventually, node
from tests.support.verdicts import causes, verdict_with


def fed(driver, number=1, **options):
    """Each job adds `number` more, so the arrivals keep in step with the worker on any machine."""
    body = f"""
        const {{ Queue }} = await import("bunqueue/client");
        const queue = new Queue("q", {{ connection }});
        const opts = {json.dumps(options)};
        const more = (n) => queue.addBulk(Array(n).fill({{ name: "other", data: {{}}, opts }}));
        await more(3);
        const handler = async (job) => {{
            if (job.name === "other") await Bun.sleep(15).then(() => more({number}));
        }};
        new Worker("q", handler, {{ connection, batchSize: 1 }});
    """
    return application(driver, body)


def starves_until_it_has_a_priority(driver, broker, **options):
    with fed(driver, **options):
        verdict = verdict_with("starved", broker, "A")
        remedy = verdict.blockers[0].remedies[0]
        assert (verdict.status, remedy.action) == ("stuck", "change_priority")
        broker.job(remedy.key).change_priority(**remedy.arguments)
        driver.until("A", "completed")


@pytest.mark.parametrize(
    "options", [{"priority": 5}, {"lifo": True}, {"priority": 5, "removeOnComplete": True}], ids=str
)
def test_a_job_starves_until_it_has_a_priority(bunqueue, connect, options):
    bunqueue.push(parent_of(node("A")))
    broker = connect(bunqueue, tcp=True, writable=True, patience=0.1)
    starves_until_it_has_a_priority(bunqueue, broker, **options)


def test_a_job_starves_on_postgres(postgres_pair, connect):
    driver = postgres_pair[0]
    driver.push(parent_of(node("A")))
    broker = connect(driver, tcp=True, writable=True, patience=0.1)
    starves_until_it_has_a_priority(driver, broker, priority=5)


def test_jobs_with_no_group_starve_a_group(latest_bunqueue, connect):
    latest_bunqueue.push(parent_of(node("A", groupId="tenant")))
    with fed(latest_bunqueue):
        verdict = verdict_with("starved", connect(latest_bunqueue, tcp=True, patience=0.1), "A")
        # Only TCP shows that the group is not paused.
        assert connect(latest_bunqueue, patience=0.1).why("A").status == "unknown"
    assert not any(remedy.action for remedy in verdict.blockers[0].remedies)


def test_a_job_keeps_its_place_in_a_backlog_that_grows(latest_bunqueue, connect):
    driver = latest_bunqueue
    driver.fill("q", 3000)
    driver.push(parent_of(node("A")))
    driver.register_worker("parents")
    broker = connect(driver, patience=1, requests_per_minute=10**5)
    with fed(driver, 3):
        verdict = eventually(lambda: (read := broker.flow("A").why()).warnings and read)
    assert causes(verdict) == ("running", ["backlog"])
    assert verdict.headline.startswith("About")
    assert [warning.code for warning in verdict.warnings] == ["backlog-growing"]
