"""Connects and logs in."""

import math
import socket
import ssl
import struct
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import Any

import psycopg
from psycopg import pq
from psycopg.conninfo import make_conninfo

from bqflow_widget.brokers.bullmq.postgres.address import Address
from bqflow_widget.brokers.bullmq.postgres.failures import not_connected
from bqflow_widget.brokers.tls import tls_failure
from bqflow_widget.errors import BqflowError

# BullMQ takes any connection that is named like a queue for a worker, and no queue has this name.
_NAME = "bqflow:client"
_SSL_REQUEST = struct.pack("!ii", 8, 80877103)

Settings = Mapping[str, Any]


def log_in(address: Address, timeout: float) -> psycopg.Connection[Any]:
    settings: dict[str, Any] = {"connect_timeout": math.ceil(timeout), "application_name": _NAME}
    settings |= {**address.settings, "client_encoding": "UTF8"}
    try:
        # With no password for an encrypted key, OpenSSL would ask for one on the terminal.
        settings["sslpassword"] = _completed(settings)["sslpassword"] or "none"
        return psycopg.connect(autocommit=True, **settings)
    except (psycopg.Error, OSError, UnicodeError) as error:
        raise _distrust(error, address, timeout) or not_connected(error, address, timeout) from None


def _completed(settings: Settings) -> Settings:
    """With what libpq takes from the environment and a service file."""
    # It reads them all before it finds the mode invalid, and so connects to nothing.
    probe = pq.PGconn.connect_start(make_conninfo(**{**settings, "sslmode": "none"}).encode())
    try:
        if "sslmode" not in (said := probe.get_error_message()):
            raise psycopg.OperationalError(said)
        return {each.keyword.decode(): (each.val or b"").decode() for each in probe.info}
    finally:
        probe.finish()


def _distrust(error: Exception, address: Address, timeout: float) -> BqflowError | None:
    """libpq says no more of an expired certificate than of a stranger's. A handshake does."""
    if "certificate verify failed" not in str(error):
        return None
    whole = _completed(address.settings)
    authorities = None if whole["sslrootcert"] == "system" else whole["sslrootcert"]
    for name, host, port in _hosts(whole):
        try:
            context = ssl.create_default_context(cafile=authorities)
            context.check_hostname = False
            with socket.create_connection((host, int(port)), timeout) as plain:
                plain.sendall(_SSL_REQUEST)
                if plain.recv(1) == b"S":
                    context.wrap_socket(plain, server_hostname=name).close()
        except ssl.SSLCertVerificationError as fault:
            return tls_failure(fault, address.server)
        except (OSError, ValueError, OverflowError):
            continue
    return None


def _hosts(settings: Settings) -> Iterator[tuple[str, str, str]]:
    """The name, the address and the port of each host that libpq tries."""
    names, numbers, ports = (settings[name].split(",") for name in ("host", "hostaddr", "port"))
    ports *= max(len(names), len(numbers)) if len(ports) == 1 else 1
    for name, number, port in zip_longest(names, numbers, ports, fillvalue=""):
        yield name or number, number or name, port or "5432"
