"""Whether PostgreSQL refuses the writes that workers need, found out without writing."""

from bqflow_widget.brokers.bullmq.postgres.connection import Rows, Statement
from bqflow_widget.brokers.bullmq.postgres.database import Server
from bqflow_widget.brokers.bullmq.postgres.workers import WorkerList
from bqflow_widget.flow.snapshot import Gap, ServerFacts
from bqflow_widget.flow.wording import one_line

# Our own role may be read-only on purpose, so a setting counts only where it reaches others.
HEALTH = Statement("""
    WITH overrides AS (
        SELECT setrole, setdatabase, split_part(setting, '=', 2)::bool AS is_read_only
        FROM pg_db_role_setting, unnest(setconfig) setting
        WHERE setting LIKE 'default\\_transaction\\_read\\_only=%' AND setdatabase
            IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
    )
    SELECT CASE WHEN current_setting('default_transaction_read_only') = 'on' THEN EXISTS (
            SELECT FROM pg_settings WHERE name = 'default_transaction_read_only'
                AND source IN ('configuration file', 'command line')
        ) ELSE false END,
        (SELECT is_read_only FROM overrides WHERE setrole = 0 ORDER BY setdatabase DESC LIMIT 1),
        (SELECT json_object_agg(pg_get_userbyid(setrole), is_read_only ORDER BY setdatabase)
            FROM overrides WHERE setrole <> 0),
        (SELECT json_agg(json_build_array(application_name, usename, current_schema()))
            FROM pg_stat_activity WHERE datname = current_database() AND application_name <> ''
                AND (pg_is_in_recovery() OR EXISTS (SELECT FROM overrides WHERE setrole <> 0))),
        CASE WHEN current_setting('synchronous_standby_names') <> '' THEN
            CASE WHEN current_setting('synchronous_commit') NOT IN ('off', 'local')
                AND NOT EXISTS (
                    SELECT FROM pg_stat_replication
                    WHERE coalesce(sync_state, 'hidden') <> 'async'
                )
            THEN current_setting('synchronous_standby_names') END
        END
""")


class Health:
    def __init__(self, rows: Rows, server: Server) -> None:
        ((self._on_server, self._on_database, roles, clients, self._standbys),) = rows
        self._roles: dict[str, bool] = roles or {}
        # Each worker has its role as its id, and is looked for on a replica too.
        connections = [(name, role or "", None, False, at) for name, role, at in clients or ()]
        self._workers = WorkerList(connections, server._replace(is_replica=False))
        self._server = server

    def of(self, queue: str | None = None) -> ServerFacts:
        """For the workers of a queue, or else for every client."""
        workers = self._workers.of(queue) if queue else ()
        roles = set() if isinstance(workers, Gap) else {worker.id for worker in workers}
        if self._server.is_replica:
            if not roles:
                return ServerFacts()
            evidence = "This PostgreSQL is in recovery."
            return ServerFacts(
                fault="replica", stops_all=self._server.is_cut_off, evidence=evidence
            )
        if scope := self._read_only_for(roles):
            # Only the server's own setting reaches connections that are already open.
            stops_all = scope == "the server" and all(self._roles.values())
            evidence = f"default_transaction_read_only is on for {scope}."
            return ServerFacts(fault="read-only", stops_all=stops_all, evidence=evidence)
        if self._standbys:
            names = one_line(self._standbys, 100)
            evidence = f"synchronous_standby_names is {names!r}, and no such standby is connected."
            return ServerFacts(fault="no-standby", evidence=evidence)
        return ServerFacts()

    def _read_only_for(self, roles: set[str]) -> str | None:
        """A role's setting overrides the database's, and the database's the server's."""
        if read_only := sorted(role for role in roles if self._roles.get(role)):
            return f"the role {one_line(read_only[0], 63)}"
        exempt = {role for role, is_read_only in self._roles.items() if not is_read_only}
        if exempt and roles <= exempt:  # Workers that are not listed may have such a role.
            return None
        if self._on_database is not None:
            return "the database" if self._on_database else None
        return "the server" if self._on_server else None
