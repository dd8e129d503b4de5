"""Flows that come from files."""

import os
from collections.abc import Callable

from bqflow_widget.api.flow import Flow
from bqflow_widget.errors import InvalidInput
from bqflow_widget.export.disk import PathLike, as_path, shown
from bqflow_widget.export.snapshot_file import read_snapshot
from bqflow_widget.flow.snapshot import Snapshot
from bqflow_widget.flow.wording import clock, named, one_line


def load(path: PathLike) -> Flow:
    """Opens a file that `flow.save()` wrote, in this release or any earlier one."""
    return Flow(read_snapshot(path))


def pinned(path: PathLike, job_id: str, queue: str | None, fetch: Callable[[], Flow]) -> Flow:
    """The flow in the file; or, if there is no file yet, what `fetch` gives, saved there."""
    path = as_path(path)
    if not os.path.lexists(path):
        flow = fetch()
        flow.save(path)
        return flow
    snapshot = read_snapshot(path)
    keys = _keys_of(snapshot, job_id, queue)
    if not keys:
        asked = f'"{one_line(job_id, 80)}"' + (f" in queue {one_line(queue, 80)}" if queue else "")
        raise InvalidInput(
            f"The pin {shown(path)} does not hold the job {asked}. It holds the flow of "
            f"{named(snapshot.jobs[snapshot.root])}, as of {clock(snapshot.captured_at)}. "
            "Pin to another path, or delete that file to read from the broker again."
        )
    start = snapshot.start if snapshot.start in keys else keys[0]
    return Flow(snapshot.model_copy(update={"start": start}))


def _keys_of(snapshot: Snapshot, job_id: str, queue: str | None) -> list[str]:
    return [
        job.key
        for job in snapshot.jobs.values()
        if job_id in (job.key, job.id, f"{job.queue}:{job.id}") and queue in (None, "", job.queue)
    ]
