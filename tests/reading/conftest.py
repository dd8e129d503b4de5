import pytest

import bqflow_widget as bq
from tests.support.bunqueue import driven_bunqueue
from tests.support.sites import bull_site, bunqueue_site, every_site, site  # noqa: F401


@pytest.fixture(params=["2.8.59", "2.9.5", "2.9.5 on SQLite"])
def bunqueue(request, tmp_path):
    """SQLite too, since it answers listings from other code."""
    version, _, storage = request.param.partition(" on ")
    flags = ["--data-path", str(tmp_path / "jobs.db")] if storage else []
    with driven_bunqueue(version, flags=flags) as driver:
        yield driver


@pytest.fixture
def connect():
    """`bq.connect` for a driver or a URL, closed when the test ends. `tcp=True` is the driver's."""
    brokers = []

    def opened(target, **settings):
        if settings.get("tcp") in (True, False):
            settings["tcp"] = target.tcp if settings["tcp"] else None
        brokers.append(bq.connect(getattr(target, "url", target), **settings))
        return brokers[-1]

    yield opened
    for broker in brokers:
        broker.close()


@pytest.fixture
def read(bunqueue, connect):
    """Reads a flow on both transports, and checks that they agree."""
    over_http, over_tcp = connect(bunqueue), connect(bunqueue, tcp=True)

    def flow(job_id, **settings):
        first, second = over_http.flow(job_id, **settings), over_tcp.flow(job_id, **settings)
        assert dict(first.jobs) == dict(second.jobs)
        assert [f.code for f in first.findings] == [f.code for f in second.findings]
        assert first.why().status == second.why().status
        return first

    return flow
