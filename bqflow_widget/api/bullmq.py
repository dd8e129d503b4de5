"""Connecting to BullMQ. This module loads without the extra, so that it can say what to install."""

from datetime import timedelta

from bqflow_widget.api.broker import Broker
from bqflow_widget.api.tls import TlsOptions
from bqflow_widget.brokers.bullmq.redis.address import Address, parse_url
from bqflow_widget.errors import InvalidInput
from bqflow_widget.export.optional import require
from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.wording import one_line, printable


def connect_bullmq(
    url: str,
    *,
    prefix: str | None,
    writable: bool,
    timeout: float,
    tls: TlsOptions,
    version: int | None,
    patience: timedelta,
) -> Broker:
    for package in ("redis", "hiredis"):
        require(package, extra="bullmq", needed_by="BullMQ")
    from bqflow_widget.brokers.bullmq.redis.backend import BullMQBackend
    from bqflow_widget.brokers.bullmq.redis.creator import BullMQCreator
    from bqflow_widget.brokers.bullmq.redis.server import Server
    from bqflow_widget.brokers.bullmq.redis.writer import BullMQWriter

    address, prefix = _parsed(url, prefix)
    if version not in (None, 5, 6):
        raise InvalidInput(f"version must be 5, 6 or None, not {one_line(repr(version), 40)}.")
    if not address.needs_tls:
        tls.refuse_without_tls("the URL must begin with rediss:// or rediss+sentinel://")
    server = Server(address, timeout, tls.context() if address.needs_tls else None)
    backend = BullMQBackend(server, prefix, version, patience)
    return Broker(
        backend,
        writer=BullMQWriter(backend),
        creator=BullMQCreator(backend),
        writable=writable,
    )


def redis_address(url: str, prefix: str | None) -> str:
    """What `broker.address` would be."""
    address, prefix = _parsed(url, prefix)
    return address.with_prefix(prefix)


def _parsed(url: str, prefix: str | None) -> tuple[Address, str]:
    address = parse_url(url)
    if prefix is None:
        prefix = "bull" if address.prefix is None else address.prefix
    elif address.prefix not in (None, prefix):
        raise InvalidInput(advise("The URL names one prefix, and {prefix} another. Give only one."))
    return address, _checked_prefix(prefix)


def _checked_prefix(prefix: object) -> str:
    if not isinstance(prefix, str) or not 0 < len(prefix) <= 1024 or printable(prefix) != prefix:
        raise InvalidInput(
            f'prefix must be text, such as "bull" or "{{app}}", not {one_line(repr(prefix), 40)}.'
        )
    return prefix
