"""Counts the jobs of flows that a history has no record of, for as long as it keeps flows."""

from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sql

from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.flow.wording import clock, count, sentences
from bqflow_widget.histories.database import Database
from bqflow_widget.histories.schema import missed_jobs


class Missed(NamedTuple):
    jobs: int = 0
    failed: int = 0
    """How many of those had failed."""

    def note(self, last_at: datetime | None = None) -> Finding:
        return ReadGap.MISSED.note(
            sentences(
                f"The history missed {count(self.jobs, 'job')} that ended and left the broker "
                f"before the monitor could read {'it' if self.jobs == 1 else 'them'}.",
                f"{self.failed:,} had failed." if self.failed else "",
                f"The last miss was at {clock(last_at)}." if last_at else "",
                "Some flows are not recorded, or lack jobs.",
                "To keep jobs longer, give removeOnComplete and removeOnFail an age, or turn them "
                "off.",
            )
        )


def add(database: Database, address: str, at: datetime, missed: Missed) -> None:
    with database.writing() as connection:
        connection.execute(missed_jobs.insert().values(broker=address, at=at, **missed._asdict()))


def notes_on(
    database: Database, address: str | None, since: datetime | None, *, only_failed: bool
) -> list[Finding]:
    """A job that completed is no gap in a list that has no finished flows."""
    own = missed_jobs.c
    query = sql.select(sql.func.sum(own.jobs), sql.func.sum(own.failed), sql.func.max(own.at))
    query = query.where(own.broker == address) if address else query
    query = query.where(own.at >= since) if since else query
    query = query.where(own.failed > 0) if only_failed else query
    with database.reading() as connection:
        jobs, failed, last_at = connection.execute(query).one()
    return [Missed(int(jobs), int(failed)).note(last_at)] if jobs else []
