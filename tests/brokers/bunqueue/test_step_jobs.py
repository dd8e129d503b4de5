"""Jobs that their worker moves to waiting-children, and then gives children."""

import time

import bqflow_widget as bq
from tests.support.bunqueue import eventually, node
from tests.support.outcomes import errors, outcome
from tests.support.verdicts import causes, verdict_with


def park(driver):
    driver.send("MoveToWaitingChildren", id=driver.pull("steps"))


def add_child(driver, key, **options):
    links = {"__parentId": "P", "__parentQueue": "steps"}
    driver.send(
        "PUSH", queue="q", name=key, data=links, jobId=key, parentId="P", maxAttempts=1, **options
    )


def test_a_job_that_is_given_no_child_turns_stuck_by_time(bunqueue, connect):
    bunqueue.push(node("G", node("P", queue="steps")))
    park(bunqueue)
    broker = connect(bunqueue, patience=0.1)
    verdict = verdict_with("parked", broker, "G")
    assert (verdict.status, verdict.blockers[0].keys) == ("stuck", ("P",))
    assert verdict.blockers[0].remedies[0].replay
    assert causes(broker.why("G")) == ("stuck", ["parked"])

    add_child(bunqueue, "A")
    bunqueue.complete()
    assert bunqueue.complete("steps") == "P"


def test_a_watch_and_a_history_see_that_with_no_job_changing(latest_bunqueue, connect, tmp_path):
    driver = latest_bunqueue
    driver.push(node("G", node("P", queue="steps")))
    park(driver)
    broker = connect(driver, patience=3)
    history = bq.history(tmp_path / "flows.db")
    history.capture(broker)
    assert causes(broker.wait("G", timeout=60).why()) == ("stuck", ["parked"])
    history.capture(broker)
    assert history.flow("G").why().status == "stuck"


def test_a_step_job_that_the_broker_stranded_is_not_taken_for_parked(bunqueue, read):
    bunqueue.push(node("P", queue="steps"))
    park(bunqueue)
    add_child(bunqueue, "A", removeOnComplete=True)
    add_child(bunqueue, "B", ignoreDependencyOnFailure=True)
    bunqueue.complete()
    time.sleep(0.3)  # The broker must look at P once before B fails.
    bunqueue.fail()
    assert outcome(read("P")) == ("stuck", ("stranded", "P"))


def test_a_second_wave_after_an_early_release_has_sound_links(bunqueue, read):
    bunqueue.push(node("P", queue="steps"))
    park(bunqueue)
    add_child(bunqueue, "A")
    add_child(bunqueue, "B", continueParentOnFailure=True)
    bunqueue.fail(), bunqueue.fail()
    eventually(lambda: bunqueue.state("P") == "waiting")
    park(bunqueue)
    add_child(bunqueue, "C")
    flow = read("P")
    assert (errors(flow), outcome(flow)) == (set(), ("stuck", ("no-worker", "C")))
