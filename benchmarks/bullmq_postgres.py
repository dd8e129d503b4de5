"""Loading a BullMQ flow from PostgreSQL, against Node's getFlow (limits raised) plus getState."""

from collections.abc import Iterator
from functools import partial

import psycopg

from benchmarks.bullmq_loading import load_seconds, official_seconds, why_seconds
from benchmarks.floors import on_postgres
from benchmarks.measuring import Row, faster, medians, no_slower
from tests.support.bullmq_postgres import driven_postgres


def measure() -> Iterator[Row]:
    with driven_postgres() as bull, psycopg.connect(bull.url, autocommit=True) as link:
        bull.stuck_large_flow()
        bull.sql("VACUUM ANALYZE")
        broker = bull.connect()
        load, verdict, floor, theirs = medians(
            partial(load_seconds, broker, key=bull.key("report", "reports")),
            partial(why_seconds, broker, prefix=""),
            partial(on_postgres, link),
            partial(official_seconds, bull),
        )
    yield faster("`why` on 10,000 jobs in PostgreSQL, against Node's load", verdict, theirs, 20)
    yield faster("Load 10,000 jobs from PostgreSQL, against Node's load", load, theirs, 10)
    yield no_slower("That load, against the floor", load, floor, 1.3)
    yield faster("The floor, against Node's load", floor, theirs, None)
