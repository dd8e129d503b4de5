"""Connecting to BullMQ on PostgreSQL. It loads without the extra, to say what to install."""

import os
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta

from bqflow_widget.api.broker import Broker
from bqflow_widget.api.tls import TlsOptions
from bqflow_widget.brokers.bullmq.postgres.address import parse_url
from bqflow_widget.errors import InvalidInput
from bqflow_widget.export.optional import require
from bqflow_widget.flow.advice import advise


def connect_postgres(
    url: str,
    *,
    schema: str | None,
    writable: bool,
    timeout: float,
    tls: TlsOptions,
    version: int | None,
    patience: timedelta,
) -> Broker:
    require("psycopg", extra="postgres", needed_by="BullMQ on PostgreSQL")
    from bqflow_widget.brokers.bullmq.postgres.backend import PostgresBackend
    from bqflow_widget.brokers.bullmq.postgres.creator import PostgresCreator
    from bqflow_widget.brokers.bullmq.postgres.database import Database
    from bqflow_widget.brokers.bullmq.postgres.writer import PostgresWriter

    if version not in (None, 6):
        raise InvalidInput("Only BullMQ 6 runs on PostgreSQL. " + advise("Leave {version} out."))
    if tls.ssl is not None:
        raise InvalidInput(
            "PostgreSQL's client library takes certificate files, and no SSLContext. "
            + advise(
                "In place of {ssl}, pass {ca}, and {cert} and {key} for a client certificate. "
                "For a public authority, put sslrootcert=system in the URL."
            )
        )
    address = parse_url(url, schema)
    address = replace(address, settings=_with_files(address.settings, tls))
    database = Database(address, timeout)
    backend = PostgresBackend(database, patience)
    return Broker(
        backend,
        writer=PostgresWriter(backend),
        creator=PostgresCreator(backend),
        writable=writable,
    )


def _with_files(settings: Mapping[str, str], tls: TlsOptions) -> Mapping[str, str]:
    mode = settings.get("sslmode")
    if tls == TlsOptions():
        mode = mode or os.environ.get("PGSSLMODE") or None
    if mode == "disable":
        tls.refuse_without_tls("the URL cannot have sslmode=disable")
        return settings
    # As on the other brokers, the environment's files are for a connection that asks for TLS.
    if tls == TlsOptions() and mode in (None, "allow", "prefer"):
        return settings
    tls.context()  # It says what is wrong with a file better than libpq does.
    files = tls.files()
    merged = {**settings, "sslmode": mode or "verify-full"}
    for name, given, found in [
        ("sslrootcert", tls.ca, files.ca),
        ("sslcert", tls.cert, files.cert),
        ("sslkey", tls.key or tls.cert, files.key or files.cert),
        ("sslpassword", tls.key_password, files.key_password),
    ]:
        if found and (given or name not in merged):
            merged[name] = str(found)
    if tls.ca and mode in ("allow", "prefer", "require"):
        merged["sslmode"] = "verify-full"
    elif mode in ("allow", "prefer"):  # A client certificate never falls back on clear text.
        merged["sslmode"] = "require"
    return merged
