"""A public call as a value, so that one place can add to its result, or keep it."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import wraps
from itertools import tee
from typing import Any, Literal, NamedTuple, Protocol, TypeVar, cast

T = TypeVar("T")
_Method = TypeVar("_Method", bound=Callable[..., Any])

CallKind = Literal["read", "refresh", "write"]
"""A `refresh` is a read that is made to see what has changed, such as a wait."""

_HOOKS = ("self", "progress", "cancel")


class Call(NamedTuple):
    name: str
    """As the user types it, such as `flow` or `job.retry`."""
    arguments: Mapping[str, Any]
    """All that decides the result, after cleaning. What is None or empty may be left out."""
    kind: CallKind = "read"


class Caller(Protocol):
    def call(self, call: Call, work: Callable[[], T]) -> T:
        """The result of `work`, which asks the broker. That must be facts, not a live object."""


def leave_result(interrupt: BaseException, result: object) -> None:
    """For work that has a result even when it is interrupted, so that this can be kept."""
    vars(interrupt)["bqflow_result"] = result


def interrupted_result(interrupt: BaseException) -> object:
    return vars(interrupt).get("bqflow_result")


def public_call(kind: CallKind) -> Callable[[_Method], _Method]:
    """Sends a method through its object's `_door`, with the arguments as they were given."""

    def decorate(method: _Method) -> _Method:
        signature = inspect.signature(method)

        @wraps(method)
        def through_door(self: Any, *args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(self, *args, **kwargs)
            arguments = {}
            for name, value in bound.arguments.items():
                if isinstance(value, Iterator):
                    bound.arguments[name], value = tee(value)
                if name not in _HOOKS and value is not signature.parameters[name].default:
                    arguments[name] = value.strip() if isinstance(value, str) else value
            door: Caller = self._door
            call = Call(method.__name__, arguments, kind)
            return door.call(call, lambda: method(*bound.args, **bound.kwargs))

        return cast(_Method, through_door)

    return decorate
