"""The one way from a public method to the broker. The history and investigations attach here."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar, cast

from bqflow_widget.api.flow import Flow, analysis_of
from bqflow_widget.errors import BrokerUnavailable
from bqflow_widget.histories.earlier_runs import usual_times, with_earlier_runs
from bqflow_widget.histories.outages import pointer_to_history
from bqflow_widget.protocols.calls import Call, Caller
from bqflow_widget.protocols.reading import Backend, UsualTimes

if TYPE_CHECKING:
    from bqflow_widget.histories.queries import Queries

T = TypeVar("T")

_is_inside = ContextVar("is_inside_a_call", default=False)


class Door:
    """A broker shares its door with the lists, job handles and repairs that it gives."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.source = backend.source
        self.recorder: Caller | None = None
        self.history: Queries | None = None

    @property
    def usual(self) -> UsualTimes | None:
        return usual_times(self.history, self.source.address) if self.history else None

    def call(self, call: Call, work: Callable[[], T]) -> T:
        def ask_broker() -> T:
            token = _is_inside.set(True)
            try:
                result = work()
            finally:
                _is_inside.reset(token)
            return cast(T, self.with_earlier_runs(result)) if isinstance(result, Flow) else result

        # A read that another call makes, as to guard a write, always goes to the broker.
        if _is_inside.get():
            return ask_broker()
        try:
            return self.recorder.call(call, ask_broker) if self.recorder else ask_broker()
        except BrokerUnavailable as error:
            if self.history:
                pointer = pointer_to_history(self.history, self.source.address, call)
                error.args = (error.message + pointer,)
            raise

    def with_earlier_runs(self, flow: Flow) -> Flow:
        if self.history is None:
            return flow
        return Flow(with_earlier_runs(analysis_of(flow).snapshot, self.history))


class HasDoor:
    """The base of every broker, for code that is handed one and must not import its class."""

    _door: Door


def door_of(broker: HasDoor) -> Door:
    return broker._door
