"""Sends BullMQ's own statements as one transaction, which tests its conditions under row locks.

All of it, with its COMMIT, goes in one round trip: no lock is held while the server waits for us.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from bqflow_widget.brokers.bullmq.official import official_source
from bqflow_widget.brokers.bullmq.postgres.connection import Rows, Statement
from bqflow_widget.brokers.bullmq.postgres.database import COMMIT, Database
from bqflow_widget.brokers.bullmq.postgres.failures import LOCKED, NOT_ALLOWED, Refusal
from bqflow_widget.errors import ActionRefused, BrokerError, BrokerUnavailable
from bqflow_widget.protocols.task import Task

_BEGIN = Statement("BEGIN ISOLATION LEVEL READ COMMITTED")
# Shorter than the server's wait before it ends a deadlock, so that we give way, and no worker.
_GIVE_WAY = Statement("SET LOCAL lock_timeout = 500")
_UNMET, _UNSTORABLE = "BQ001", "22P05"
_TEST = "SELECT set_config('bqflow.holds', coalesce(({}), false)::text, true)"
_STOP_UNLESS_IT_HOLDS = f"""
    DO $$ BEGIN IF current_setting('bqflow.holds') <> 'true' THEN
        RAISE EXCEPTION 'bqflow: a job changed before a write, which was not made'
        USING ERRCODE = '{_UNMET}', DETAIL = '{{}}';
    END IF; END $$
"""


class Condition(NamedTuple):
    sql: str
    """An expression that must be true."""
    values: Sequence[object]
    otherwise: str


def official(command: str, *values: object) -> Statement:
    """One of the statements that BullMQ's clients send."""
    return Statement(_command(command), values)


def run_if(
    database: Database,
    locks: Sequence[Statement],
    conditions: Sequence[Condition],
    calls: Sequence[Statement],
) -> list[Rows]:
    """Each call's rows, if all conditions hold once the locks are taken."""
    statements = [_BEGIN, database.settings(), _GIVE_WAY, *locks]
    for number, condition in enumerate(conditions):
        statements.append(Statement(_TEST.format(condition.sql), condition.values))
        statements.append(Statement(_STOP_UNLESS_IT_HOLDS.format(number)))
    try:
        connection = database.take(Task())
    except BrokerUnavailable as error:
        raise ActionRefused("Nothing was changed. " + error.message) from error
    try:
        answers = connection.ask([*statements, *calls, COMMIT], Task())
    except BaseException as error:
        connection.close()
        if isinstance(error, Refusal):
            raise _declined(error, conditions) from None
        raise
    database.pool.give_back(connection)
    return answers[len(statements) : -1]


def _declined(refusal: Refusal, conditions: Sequence[Condition]) -> Exception:
    if refusal.code == _UNMET:
        return ActionRefused(conditions[int(refusal.detail)].otherwise)
    said = {
        LOCKED: "a worker is changing the same jobs, so try again",
        NOT_ALLOWED: f"{refusal}. `bqflow doctor` lists the grants that this role lacks",
        _UNSTORABLE: "PostgreSQL cannot store the character U+0000",
    }.get(refusal.code, str(refusal))
    return BrokerError(f"PostgreSQL refused the write: {said}.", said)


@cache
def _command(name: str) -> str:
    return official_source("postgres", "commands", f"{name}.sql")
