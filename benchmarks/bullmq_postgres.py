"""Loading a BullMQ flow from PostgreSQL, against Node's getFlow (limits raised) plus getState."""

from collections.abc import Iterator
from functools import partial

import psycopg

from benchmarks.bullmq_loading import load_seconds, official_seconds, why_seconds
from benchmarks.floors import on_postgres
from benchmarks.measuring import Row, beside_the_floor, faster, medians
from tests.support.bullmq_postgres import driven_postgres


def measure() -> Iterator[Row]:
    with driven_postgres() as bull, psycopg.connect(bull.url, autocommit=True) as link:
        bull.stuck_large_flow()
        bull.sql("VACUUM ANALYZE")
        broker = bull.connect()
        load = partial(load_seconds, broker, key=bull.key("report", "reports"))
        ours, verdict, theirs = medians(
            load, partial(why_seconds, broker, prefix=""), partial(official_seconds, bull)
        )
        yield faster("`why` on 10,000 jobs in PostgreSQL, against Node's load", verdict, theirs, 20)
        yield faster("Load 10,000 jobs from PostgreSQL, against Node's load", ours, theirs, 10)
        yield beside_the_floor(load, partial(on_postgres, link))
