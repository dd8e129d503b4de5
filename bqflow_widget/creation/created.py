"""What a broker made of a plan."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from bqflow_widget.creation.plan import CreationPlan, Method, NewJob
from bqflow_widget.flow.wording import count, listed, one_line


class CreatedJob(NamedTuple):
    key: str
    id: str
    name: str
    queue: str
    children: tuple[str, ...]
    """The keys of its children. The steps of a chain or tree have none."""


@dataclass(frozen=True, repr=False)
class Created:
    """The jobs that one call added. `broker.flow(created.root)` reads them."""

    method: Method
    jobs: tuple[CreatedJob, ...]
    """In the order of the input."""
    roots: tuple[str, ...]
    """For each new flow, the key of its top parent or its first step."""
    notes: tuple[str, ...] = ()
    """What you should know, such as an option that can strand a parent."""
    deduplicated: tuple[str, ...] = ()
    """For each job that was not added, the key of the earlier job that stands in its place."""
    origins: tuple[str, ...] = ()
    """After a replay: for each of `jobs`, the key of the old job that it repeats."""

    @property
    def summary(self) -> str:
        added = len(self.jobs) - len(self.deduplicated)
        queues = [one_line(queue) for queue in dict.fromkeys(job.queue for job in self.jobs)]
        said = (
            f"Created {count(added, 'job')} in {listed(queues)}." if added else "Created nothing."
        )
        if self.deduplicated:
            said += f" Deduplicated {count(len(self.deduplicated), 'job')}."
        return said

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(job.key for job in self.jobs)

    @property
    def root(self) -> str | None:
        """The first of `roots`; None if an empty list was given."""
        return self.roots[0] if self.roots else None

    def to_json(self) -> Any:
        """The result in the shape that the FlowProducer method of the same name gives it."""
        ids = [job.id for job in self.jobs]
        if self.method == "add_bulk_then":
            return {"parallelIds": ids[:-1], "finalId": ids[-1]}
        if self.method in ("add_chain", "add_tree"):
            return {"jobIds": ids}
        nodes: dict[str, dict[str, Any]] = {}
        for job in reversed(self.jobs):
            nodes[job.key] = {"job": {"id": job.id, "name": job.name, "queueName": job.queue}}
            if job.children:
                nodes[job.key]["children"] = [nodes[child] for child in job.children]
        trees = [nodes[root] for root in self.roots]
        return trees[0] if self.method == "add" else trees

    def __repr__(self) -> str:
        roots = listed([one_line(root) for root in self.roots])
        start = f", {'root' if len(self.roots) == 1 else 'roots'} {roots}" if roots else ""
        added = count(len(self.jobs) - len(self.deduplicated), "job")
        head = f"<Created by {self.method}: {added}{start}>"
        return "\n".join([head, *self.notes])


def created_from(plan: CreationPlan, key: Callable[[NewJob], str], *notes: str) -> Created:
    jobs = tuple(
        CreatedJob(key(job), job.id, job.name, job.queue, tuple(map(key, job.children)))
        for job in plan.jobs
    )
    return Created(plan.method, jobs, tuple(map(key, plan.roots)), (*notes, *plan.notes))
