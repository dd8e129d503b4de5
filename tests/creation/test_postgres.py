"""What is particular to PostgreSQL. The other tests of creation run on it too."""

import pytest

import bqflow_widget as bq
from tests.creation.inputs import job, pushed, writable
from tests.support.bunqueue import eventually
from tests.support.proxy import proxy_to


def test_the_url_and_the_port_may_be_two_brokers_of_one_store(postgres_pair):
    first, second = postgres_pair
    with proxy_to(second.tcp) as proxy, writable(first, tcp=proxy.port) as broker:
        proxy.fault_once("cut-reply", b"PUSHF")
        created = broker.add(job("p", job("a"), job("b")))
        assert [first.complete() for _ in range(3)][-1] == created.root
        eventually(lambda: broker.flow(created.root).why().status == "done")


def test_an_id_taken_through_another_broker_refuses_the_flow(postgres_pair):
    first, second = postgres_pair
    with writable(first) as one, writable(second) as other:
        one.add(job("old", jobId="taken"))
        with pytest.raises(bq.ActionRefused, match=r"children\[4\].opts.jobId"):
            other.add(job("p", *[job("c") for _ in range(4)], job("c", jobId="taken")))
    assert pushed(first) == 1


def test_a_flow_too_large_for_the_databases_locks_says_so_and_adds_nothing(postgres_pair):
    first, _ = postgres_pair
    with writable(first, timeout=60) as broker:
        with pytest.raises(bq.OutcomeUnknown, match="max_locks_per_transaction"):
            broker.add(job("p", *[job("c") for _ in range(9999)]))
        assert pushed(first) == 0
        assert len(broker.add(job("p", *[job("c") for _ in range(999)])).keys) == pushed(first)
