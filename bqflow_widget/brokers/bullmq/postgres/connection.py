"""One connection to PostgreSQL: many statements in a round trip, bounded in time, never resent.

psycopg's cursors are not used: they cannot be cancelled, and wait for ever on a frozen server.
"""

import json
import selectors
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer

from bqflow_widget.brokers.bullmq.postgres.address import Address
from bqflow_widget.brokers.bullmq.postgres.failures import Refusal
from bqflow_widget.brokers.bullmq.postgres.login import log_in
from bqflow_widget.errors import BrokerUnavailable, InvalidInput
from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.wording import one_line
from bqflow_widget.protocols.task import CANCEL_CHECK_SECONDS, Task

Rows = list[tuple[Any, ...]]

_GRACE_SECONDS = 0.5
"""The server's own time-out comes first, and leaves nothing running."""
_ROWS = pq.ExecStatus.TUPLES_OK
_FAILED = pq.ExecStatus.FATAL_ERROR
_END = pq.ExecStatus.PIPELINE_SYNC


class Statement(NamedTuple):
    sql: str
    values: Sequence[object] = ()
    """For $1, $2 and so on. A list or a dict is sent as JSON."""
    take: Callable[[Rows], None] | None = None
    """Gets the rows in place of the caller, while the server works on the next statement."""


class Connection:
    """For one thread at a time. After any exception it must be closed, not used again."""

    def __init__(self, address: Address, timeout: float, task: Task) -> None:
        self._timeout = timeout
        self._name = address.server
        self._driver = task.call(lambda: log_in(address, timeout), psycopg.Connection.close)
        self._wire = self._driver.pgconn
        self._wire.enter_pipeline_mode()
        self.is_encrypted = self._wire.ssl_in_use

    @property
    def announced_pid(self) -> int:
        """The server process that the login named. A pooler makes one up."""
        return self._wire.backend_pid

    def is_usable(self) -> bool:
        """An idle connection that has something to read was closed by the server."""
        return not self._ready(selectors.EVENT_READ, 0)

    def close(self) -> None:
        self._driver.close()

    def ask(self, statements: Sequence[Statement], task: Task) -> list[Rows]:
        """The rows of each statement. Raises `Refusal` for the first that the server refuses."""
        encoded = [(sql.encode(), list(map(_encoded, values))) for sql, values, _ in statements]
        answers: list[Rows] = []
        failed = []
        try:
            for sql, values in encoded:
                self._wire.send_query_params(sql, values)
            self._wire.pipeline_sync()
            for place, result in enumerate(self._results(task)):
                failed += [result] if result.status == _FAILED else []
                answers.append(self._rows(result))
                if not failed and (take := statements[place].take):
                    take(answers[place])
                    answers[place] = []
        except psycopg.OperationalError as error:
            said = one_line(str(error)).rstrip(".")
            raise BrokerUnavailable(
                f"The connection was lost to {self._name}: {said}. Try again."
            ) from None
        if failed:
            raise Refusal(failed[0])
        return answers

    def _results(self, task: Task) -> Iterator[pq.abc.PGresult]:
        wire = self._wire
        while True:
            deadline = time.monotonic() + self._timeout + _GRACE_SECONDS
            while (unsent := wire.flush()) or wire.is_busy():
                task.check()
                if time.monotonic() > deadline:
                    raise BrokerUnavailable(
                        f"{self._name} did not answer within {self._timeout:g} s. "
                        + advise("Try again, or raise {timeout}.")
                    )
                writing = selectors.EVENT_WRITE if unsent else 0
                if self._ready(selectors.EVENT_READ | writing, CANCEL_CHECK_SECONDS):
                    wire.consume_input()
            if wire.status != pq.ConnStatus.OK:
                raise psycopg.OperationalError(wire.get_error_message())
            if (result := wire.get_result()) is not None:
                if result.status == _END:
                    return
                yield result

    def _ready(self, events: int, seconds: float) -> bool:
        with selectors.DefaultSelector() as selector:
            selector.register(self._wire.socket, events)
            return bool(selector.select(seconds))

    def _rows(self, result: pq.abc.PGresult) -> Rows:
        if result.status != _ROWS:
            return []
        loader = Transformer(self._driver)
        loader.set_pgresult(result)
        return loader.load_rows(0, result.ntuples, tuple)


def _encoded(value: object) -> bytes | None:
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value)
    if "\0" in text:  # libpq would cut the text short there.
        raise InvalidInput("PostgreSQL cannot store the character U+0000. Take it out.")
    return text.encode(errors="replace")
