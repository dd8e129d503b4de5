"""New jobs and their links, checked but not yet sent; and what a broker's rules for them are."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from bqflow_widget.creation.checks import Check
from bqflow_widget.creation.problems import Path, Problem
from bqflow_widget.flow.job import Job, Policy
from bqflow_widget.flow.replays import ReplayMark

Method = Literal["add", "add_bulk", "add_chain", "add_bulk_then", "add_tree"]
METHODS: tuple[Method, ...] = get_args(Method)
POLICIES: tuple[Policy, ...] = get_args(Policy)


@dataclass(slots=True, eq=False, repr=False)
class NewJob:
    id: str
    """The user's `opts.jobId`, or else a new UUID."""
    name: str
    queue: str
    data: Any
    opts: dict[str, Any]
    """In FlowProducer's spelling, as the dialect's checks gave them, with queue defaults."""
    path: Path
    """Where the input has it."""
    parent: "NewJob | None" = None
    """Runs after this job. The final job of `add_bulk_then` is the parent of the others."""
    children: "list[NewJob]" = field(default_factory=list)
    previous: "NewJob | None" = None
    """Runs before this job, in `add_chain` and `add_tree`."""
    after: "Sequence[NewJob]" = ()
    """Others that it waits for, such as siblings. Only a replay has them."""
    origin: Job | None = None
    """The job that it replays, if that one's data may hold types that JSON lacks."""

    @property
    def policies(self) -> tuple[Policy, ...]:
        return tuple(policy for policy in POLICIES if self.opts.get(policy))

    def problem(self, text: str, *path: str | int) -> Problem:
        """Such as `job.problem("is taken", "opts", "jobId")`."""
        return Problem(text, *self.path, *path)


@dataclass(frozen=True, eq=False, repr=False)
class CreationPlan:
    method: Method
    jobs: Sequence[NewJob]
    """In the order of the input, so a job comes before those that are written inside it."""
    roots: Sequence[NewJob]
    """One for each flow: its top parent, or its first step."""
    notes: tuple[str, ...] = ()
    """What is legal, but probably not meant."""
    typed: bool | None = None
    """For a job with no `origin`: whether JSON that looks like a Date or binary data is one."""
    mark: ReplayMark | None = None
    """Only for a replay. It is stored in the same atomic write as the new jobs."""

    def children_first(self) -> Iterator[NewJob]:
        """Each parent straight after its children; the steps of a chain or tree in order."""
        if self.method in ("add_chain", "add_tree"):
            yield from self.jobs
            return
        backwards, pending = [], list(self.roots)
        while pending:
            backwards.append(job := pending.pop())
            pending += job.children
        yield from reversed(backwards)


@dataclass(frozen=True)
class Dialect:
    """What one kind of broker accepts. Checks raise `Problem`."""

    name: Check
    queue: Check
    options: Mapping[str, Check]
    """By FlowProducer's names, with `jobId` (which must give text) and the failure policies."""
    refused_options: Mapping[str, str]
    """Options that people will try, each with the reason why it cannot be used."""
    max_jobs: int
    max_depth: int
    """The most links from a root to a job written inside it. At most 500."""
    max_data_size: int
    max_total_data_size: int
    review: Callable[[CreationPlan], Sequence[str]]
    """Refuses what takes more than one value to see, such as a repeated id; gives the notes."""
    object_data: bool = True
    """Data must be an object, and is `{}` if left out. Otherwise it may be any JSON."""
    one_waiter: bool = False
    """Only one job can wait for another, so a tree whose root runs first cannot branch."""
    stores_types: bool = False
    """A replay can give it Dates and binary data."""
    any_integer: bool = False
    """Data may hold integers that JavaScript would round."""
