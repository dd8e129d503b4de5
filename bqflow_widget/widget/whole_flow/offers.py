"""Previews each operation on whole flows, together with the call that does what it says."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from bqflow_widget.actions.job_changes import is_another
from bqflow_widget.actions.preview import Preview
from bqflow_widget.api.broker import Broker, flow_remover, replayer
from bqflow_widget.api.flow import Flow
from bqflow_widget.api.repair import Repair
from bqflow_widget.api.replaying import checked_replay_options
from bqflow_widget.protocols.task import OnProgress, Task
from bqflow_widget.widget.panel_requests import FlowRequest


class Offer(NamedTuple):
    preview: Preview
    send: Callable[..., object]
    """Takes `progress`, `cancel` and the form's settings. It does no more than the preview says."""
    repair: Repair | None = None
    replaced_by: str | None = None
    """For a replay, the key of the latest copy that the flow already has."""

    @property
    def steps(self) -> int:
        return len(self.repair.steps) if self.repair else 0


def repair_offer(
    broker: Broker, request: FlowRequest, progress: OnProgress, cancel: threading.Event
) -> Offer:
    repair: Repair
    if request.earlier:
        repair = request.earlier[-1].remaining(progress=progress, cancel=cancel)
    else:
        repair = broker.repair(request.target, progress=progress, cancel=cancel)
    return Offer(repair.preview, lambda **how: repair.run(confirm=True, **how), repair)


def replay_offer(
    broker: Broker,
    flow: Flow,
    task: Task,
    *,
    jobs: dict[str, Any],
    unfinished_only: bool,
    again: bool,
) -> Offer:
    replay = replayer(
        broker, flow, checked_replay_options(flow, None, jobs, unfinished_only, None, again)
    )
    preview = replay.preview(task)
    return Offer(preview, lambda **_: replay.send(True), replaced_by=replay.replaced_by)


def removal_offer(
    broker: Broker, flow: Flow, progress: OnProgress, cancel: threading.Event
) -> Offer:
    """Of the flow as it is now, with any jobs that it has gained. A reused id is refused."""
    now = broker.refresh(flow, progress=progress, cancel=cancel)
    is_same = now.root.key == flow.root.key and not is_another(flow.root, now.root)
    removal = flow_remover(broker, now if is_same else flow)
    preview = removal.preview(Task(progress, cancel))
    return Offer(preview, lambda **how: removal.send(True, Task(**how)))
