"""The chosen paths of each job's data, for a history that stores no payloads."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from bqflow_widget.flow.data_paths import only_paths
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Snapshot
from bqflow_widget.histories.entries import fingerprint_of
from bqflow_widget.protocols.reading import Reader
from bqflow_widget.reading.payloads import read_payloads, with_payloads


def with_kept_data(
    flows: Mapping[int, Snapshot],
    stored: Mapping[int, Snapshot],
    paths: Sequence[str],
    reader: Reader,
) -> tuple[dict[int, Snapshot], set[int]]:
    """The flows with only these paths as data, and those of them whose data could not be read.

    `stored` has last versions that hold the paths. A job that is the same there is not read.
    """
    earlier = {key: job for flow in stored.values() for key, job in flow.jobs.items()}
    changed = [
        job
        for flow in flows.values()
        for key, job in flow.jobs.items()
        if key not in earlier or fingerprint_of(earlier[key]) != fingerprint_of(job)
    ]
    read = read_payloads(reader, changed)
    unread = {key for key, job in read.items() if job.state == "unavailable"}

    def trimmed(job: Job) -> Job:
        old = earlier.get(job.key)
        is_known = not job.has_payloads and old and old.created_at == job.created_at
        data = old.data if old and is_known else job.data
        return replace(job, data=only_paths(paths, data), result=None, has_payloads=False)

    def with_data(flow: Snapshot) -> Snapshot:
        jobs = with_payloads(list(flow.jobs.values()), read)
        return flow.model_copy(update={"jobs": {job.key: trimmed(job) for job in jobs}})

    return (
        {number: with_data(flow) for number, flow in flows.items()},
        {number for number, flow in flows.items() if not unread.isdisjoint(flow.jobs)},
    )
