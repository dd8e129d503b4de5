"""Short forms of a verdict, and waiting for one that only time brings."""

from tests.support.bunqueue import eventually


def causes(verdict):
    return verdict.status, [blocker.cause for blocker in verdict.blockers]


def verdict_with(cause, broker, key):
    """The first verdict whose worst blocker has this cause."""

    def found():
        verdict = broker.flow(key).why()
        return causes(verdict)[1][:1] == [cause] and verdict

    return eventually(found)


def assert_time_to_reconnect(connect, key):
    """For a job that no worker serves, on a broker that has just restarted."""
    broker = connect()
    for verdict in (broker.why(key), broker.flow(key).why()):
        assert causes(verdict) == ("unknown", ["unknown"])
        assert "may still be reconnecting" in verdict.headline
    assert [flow.status for flow in broker.flows()] == ["unknown"]
    assert verdict_with("no-worker", connect(patience=0.01), key).status == "stuck"
