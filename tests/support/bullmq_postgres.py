"""Drives BullMQ on a real PostgreSQL, with the same methods as on Redis."""

import re
from contextlib import contextmanager
from pathlib import Path

import psycopg

from bqflow_widget.demo.postgres import postgres_server
from tests.support.bullmq import Driver

TABLES = ("job", "job_dependency", "job_log", "event", "meta", "dedup", "rate_limit", "scheduler")
_MANUAL = (
    (Path(__file__).parents[2] / "docs/bullmq.md").read_text("utf-8").replace("oncall", "guest")
)
READ_GRANTS, WRITE_GRANTS = re.findall(r"```sql\n(.*?)```", _MANUAL, re.DOTALL)
_THE_JOB = "queue || ':' || id = %s"
_COLUMNS = {"processedOn": "processed_at_ms", "finishedOn": "finished_at_ms", "name": "name"}
# What differs from one run to the next.
_CONTENTS = "SELECT (to_jsonb(own) - 'seq' - 'created_at_ms' - %s)::text FROM {} own"


class PostgresDriver(Driver):
    storage = "postgres"

    def __init__(self, server, schema="bullmq", **connection):
        self.server, self.major, self.schema, self.url = server, 6, schema, server.url
        self.prefix = None
        self.db = psycopg.connect(server.url, autocommit=True, options=f'-c search_path="{schema}"')
        self._start({"connectionString": server.url, "schema": schema, **connection})

    @property
    def redis(self):
        raise AttributeError("A test that is about Redis itself takes the fixture redis_bull.")

    def close(self):
        self._stop()
        self.db.close()

    def reset(self):
        self._brokers.close()
        self.js("await reset()")
        self.flush()

    def sql(self, text, *values):
        cursor = self.db.execute(text, values or None)
        return cursor.fetchall() if cursor.description is not None else []

    def connect(self, url=None, **settings):
        return super().connect(url, **{"schema": self.schema, **settings})

    def user(self, grants=READ_GRANTS):
        """The URL of a role with these grants."""
        if self.sql("SELECT FROM pg_roles WHERE rolname = 'guest'"):
            self.sql("DROP OWNED BY guest")
            # The role outlives the test that changed it.
            self.sql("ALTER ROLE guest PASSWORD 'open'; ALTER ROLE guest RESET ALL")
        else:
            self.sql("CREATE ROLE guest LOGIN PASSWORD 'open'")
        self.sql(grants)
        return self.url.replace("bqflow@", "guest:open@")

    def add(self, *flows):
        super().add(*flows)
        # As autovacuum would. With no statistics, BullMQ's own queries crawl in a large table.
        if self.sql("SELECT FROM job OFFSET 400 LIMIT 1"):
            self.sql("ANALYZE job, job_dependency, event")

    def qualified(self, queue="q"):
        return queue

    def flush(self):
        numbering = self.sql("SELECT sequencename FROM pg_sequences WHERE sequencename ~ '_jid_'")
        drops = "".join(f"DROP SEQUENCE IF EXISTS {name};" for (name,) in numbering)
        self.sql(f"{drops} TRUNCATE {', '.join(TABLES)}, dedup_next, metrics")

    def job_keys(self):
        return {key for (key,) in self.sql("SELECT queue || ':' || id FROM job")}

    def has_pending(self, queues):
        pending = "state IN ('waiting', 'active', 'delayed')"
        return bool(self.sql(f"SELECT FROM job WHERE queue = ANY (%s) AND {pending}", list(queues)))

    def delivered(self):
        found = self.sql("SELECT child_key FROM job_dependency WHERE status = 'processed'")
        return [key for (key,) in found]

    def has_children(self, key):
        own = "SELECT FROM job_dependency WHERE parent_queue || ':' || parent_id = %s"
        return bool(self.sql(own, key))

    def exists(self, *keys):
        return len(self.job_keys().intersection(keys))

    def evict(self, *keys):
        self.sql("DELETE FROM job WHERE queue || ':' || id = ANY (%s)", list(keys))

    def stored(self, key, field):
        return self.sql(f"SELECT {_COLUMNS[field]} FROM job WHERE {_THE_JOB}", key)[0][0]

    def store(self, key, field, value):
        self.sql(f"UPDATE job SET {_COLUMNS[field]} = %s WHERE {_THE_JOB}", value, key)

    def is_locked(self, key):
        now = "extract(epoch FROM clock_timestamp()) * 1000"
        return bool(self.sql(f"SELECT FROM job WHERE {_THE_JOB} AND locked_until_ms > {now}", key))

    def unlock(self, key):
        self.sql(f"UPDATE job SET locked_until_ms = 1 WHERE {_THE_JOB}", key)

    def checks_stalls(self, queue="q"):
        return bool(
            self.sql("SELECT FROM meta WHERE (queue, field) = (%s, 'stalled-check')", queue)
        )

    def forget_stall_check(self, queue="q"):
        self.sql("DELETE FROM meta WHERE (queue, field) = (%s, 'stalled-check')", queue)

    def contents(self):
        rows = {
            table: self.sql(_CONTENTS.format(table), "id" if table == "event" else "")
            for table in TABLES
        }
        return {table: sorted(found) for table, found in rows.items() if found}

    def _worker_connections(self):
        named = "SELECT pid FROM pg_stat_activity WHERE application_name !~ '^(bqflow.*)?$'"
        return set(self.sql(named))


@contextmanager
def driving_postgres(server, **settings):
    driver = PostgresDriver(server, **settings)
    try:
        driver.js("await reset()")  # It answers once BullMQ has made its schema.
        yield driver
    finally:
        driver.close()


@contextmanager
def driven_postgres(*flags):
    with (
        postgres_server("-c", "autovacuum=off", "-c", "max_connections=300", *flags) as server,
        driving_postgres(server) as driver,
    ):
        yield driver
