import socket
import sys

import pytest

from bqflow_widget.demo.process import LOOPBACK, free_ports, listening, running
from bqflow_widget.errors import BrokerUnavailable


def test_a_free_port_is_held_until_its_server_takes_it():
    ports = free_ports(50)
    picked = set()
    for _ in range(5000):
        with socket.create_server((LOOPBACK, 0)) as other:
            picked.add(other.getsockname()[1])
    assert len(set(ports)) == 50
    assert not picked & set(ports)
    assert not listening(ports[0])
    with socket.create_server((LOOPBACK, ports[0])):
        assert listening(ports[0])


def test_a_program_that_ends_before_it_is_ready_is_quoted():
    command = [sys.executable, "-c", "print('no such setting')"]
    with pytest.raises(BrokerUnavailable, match="no such setting"), running(command, says="ready"):
        pytest.fail("it never said that it was ready")
