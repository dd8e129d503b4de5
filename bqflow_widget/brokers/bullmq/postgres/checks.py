"""What a connection to PostgreSQL can see and do. Nothing here changes a row."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from bqflow_widget.brokers.bullmq.postgres import places, schema
from bqflow_widget.brokers.bullmq.postgres.connection import Statement
from bqflow_widget.brokers.bullmq.postgres.database import Reads
from bqflow_widget.brokers.bullmq.postgres.failures import Refusal
from bqflow_widget.brokers.bullmq.postgres.health import HEALTH, Health
from bqflow_widget.brokers.bullmq.postgres.workers import CONNECTIONS, WorkerList
from bqflow_widget.brokers.common_checks import (
    clock_check,
    encryption_check,
    fault_check,
    some_queues,
)
from bqflow_widget.errors import BrokerUnavailable
from bqflow_widget.flow.snapshot import Gap
from bqflow_widget.flow.wording import one_line
from bqflow_widget.protocols.checks import Check, CheckStatus, checked

_READS = dict.fromkeys(
    ["job", "job_dependency", "job_log", "event", "meta", "rate_limit", "dedup", "scheduler"],
    "SELECT",
)
_WRITES = {
    **dict.fromkeys(["job", "job_dependency", "dedup"], "INSERT UPDATE DELETE"),
    **dict.fromkeys(["job_log", "event"], "INSERT DELETE"),
    "meta": "DELETE",
    "dedup_next": "SELECT INSERT UPDATE DELETE",
    **dict.fromkeys(["job_seq", "event_seq"], "USAGE"),
}
_LACKING = """
    SELECT * FROM ROWS FROM (json_array_elements_text($1), json_array_elements_text($2))
        own (name, may)
    WHERE NOT CASE may WHEN 'USAGE' THEN has_sequence_privilege(name, may)
        ELSE has_table_privilege(name, may) END
"""
_MAY_BEGIN = """
    SELECT quote_ident(current_user), has_schema_privilege(space.oid, 'USAGE'),
        has_table_privilege(pg_class.oid, 'SELECT')
    FROM pg_namespace space JOIN pg_class ON relnamespace = space.oid
    WHERE nspname = $1 AND relname = 'migration'
"""
_MAY_WRITE = """
    SELECT current_setting('default_transaction_read_only') = 'off',
        bool_and(has_function_privilege(pg_proc.oid, 'EXECUTE'))
    FROM pg_proc JOIN pg_namespace space ON pronamespace = space.oid WHERE nspname = $1
"""
_SETTINGS = """
    SELECT current_setting('server_version'), quote_ident(current_user), current_setting('fsync'),
        current_setting('synchronous_commit'), current_setting('autovacuum'),
        (SELECT relpersistence = 'u' FROM pg_class WHERE oid = 'job'::regclass)
"""


def postgres_checks(reads: Reads) -> Iterator[Check]:
    address = reads.database.address
    if grants := _lacking_to_begin(reads):
        yield checked("reading", "error", "This role cannot read BullMQ's schema.", grants)
        return
    ((version, role, fsync, commit, vacuum, unlogged),) = reads.rows(_SETTINGS)
    server = reads.server
    fault = fault_check(Health(reads.ask([HEALTH])[0], server).of())
    yield fault or checked("server", "ok", f"PostgreSQL {one_line(version)} answers.")
    for note in server.replica_notes():
        status: CheckStatus = "warning" if server.is_cut_off else "limited"
        yield checked("replica", status, note.message, "Connect to the primary.")
    hosts = address.settings.get("host", "").split(",")
    plain = [] if server.is_encrypted else [h for h in hosts if h and not h.startswith("/")]
    cure = "Enable TLS on the server, and put sslmode=verify-full in the URL."
    yield encryption_check(plain, address.has_credentials, cure)
    yield _schema(address.schema, server.schema_version)
    if grants := _lacking(reads, _READS, role):
        yield checked("reading", "error", "This role cannot read all that a flow needs.", grants)
    elif server.is_pooled and not _keeps_a_transaction(reads):
        message = (
            "The pooler closes the connection during a transaction, and reading a flow needs one."
        )
        yield checked("reading", "error", message, "Set its pool_mode to transaction or session.")
    else:
        yield checked("reading", "ok", "This role can read jobs and their queues.")
        yield checked("events", "ok", "Live updates use the broker's events.")
        yield from _queues_and_workers(reads)
    yield clock_check(reads.now() - datetime.now(UTC))
    yield _writing(reads, role)
    yield _durability(fsync == "on", commit != "off", not unlogged)
    if vacuum != "on":
        message = "autovacuum is off, so BullMQ's tables grow and slow down with every job."
        yield checked("vacuum", "warning", message, "Set autovacuum = on.")


def _lacking_to_begin(reads: Reads) -> str:
    """Every transaction first reads the table migration, so this is asked outside one."""
    name = reads.database.address.schema
    try:
        (found,) = reads.database.ask([Statement(_MAY_BEGIN, [name])], reads.task)
    except Refusal as refusal:
        raise refusal.as_error(reads.database.address) from None
    for role, may_enter, may_read in found:
        if not (may_enter and may_read):
            tables = ", ".join(f'"{name}".{table}' for table in ("migration", *_READS))
            entry = "" if may_enter else f'GRANT USAGE ON SCHEMA "{name}" TO {role}; '
            return f"{entry}GRANT SELECT ON {tables} TO {role};"
    return ""


def _keeps_a_transaction(reads: Reads) -> bool:
    try:
        with reads.instant():
            reads.ask([])
            reads.rows("SELECT 1")
    except BrokerUnavailable:
        return False
    return True


def _writing(reads: Reads, role: str) -> Check:
    if reads.server.is_replica:
        return checked(
            "writing", "limited", "A replica takes no writes.", "Connect to the primary."
        )
    name = reads.database.address.schema
    ((is_writable, may_execute),) = reads.rows(_MAY_WRITE, name)
    cures = [_lacking(reads, _WRITES, role)]
    if not may_execute:
        cures.append(f'GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA "{name}" TO {role};')
    if not is_writable:
        cures.append(f"ALTER ROLE {role} SET default_transaction_read_only = off;")
    if cure := " ".join(filter(None, cures)):
        return checked("writing", "limited", "This role lacks permission for some actions.", cure)
    return checked("writing", "ok", "This role has permission for every action.")


def _schema(name: str, version: int) -> Check:
    for note in schema.version_notes(name, version):
        return checked("schema", "warning", note.message, "Upgrade bqflow.")
    older = f", and the newest is {schema.NEWEST_VERSION}" * (version < schema.NEWEST_VERSION)
    return checked("schema", "ok", f'The schema "{name}" is at version {version}{older}.')


def _queues_and_workers(reads: Reads) -> Iterator[Check]:
    if not (queues := places.find_queues(reads)):
        yield checked("queues", "warning", places.no_queues_note(reads).message)
        return
    yield checked("queues", "ok", f"The schema has {some_queues(queues)}.")
    workers = WorkerList(reads.ask([CONNECTIONS])[0], reads.server)
    listed = [workers.of(queue) for queue in queues]
    if gap := next((each for each in listed if isinstance(each, Gap)), None):
        yield checked("workers", "limited", gap.error, "Connect straight to the primary.")
    else:
        unserved = [queue for queue, own in zip(queues, listed, strict=True) if not own]
        served = (
            f"No worker is connected to {some_queues(unserved)}."
            if unserved
            else "Every queue has a worker."
        )
        yield checked("workers", "ok", f"Workers can be listed. {served}")


def _lacking(reads: Reads, needed: Mapping[str, str], role: str) -> str:
    """The statements that grant what the role lacks."""
    pairs = [(name, right) for name, rights in needed.items() for right in rights.split()]
    rights = defaultdict(list)
    for name, right in reads.rows(_LACKING, *map(list, zip(*pairs, strict=True))):
        rights[name].append(right)
    tables = defaultdict(list)
    for name, own in rights.items():
        tables[", ".join(own)].append(f'"{reads.database.address.schema}".{name}')
    return " ".join(
        f"GRANT {own} ON {', '.join(names)} TO {role};" for own, names in tables.items()
    )


def _durability(fsync: bool, commits_wait: bool, logged: bool) -> Check:
    for holds, message, advice in [
        (logged, "The table job is unlogged, so a crash empties it.", "Make the tables logged."),
        (fsync, "fsync is off, so a power cut can lose or corrupt jobs.", "Set fsync = on."),
        (
            commits_wait,
            "synchronous_commit is off, so a crash loses the latest jobs.",
            "Set synchronous_commit = on for BullMQ's role.",
        ),
    ]:
        if not holds:
            return checked("persistence", "warning", message, advice)
    return checked("persistence", "ok", "Jobs are on disk when their transaction ends.")
