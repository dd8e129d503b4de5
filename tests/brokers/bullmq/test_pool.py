"""Which connections the pool keeps, and which it closes."""

import pytest

from bqflow_widget.brokers.bullmq.pool import Pool
from bqflow_widget.protocols.task import Task


class Connection:
    def __init__(self, server, task):
        self.usable, self.closed = True, False

    def is_usable(self):
        return self.usable

    def close(self):
        self.closed = True


@pytest.fixture
def pool():
    return Pool(Connection, most_idle=2)


def test_it_keeps_a_few_for_each_server_and_skips_those_that_died(pool):
    alive, dead, spare = taken = [pool.take("a", Task()) for _ in range(3)]
    for connection in taken:
        pool.give_back(connection)
    dead.usable = False
    assert pool.take("b", Task()) not in taken
    assert pool.take("a", Task()) is alive
    assert (alive.closed, dead.closed, spare.closed) == (False, True, True)


def test_a_connection_is_not_used_again_after_an_error(pool):
    with pytest.raises(KeyboardInterrupt), pool.lend("a", Task()) as connection:
        raise KeyboardInterrupt
    assert connection.closed
    assert pool.take("a", Task()) is not connection


def test_closing_reaches_a_connection_that_is_in_use(pool):
    with pool.lend("a", Task()) as busy:
        with pool.lend("a", Task()) as idle:
            pass
        pool.close()
        assert (idle.closed, busy.closed) == (True, False)
    assert busy.closed
