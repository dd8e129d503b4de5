"""Many small reads at once, over TCP if that is in use."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Generic, TypeVar

from bqflow_widget.brokers.bunqueue.http import Params
from bqflow_widget.brokers.bunqueue.ids import queue_path
from bqflow_widget.brokers.bunqueue.replies import Reply
from bqflow_widget.brokers.bunqueue.requests import FAILED_READ, Requests
from bqflow_widget.errors import BqflowError

K = TypeVar("K")
T = TypeVar("T")


@dataclass
class Question(Generic[T]):
    command: Reply
    path: Callable[[], str] | None
    """None if only TCP can answer."""
    pick: Callable[[Any], T]
    params: Params = field(default_factory=dict)


def ask_all(requests: Requests, questions: Mapping[K, Question[T]]) -> dict[K, T | BqflowError]:
    """An answer or an error for each. One that needs TCP is left out if that is not in use."""

    def answer(question: Question[T]) -> list[T | BqflowError]:
        try:
            if by_tcp := requests.ask_tcp(question.command, lambda r: [question.pick(r)]):
                return [*by_tcp]
            if question.path:
                return [requests.get(question.path(), question.pick, **question.params)]
        except FAILED_READ as error:
            return [error]
        return []

    answers = requests.side_by_side(answer, list(questions.values()))
    return {key: found[0] for key, found in zip(questions, answers, strict=True) if found}


def stall_question(queue: str) -> Question[timedelta | None]:
    """How long a job of the queue may go without a heartbeat. None if that is not checked."""

    def interval(reply: Any) -> timedelta | None:
        config = reply["config"]
        return timedelta(milliseconds=config["stallInterval"]) if config["enabled"] else None

    command = {"cmd": "GetStallConfig", "queue": queue}
    return Question(command, lambda: queue_path(queue, "/stall-config"), interval)
