"""Whether a schema is one of BullMQ's that can be read. It is never created or migrated here."""

from collections.abc import Sequence
from typing import Any

from bqflow_widget.brokers.bullmq.postgres.address import Address
from bqflow_widget.brokers.bullmq.postgres.connection import Statement
from bqflow_widget.errors import AuthError, BqflowError, BrokerError, InvalidInput
from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.flow.wording import listed, one_line

OLDEST_VERSION = 2
"""The first migration that has the functions as well as the tables."""
NEWEST_VERSION = 13
_MAJOR = 6

VERSIONS = """
    SELECT coalesce(max(version), 0), max((to_jsonb(migration) ->> 'min_client_version')::int)
    FROM migration
"""
CANDIDATES = Statement("""
    SELECT nspname::text, has_schema_privilege(space.oid, 'USAGE'), current_database()::text,
        (SELECT count(*) = 3 FROM pg_class WHERE relnamespace = space.oid
            AND relname IN ('job', 'job_dependency', 'migration'))
    FROM pg_namespace space ORDER BY 1
""")
_MIGRATE = "bqflow never migrates: start your application's BullMQ with migrate: true."


def check_version(schema: str, version: int, oldest_client: int | None) -> None:
    if version < OLDEST_VERSION:
        raise BrokerError(
            f'The schema "{schema}" is at version {version}, which is older than bqflow reads '
            f"({OLDEST_VERSION} to {NEWEST_VERSION}). {_MIGRATE}"
        )
    if (oldest_client or _MAJOR) > _MAJOR:
        raise BrokerError(
            f'The schema "{schema}" is at version {version}, which is newer than bqflow reads: it '
            f"needs a client for BullMQ {oldest_client}, and this is one for {_MAJOR}. "
            "Upgrade bqflow."
        )


def version_notes(schema: str, version: int) -> list[Finding]:
    if version <= NEWEST_VERSION:
        return []
    message = (
        f'The schema "{schema}" is at version {version}, which is newer than the '
        f"{NEWEST_VERSION} that bqflow was tested with. The schema says that it works with any "
        f"client of BullMQ {_MAJOR}."
    )
    return [Finding(code="newer-schema", severity="warning", message=message)]


def why_missing(address: Address, candidates: Sequence[Sequence[Any]]) -> BqflowError | None:
    """None if the schema has BullMQ's tables, and the role may look into it."""
    schema, database = address.schema, one_line(candidates[0][2])
    usable = {name: allowed for name, allowed, _, _ in candidates}
    others = [name for name, _, _, has_tables in candidates if has_tables]
    if schema in others:
        grant = f'GRANT USAGE ON SCHEMA "{schema}"'
        denied = AuthError(
            f'This role may not use the schema "{schema}". It needs {grant}, and `bqflow doctor` '
            "lists all the grants that it lacks."
        )
        return None if usable[schema] else denied
    found = (
        f'The schema "{schema}" of the database "{database}" does not have BullMQ\'s tables.'
        if schema in usable
        else f'The database "{database}" has no schema "{schema}".'
    )
    if shown := [f'"{one_line(name)}"' for name in others]:
        return InvalidInput(
            f"{found} BullMQ is in {listed(shown, 5)}: "
            + advise("connect with {schema}.", schema=shown[0])
        )
    return InvalidInput(f"{found} Check the name at the end of the URL. {_MIGRATE}")
