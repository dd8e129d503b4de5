"""Listings are decoded straight into typed records, and must give what single reads give."""

import json

import httpx
import pytest
from msgspec.structs import asdict

from bqflow_widget.brokers.bunqueue import job_fields, listing, requests, search
from bqflow_widget.brokers.bunqueue.wire import parse_job
from bqflow_widget.protocols.task import Task
from tests.support.bunqueue import RUNTIMES, driven_bunqueue, node
from tests.support.outcomes import finding
from tests.support.proxy import http_reply, proxy_to
from tests.support.shapes import job_of

WIDE = 320
"""More children than either transport reads singly."""
APPLICATION = """
    const child = (n) => ({
        name: "part",
        queueName: "q",
        data: { n, at: new Date(0), big: 2 ** 40, unset: undefined, deep: [{ unset: undefined }] },
        opts: { jobId: `c${n}`, attempts: 2, backoff: 1, timeout: n %% 2 ? 60_000 : undefined },
    });
    const children = Array.from({ length: %d }, (_, n) => child(n));
    await producer.add({ name: "P", queueName: "top", data: {}, opts: { jobId: "P" }, children });
    const queue = new client.Queue("q", { connection });
    const results = [undefined, null, { rows: 2 ** 40 }];
    const handler = async ({ data: { n } }) => {
        if (n %% 100 === 7) throw new Error("boom");
        return results[n %% 3];
    };
    new client.Worker("q", handler, { connection, name: "w", concurrency: 50 });
    for (;;) {
        const { completed, failed } = await queue.getJobCountsAsync();
        if (completed + failed === children.length) break;
        await Bun.sleep(20);
    }
"""


@pytest.mark.parametrize("version", RUNTIMES)
@pytest.mark.parametrize("on_sqlite", [False, True])
def test_a_real_listing_needs_no_second_decoding(
    version, on_sqlite, tmp_path, connect, monkeypatch
):
    flags = ["--data-path", str(tmp_path / "jobs.db")] if on_sqlite else []
    with driven_bunqueue(version, flags=flags) as driver:
        driver.official(APPLICATION % WIDE)
        pages = []
        listed = requests._listed_jobs
        monkeypatch.setattr(requests, "_listed_jobs", lambda r: pages.append(r) or listed(r))
        for tcp in (False, True):
            pages.clear()
            broker = connect(driver, tcp=tcp)
            flow = broker.flow("P")
            kinds = [type(job) for page in pages for job in page["jobs"]]
            assert set(kinds) == {job_fields.StoredJob}
            assert len(kinds) >= WIDE - 4
            for key in ("c100", "c101", "c102", "c107"):
                job = flow.jobs[key]
                single = parse_job(httpx.get(f"{driver.url}/jobs/{key}").json()["job"], key)
                assert job == single == job_of(**asdict(job))
            assert flow.jobs["c101"].data["deep"] == [{}]
            assert flow.jobs["c101"].result == {"rows": 2**40}


@pytest.fixture
def listed_with(latest_bunqueue, connect):
    """A wide flow, whose listings have these fields in one job."""
    driver = latest_bunqueue
    driver.push(node("P", *[node(f"c{n}") for n in range(WIDE)], queue="top"))

    def flow(**changes):
        def change(request):
            if b"/jobs/list" not in request:
                return None
            page = httpx.get(driver.url + request.split()[1].decode()).json()
            page["jobs"] = [job | changes if job["id"] == "c101" else job for job in page["jobs"]]
            return http_reply(200, json.dumps(page))

        with proxy_to(driver.server.port) as proxy:
            proxy.on_request = change
            return connect(proxy.url).flow("P")

    return flow


@pytest.mark.parametrize("changes", [{"priority": "x"}, {"dependsOn": None}, {"state": "asleep"}])
def test_a_malformed_job_spoils_no_other_in_its_page(listed_with, changes):
    flow = listed_with(**changes)
    assert finding(flow, "malformed").keys == ("c101",)
    assert flow.why().counts["waiting"] == WIDE - 1


def test_a_later_brokers_option_is_kept(listed_with):
    flow = listed_with(tenant="acme")
    assert (flow.jobs["c101"].options, flow.jobs["c100"].options) == ({"tenant": "acme"}, {})


def test_half_of_an_emoji_is_read_in_a_listing(listed_with):
    assert listed_with(data={"cut": "\ud83d"}).jobs["c101"].data == {"cut": "\ud83d"}


def test_members_of_flows_are_listed_only_as_pages_are_taken(latest_bunqueue, connect, monkeypatch):
    monkeypatch.setattr(search, "_PAGE_JOBS", 200)
    monkeypatch.setattr(listing, "_LONG_PAGE", 250)
    children = [f"c{n}" for n in range(1000)]
    latest_bunqueue.push(node("P", *map(node, children), queue="top"))
    with proxy_to(latest_bunqueue.server.port) as proxy:
        pages = connect(proxy.url)._backend.reader(Task()).member_pages(10_000)
        first = next(pages)
        sent_for_first = len(proxy.requests)
        rest = list(pages)
        assert sent_for_first < len(proxy.requests)
    assert (first.total, rest[-1].scanned) == (1001, 1001)
    assert len(first.jobs) == first.scanned < 500
    assert {job.key for page in [first, *rest] for job in page.jobs} == {"P", *children}
    assert not any(page.notes for page in [first, *rest])
