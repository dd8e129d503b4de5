"""What an action may read while it is being planned."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from bqflow_widget.errors import ActionRefused
from bqflow_widget.flow.identity import as_linked
from bqflow_widget.flow.job import PRESENT, Job
from bqflow_widget.flow.snapshot import Rules
from bqflow_widget.flow.wording import named, one_line
from bqflow_widget.protocols.action import WriteRules
from bqflow_widget.protocols.reading import Reader, Search


class PlanContext:
    """Reads related jobs, each once. A job that cannot be read raises `ActionRefused`."""

    def __init__(self, reader: Reader, rules: Rules, write_rules: WriteRules) -> None:
        self.reader = reader
        self.rules = rules
        self.write_rules = write_rules
        self._jobs: dict[str, Job] = {}
        self._by_link: dict[tuple[str, str], Job] = {}
        self._blocked: Search | None = None
        self._waiters: defaultdict[str, list[Job]] = defaultdict(list)

    def know(self, jobs: Iterable[Job]) -> None:
        """Adds jobs that were read a moment ago, so that they are not read again."""
        self._jobs.update((job.key, job) for job in jobs if job.state in PRESENT or job.succeeded)

    def read(self, wanted: Mapping[str, Job | None]) -> list[Job]:
        known = {key: self._known(key, referrer) for key, referrer in wanted.items()}
        new = {key: wanted[key] for key, job in known.items() if job is None}
        found = self.reader.read(new) if new else {}
        for key, job in found.items():
            referrer = new[key]
            # Whether a missing job had succeeded shows only when it is read through its parent.
            if job.state != "missing" or (referrer and referrer.parent == key):
                self._jobs[key] = job
            if referrer:
                self._by_link[key, referrer.key] = job
        jobs = {key: job or found[key] for key, job in known.items()}
        return list(as_linked(jobs, wanted).values())

    def _known(self, key: str, referrer: Job | None) -> Job | None:
        job = self._jobs.get(key)
        if referrer is None or referrer.parent == key or (job and job.parent == referrer.key):
            return job
        depends_on_link = job is None or job.state == "missing" or key in referrer.children
        return self._by_link.get((key, referrer.key)) if depends_on_link else job

    def children(self, parents: Iterable[Job]) -> list[Job]:
        """Without the jobs that a parent lists, but that do not name it."""
        wanted = {key: job for job in parents for key in job.children}
        jobs = self._readable(wanted)
        return [job for job in jobs if job.state == "missing" or job.parent == wanted[job.key].key]

    def parent(self, job: Job) -> Job | None:
        return self._readable({job.parent: job})[0] if job.parent else None

    def unmet(self, job: Job) -> list[Job]:
        needed = self._readable(dict.fromkeys(job.depends_on, job))
        return [other for other in needed if not other.succeeded]

    def waiters(self, keys: Collection[str]) -> Search:
        """Blocked jobs that depend on any of these. Their own parents may be left out."""
        if self._blocked is None:
            self._blocked = self.reader.blocked_jobs(next(iter(keys)))
            for job in self._blocked.jobs:
                for key in job.depends_on:
                    self._waiters[key].append(job)
        found = {job.key: job for key in sorted(keys) for job in self._waiters[key]}
        return self._blocked._replace(jobs=list(found.values()))

    def _readable(self, wanted: Mapping[str, Job]) -> list[Job]:
        for job in (jobs := self.read(wanted)):
            if job.state == "unavailable":
                raise ActionRefused(
                    f"The effect of this action cannot be checked, because {named(job)} cannot "
                    f"be read: {one_line(job.reason or '').rstrip('.')}."
                )
        return jobs
