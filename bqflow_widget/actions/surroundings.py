"""Fresh reads of the jobs around the one that is acted on."""

from collections.abc import Iterable

from bqflow_widget.actions.writer import Writer, WriteRules
from bqflow_widget.errors import ActionRefused
from bqflow_widget.flow.job import BLOCKED, Job
from bqflow_widget.flow.wording import named, one_line
from bqflow_widget.protocols.reading import Backend
from bqflow_widget.protocols.task import Task


class Surroundings:
    """Reads each job once, for one plan. An unreadable job refuses the action."""

    def __init__(self, backend: Backend, writer: Writer) -> None:
        self.reader = backend.reader(Task(), payloads=False)
        self.rules = backend.source.rules
        self.writer = writer
        self._jobs: dict[str, Job] = {}

    @property
    def write_rules(self) -> WriteRules:
        return self.writer.write_rules

    def linked(self, job: Job, keys: Iterable[str]) -> list[Job]:
        """The jobs with these keys, which `job` refers to."""
        return self._read(dict.fromkeys(keys, job))

    def children(self, parents: Iterable[Job]) -> list[Job]:
        return self._read({key: parent for parent in parents for key in parent.children})

    def parent(self, job: Job) -> Job | None:
        return self.linked(job, [job.parent])[0] if job.parent else None

    def unmet(self, job: Job) -> list[Job]:
        return [needed for needed in self.linked(job, job.depends_on) if not needed.succeeded]

    def _read(self, wanted: dict[str, Job]) -> list[Job]:
        if new := {key: job for key, job in wanted.items() if key not in self._jobs}:
            self._jobs.update(self.reader.read(new))
        jobs = [self._jobs[key] for key in wanted]
        for job in jobs:
            if job.state == "unavailable":
                raise ActionRefused(
                    f"What would follow cannot be told, because {named(job)} cannot be read: "
                    f"{one_line(job.reason or '').rstrip('.')}."
                )
        return jobs


def awaits(waiter: Job | None, job: Job) -> bool:
    return waiter is not None and waiter.state == BLOCKED and job.key in waiter.depends_on
