"""How a verdict names jobs, and which step it offers first."""

import pytest
from hypothesis import given

from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Rules, Source
from bqflow_widget.flow.verdict.error_kinds import kind_of_error
from bqflow_widget.flow.verdict.headlines import LONGEST_HEADLINE
from bqflow_widget.flow.wording import named
from tests.support.shapes import graphs, snapshot_of

UUIDS = [f"0199a1b2-7c3d-7eff-8abc-def01e9b601{n}" for n in range(4)]
KINDS = {
    "data": [
        "Request failed with status code 404",
        '400 {"error":{"message":"prompt is too long"}}',
        '[GET] "https://shop.example/7": 410 Gone',
        "An error occurred (404) when calling the HeadObject operation",
        "ValidationError: timeout must be a number",
        'invalid input syntax for type uuid: "x"',
        'column "total" does not exist',
        "Order 503 has no postcode",
        "customer cus_81 is missing an email address",
        "Missing required parameter: to",
    ],
    "code": [
        "Cannot read properties of undefined (reading 'timeout')",
        "TypeError: Do not know how to serialize a BigInt",
        "KeyError: 'price'",
    ],
    "credentials": [
        "401 Client Error: Unauthorized for url: https://shop.example",
        "Webhook answered 403",
        'password authentication failed for user "app"',
    ],
    "account": ['400 {"error":{"message":"credit balance is too low"}}', "HTTP 402"],
    "temporary": [
        "Request failed with status code 429",
        "HTTP 408",
        "Tax service: 503 Service Unavailable",
        "403 API rate limit exceeded",
        "TypeError: fetch failed",
        "connect ECONNREFUSED 10.0.0.7:443",
        "Payment gateway timed out for order 404",
        "job stalled more than allowable limit",
    ],
    None: [
        "boom",
        "Order 404 was declined",
        "Partition 3 has no leader",
        "404 rows were skipped",
        "Message failed: 421 4.7.0 Recipient deferred",
        "child bull:invalid:7 failed",
    ],
}


def verdict_on(error, children=1, locks_failed_data=False):
    """Of an application that names every job `job`, and leaves the ids to the broker."""
    root, *failed = keys = UUIDS[: children + 1]
    snapshot = snapshot_of(
        {root: None} | dict.fromkeys(failed, root),
        states={root: "waiting-children"} | dict.fromkeys(failed, "failed"),
        name=dict.fromkeys(keys, "job"),
        queue={root: "publish"} | dict.fromkeys(failed, "transcode"),
        error=dict.fromkeys(failed, error),
    )
    source = Source(kind="Broker", address="", rules=Rules(locks_failed_data=locks_failed_data))
    return Analysis(snapshot.model_copy(update={"source": source})).verdict


@pytest.mark.parametrize("kind", KINDS)
def test_what_an_error_is_about(kind):
    jobs = [Job(key="a", id="a", state="failed", error=error) for error in KINDS[kind]]
    assert {job.error: kind_of_error(job) for job in jobs} == dict.fromkeys(KINDS[kind], kind)


@pytest.mark.parametrize("children", [1, 3])
def test_a_job_whose_name_says_nothing_is_named_by_its_queue(children):
    verdict = verdict_on("boom", children)
    assert ("transcode" in verdict.headline, "boom" in verdict.headline) == (True, True)
    assert "1e9b" not in verdict.headline + verdict.hint
    retries = [each.text for each in verdict.blockers[0].remedies if each.action == "retry"]
    assert len(set(retries)) == children


@pytest.mark.parametrize("name", ["job", "", "__default__"])
@pytest.mark.parametrize("job_id", ["17", UUIDS[0]])
def test_the_full_name_of_such_a_job_has_its_queue_and_its_id(name, job_id):
    words = named(Job(key="k", id=job_id, state="failed", name=name, queue="transcode"))
    assert ("transcode" in words, job_id[-8:] in words) == (True, True)


@pytest.mark.parametrize(("locked", "way"), [(False, "in-place"), (True, "replay")])
def test_bad_input_is_corrected_first_and_the_remedy_is_still_a_method(locked, way):
    verdict = verdict_on("HTTP 422", locks_failed_data=locked)
    first = verdict.blockers[0].remedies[0]
    assert (first.fix_first, first.edit_data, verdict.hint) == ("data", way, first.text)
    assert (first.action, first.key, first.ready, first.replay) == ("retry", UUIDS[1], True, False)


def test_refused_credentials_offer_no_edit_of_the_data():
    remedies = verdict_on("HTTP 401").blockers[0].remedies
    assert [(each.fix_first, each.edit_data) for each in remedies] == [("credentials", None)]


def test_advice_for_next_time_is_no_remedy():
    verdict = verdict_on("ECONNRESET")
    assert [each.action for each in verdict.blockers[0].remedies] == ["retry"]
    assert "failParentOnFailure" in " ".join(verdict.prevention)


def test_an_error_that_the_headline_cuts_is_whole_in_the_detail():
    error = "the printer is on fire " * 10 + "again"
    verdict = verdict_on(error)
    assert (len(verdict.headline), error in verdict.detail) == (LONGEST_HEADLINE, True)


@given(graphs())
def test_the_detail_and_the_evidence_do_not_repeat_the_headline(graph):
    verdict = Analysis(graph.snapshot).verdict
    evidence = [fact for each in verdict.blockers[:1] for fact in each.evidence]
    assert verdict.headline not in " ".join([verdict.detail, *evidence])
    assert not [fact for fact in evidence if fact in verdict.detail]
