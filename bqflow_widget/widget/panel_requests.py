"""What one panel asks another to show."""

from dataclasses import dataclass
from typing import Literal

from bqflow_widget.api.flow import Flow
from bqflow_widget.api.repair import RepairResult, RepairTarget
from bqflow_widget.creation.plan import Method
from bqflow_widget.errors import InvalidInput


@dataclass(eq=False)
class Prefill:
    """A text for the Create tab to start from."""

    text: str
    note: str
    method: Method = "add"


Operation = Literal["repair", "replay", "remove_flow"]


@dataclass(eq=False)
class FlowRequest:
    """An operation on whole flows that the user wants to see the preview of."""

    operation: Operation
    target: RepairTarget
    key: str | None = None
    """For a replay, the job to correct."""
    earlier: tuple[RepairResult, ...] = ()
    """For a repair, the stopped runs that it continues."""

    @property
    def flow(self) -> Flow:
        if not isinstance(self.target, Flow):
            raise InvalidInput(f"{self.operation} takes one flow.")
        return self.target
