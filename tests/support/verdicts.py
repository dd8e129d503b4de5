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
