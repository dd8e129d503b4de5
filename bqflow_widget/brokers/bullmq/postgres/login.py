"""Connects and logs in. libpq's settings say how, and so may an `ssl.SSLContext`."""

import math
import ssl
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import Any

import psycopg
from psycopg import pq
from psycopg.conninfo import make_conninfo

from bqflow_widget.brokers.bullmq.postgres.address import Address
from bqflow_widget.brokers.bullmq.postgres.failures import not_connected
from bqflow_widget.brokers.bullmq.postgres.tls_relay import handshake, relayed
from bqflow_widget.brokers.tls import tls_failure
from bqflow_widget.errors import BqflowError, InvalidInput

# BullMQ takes any connection that is named like a queue for a worker, and no queue has this name.
_NAME = "bqflow:client"

Settings = Mapping[str, Any]


def log_in(address: Address, timeout: float) -> psycopg.Connection[Any]:
    settings: dict[str, Any] = {"connect_timeout": math.ceil(timeout), "application_name": _NAME}
    settings |= {**address.settings, "client_encoding": "UTF8"}
    try:
        if address.context:
            return _through(address.context, settings, timeout)
        # With no password for an encrypted key, OpenSSL would ask for one on the terminal.
        settings["sslpassword"] = _completed(settings)["sslpassword"] or "none"
        return psycopg.connect(autocommit=True, **settings)
    except (psycopg.Error, OSError, UnicodeError) as error:
        named = tls_failure(error, address.server) or _distrust(error, address, timeout)
        raise named or not_connected(error, address, timeout) from None


def _through(
    context: ssl.SSLContext, settings: Settings, timeout: float
) -> psycopg.Connection[Any]:
    """Tries each host in turn, as libpq does."""
    failures: list[Exception] = []
    for own in _each_host(settings):
        try:
            with relayed(_handshake(own, context, timeout), timeout) as place:
                through: dict[str, Any] = {**settings, "password": own["password"], **place}
                return psycopg.connect(autocommit=True, **through)
        except (psycopg.OperationalError, OSError) as error:
            failures.append(error)
    answered = [each for each in failures if isinstance(each, psycopg.Error | ssl.SSLError)]
    raise (answered or failures)[-1]


def _handshake(own: Settings, context: ssl.SSLContext, timeout: float) -> ssl.SSLSocket:
    name, number = own["host"] or own["hostaddr"], own["hostaddr"] or own["host"]
    port = int(own["port"]) if own["port"].isdecimal() else 0
    if not number or number[0] in "/@" or not 0 < port < 2**16:
        raise InvalidInput("TLS needs a host and a valid port in the URL, and not a Unix socket.")
    return handshake((number, port), name, context, timeout)


def _each_host(settings: Settings) -> Iterator[Settings]:
    whole = _completed(settings)
    hosts, numbers, ports = (whole[name].split(",") for name in ("host", "hostaddr", "port"))
    ports *= max(len(hosts), len(numbers)) if len(ports) == 1 else 1
    for host, number, port in zip_longest(hosts, numbers, ports, fillvalue=""):
        yield _completed({**settings, "host": host, "hostaddr": number, "port": port or "5432"})


def _completed(settings: Settings) -> Settings:
    """With what libpq takes from the environment, a service file and ~/.pgpass."""
    # It reads them all before it finds the mode invalid, and so connects to nothing.
    probe = pq.PGconn.connect_start(make_conninfo(**{**settings, "sslmode": "none"}).encode())
    try:
        if "sslmode" not in (said := probe.get_error_message()):
            raise psycopg.OperationalError(said)
        found = {each.keyword.decode(): (each.val or b"").decode() for each in probe.info}
        return found | {"password": probe.password.decode()}
    finally:
        probe.finish()


def _distrust(error: Exception, address: Address, timeout: float) -> BqflowError | None:
    """libpq says no more of an expired certificate than of a stranger's. A handshake does."""
    if "certificate verify failed" not in str(error):
        return None
    for own in _each_host(address.settings):
        try:
            authorities = None if own["sslrootcert"] == "system" else own["sslrootcert"]
            context = ssl.create_default_context(cafile=authorities)
            context.check_hostname = False
            _handshake(own, context, timeout).close()
        except ssl.SSLCertVerificationError as fault:
            return tls_failure(fault, address.server)
        except (OSError, InvalidInput):
            continue
    return None
