"""What one panel asks another to show."""

from dataclasses import dataclass
from typing import Literal

from bqflow_widget.api.flow import Flow
from bqflow_widget.api.repair import RepairTarget
from bqflow_widget.creation.plan import Method
from bqflow_widget.errors import InvalidInput


@dataclass(eq=False)
class Prefill:
    """A text for the Create tab to start from."""

    text: str
    note: str
    method: Method = "add"


FlowWriteKind = Literal["repair", "replay", "remove_flow"]


@dataclass(eq=False)
class FlowRequest:
    """Asks for the preview of a repair, a replay or a removal."""

    kind: FlowWriteKind
    target: RepairTarget
    key: str | None = None
    """For a replay, the job to correct."""

    @property
    def flow(self) -> Flow:
        if not isinstance(self.target, Flow):
            raise InvalidInput(f"{self.kind} takes one flow.")
        return self.target
