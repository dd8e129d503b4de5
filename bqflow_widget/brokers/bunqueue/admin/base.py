"""What the groups of methods share: typed replies, checked arguments and recorded writes."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, ConfigDict, TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel, to_snake

from bqflow_widget.actions.guard import Guard, Write, with_polling
from bqflow_widget.brokers.bunqueue.backend import BunqueueBackend
from bqflow_widget.brokers.bunqueue.dialect import queue_name
from bqflow_widget.brokers.bunqueue.replies import Reply
from bqflow_widget.brokers.bunqueue.request import Request
from bqflow_widget.brokers.bunqueue.requests import Requests
from bqflow_widget.brokers.bunqueue.tcp import Tcp
from bqflow_widget.brokers.bunqueue.write_connection import WriteConnection
from bqflow_widget.creation.checks import Check, checked
from bqflow_widget.creation.problems import Problem, written
from bqflow_widget.errors import MalformedReply
from bqflow_widget.flow.job import Value
from bqflow_widget.flow.wording import one_line
from bqflow_widget.protocols.task import Task

T = TypeVar("T")

Duration = float | timedelta
"""Milliseconds, or a `timedelta`."""


def _from_milliseconds(value: object) -> object:
    return value / 1000 if isinstance(value, int | float) and abs(value) < 1e300 else value


Milliseconds = Annotated[timedelta, BeforeValidator(_from_milliseconds)]


class Answer(Value):
    """Part of a reply. Fields that a later broker adds are left out."""

    model_config = ConfigDict(extra="ignore", alias_generator=to_camel, validate_by_name=True)


class Routes:
    _guard: Guard
    _writes: WriteConnection
    _backend: BunqueueBackend

    def _requests(self) -> Requests:
        return self._backend.reader(Task()).requests

    def _get(self, shape: type[T], route: str, *keys: str, **fields: str | int) -> T:
        request = Request(route, lambda reply: parsed(shape, reply, *keys), **fields)
        return self._requests().ask(request)

    def _of_queue(self, shape: type[T], queue: object, route: str, *keys: str, **fields: int) -> T:
        name = queue_argument(queue)
        return self._get(shape, "/queues/{queue}" + route, *keys, queue=name, **fields)

    @contextmanager
    def _writing(self, action: str, queue: object) -> Iterator[Write]:
        """A write whose `target` is a queue, checked and cleaned."""
        with self._guard.write(action, _for_record(queue)) as write:
            write.target = queue_argument(queue)
            yield write

    def _call(
        self, write: Write, send: Callable[[Tcp], T], look: Callable[[], T | None] | None = None
    ) -> T:
        """If the reply is lost, `look` looks for the effect."""
        with self._writes.verified() as tcp:
            return write.send(lambda: send(tcp), look and with_polling(look))

    def _send(self, write: Write, cmd: str, holds: Callable[[], bool], **fields: Any) -> None:
        """A command on the target queue, whose effect `holds` can see."""
        write.arguments = as_typed(fields.get("config", fields))
        self._call(
            write,
            lambda tcp: tcp.call(cmd, queue=write.target, **fields),
            lambda: {} if holds() else None,
        )

    def _configure(self, write: Write, cmd: str, route: str, config: Reply) -> None:
        """Sends some of a queue's settings, which the broker merges into the rest."""

        def holds() -> bool:
            now = self._of_queue(Reply, write.target, route, "config")
            return all(now.get(name) == value for name, value in config.items())

        self._send(write, cmd, holds, config=config)
        write.message = "Saved; the other settings are as they were."


def parsed(shape: type[T], reply: Any, *keys: str) -> T:
    """The part of a reply that `keys` lead to."""
    for key in keys:
        if not isinstance(reply, dict) or key not in reply:
            raise MalformedReply(f"The broker's reply has no {written(keys)}. Is it Bunqueue?")
        reply = reply[key]
    try:
        value: T = _adapter(shape).validate_python(reply)  # type: ignore[arg-type]
    except ValidationError as error:
        # The error's own text quotes the reply, which may hold a webhook's URL.
        first = error.errors()[0]
        place = written((*keys, *first["loc"])) or "its top"
        raise MalformedReply(
            f"The broker's reply is not as Bunqueue 2.8 and 2.9 give it, at {place}: "
            f"{one_line(first['msg'])}."
        ) from None
    return value


@cache
def _adapter(shape: type) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def queue_argument(queue: object) -> str:
    name: str = checked(queue_name, queue.strip() if isinstance(queue, str) else queue, "queue")
    return name


def _for_record(queue: object) -> str:
    """What is not a queue's name may be data that was given in its place."""
    try:
        return queue_argument(queue)
    except Problem:
        return ""


def given(checks: Mapping[str, Check], arguments: Mapping[str, object]) -> dict[str, Any]:
    """Of a method's `locals()`: those that `checks` has and are not None, checked, in camelCase."""
    return {
        key: checked(check, value, to_snake(key))
        for key, check in checks.items()
        if (value := arguments[to_snake(key)]) is not None
    }


def as_typed(fields: Mapping[str, object]) -> str:
    """For the record."""
    return ", ".join(f"{to_snake(name)}={value!r}" for name, value in fields.items())
