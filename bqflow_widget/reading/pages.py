"""Collects the jobs of a cursor's pages."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from bqflow_widget.flow.gaps import ReadGap, gaps_in
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.protocols.reading import ScanPage, Search


@dataclass
class Collected:
    jobs: dict[str, Job] = field(default_factory=dict)
    """The last reading of each."""
    notes: list[Finding] = field(default_factory=list)
    queues: list[str] = field(default_factory=list)
    total: int = 0
    """How many jobs there were to look at."""
    is_cut: bool = False
    """There were more jobs than were asked for."""

    @property
    def search(self) -> Search:
        return Search(list(self.jobs.values()), self.notes, self.queues)

    @property
    def is_capped(self) -> bool:
        """Whether our limit or the cursor's own left jobs out."""
        return self.is_cut or ReadGap.CAP in gaps_in(self.notes)


def collect(
    pages: Iterable[ScanPage],
    most: int | None = None,
    on_page: Callable[[ScanPage], object] = lambda _: None,
) -> Collected:
    found = Collected()
    for page in pages:
        found.notes += page.notes
        found.queues += page.queues
        found.total = page.total or found.total
        for job in page.jobs:
            if job.state == "missing":
                continue
            if len(found.jobs) == most and job.key not in found.jobs:
                found.is_cut = True
                break
            found.jobs[job.key] = job
        on_page(page)
        if found.is_cut:
            break
    return found
