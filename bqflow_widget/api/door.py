"""The one way from a public method to the broker. The history attaches here."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar, cast

from bqflow_widget.api.flow import Flow, analysis_of
from bqflow_widget.histories.earlier_runs import usual_times, with_earlier_runs
from bqflow_widget.protocols.calls import Call
from bqflow_widget.protocols.reading import Backend, UsualTimes

if TYPE_CHECKING:
    from bqflow_widget.histories.queries import Queries

T = TypeVar("T")


class Door:
    """A broker shares its door with the lists, job handles and repairs that it gives."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.history: Queries | None = None

    @property
    def usual(self) -> UsualTimes | None:
        return usual_times(self.history, self.backend.source.address) if self.history else None

    def call(self, call: Call, work: Callable[[], T]) -> T:
        result = work()
        return cast(T, self.with_earlier_runs(result)) if isinstance(result, Flow) else result

    def with_earlier_runs(self, flow: Flow) -> Flow:
        if self.history is None:
            return flow
        return Flow(with_earlier_runs(analysis_of(flow).snapshot, self.history))


class HasDoor:
    """The base of every broker, for code that is handed one and must not import its class."""

    _door: Door


def door_of(broker: HasDoor) -> Door:
    return broker._door
