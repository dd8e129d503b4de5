"""Reads the arguments of the five ways to add a flow."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from inspect import signature
from itertools import pairwise
from typing import Any

from bqflow_widget.creation import checks
from bqflow_widget.creation.data import DataReader
from bqflow_widget.creation.ids import new_ids
from bqflow_widget.creation.json_text import parse_json
from bqflow_widget.creation.plan import METHODS, CreationPlan, Dialect, Method, NewJob
from bqflow_widget.creation.problems import (
    Path,
    Problem,
    expected,
    quoted,
    unknown_key,
    written,
)
from bqflow_widget.flow.wording import listed

_JOB_KEYS = dict.fromkeys(["name", "queueName", "data", "opts", "children"])


def make_plan(dialect: Dialect, method: str, arguments: Sequence[object]) -> CreationPlan:
    """Raises `Problem` at the first fault. An argument may be JSON text; none is changed."""
    known: Method = checks.checked(checks.one_of(*METHODS), method, "method")
    planner = _Planner(dialect)
    names = list(signature(read := getattr(planner, known)).parameters)
    if known == "add" and len(arguments) == 1:
        arguments = [*arguments, None]
    if len(arguments) != len(names):
        raise Problem(f"{known} takes {listed(names)}, but got {len(arguments)} arguments")
    values = [parse_json(value) if isinstance(value, str) else value for value in arguments]
    roots = read(*values)
    plan = CreationPlan(known, planner.jobs, roots)
    return replace(plan, notes=(*planner.notes, *dialect.review(plan)))


def refuse_repeated_ids(plan: CreationPlan, *, per_queue: bool = False) -> None:
    first: dict[tuple[str, str], NewJob] = {}
    for job in plan.jobs:
        if "jobId" in job.opts:
            other = first.setdefault((job.queue if per_queue else "", job.id), job)
            if other is not job:
                place = written(other.path) or "the root"
                raise job.problem(f"{quoted(job.id)} is also the id of {place}", "opts", "jobId")


class _Planner:
    def __init__(self, dialect: Dialect) -> None:
        self.jobs: list[NewJob] = []
        self.notes: list[str] = []
        self._dialect = dialect
        self._ids = new_ids()
        self._list = partial(checks.checked, partial(checks.items, most=dialect.max_jobs))
        self._options = checks.fields(dialect.options, refused=dialect.refused_options)
        self._data = DataReader(
            dialect.max_data_size, dialect.max_total_data_size, any_integer=dialect.any_integer
        )
        self._defaults: dict[str, dict[str, Any]] = {}
        self._queues: dict[str, str] = {}
        self._seen: dict[int, tuple[object, NewJob]] = {}

    def add(self, tree: object, options: object) -> list[NewJob]:
        if options is not None:
            read = checks.fields({"queuesOptions": self._queue_defaults})
            self._defaults = read(options).get("queuesOptions", {})
        root = self._tree(tree, (), 0, children_first=True)
        self.notes += [
            f"queuesOptions names {quoted(queue)}, but no job is in that queue."
            for queue in self._defaults
            if queue not in self._queues
        ]
        return [root]

    def add_bulk(self, trees: object) -> list[NewJob]:
        return [
            self._tree(tree, ("trees", index), 0, children_first=True)
            for index, tree in enumerate(self._list(trees, "trees"))
        ]

    def add_chain(self, steps: object) -> list[NewJob]:
        jobs = self._steps(steps, "steps")
        for earlier, later in pairwise(jobs):
            later.previous = earlier
        return jobs[:1]

    def add_bulk_then(self, parallel: object, final: object) -> list[NewJob]:
        children = self._steps(parallel, "parallel")
        last = self._step(final, ("final",))
        last.children = children
        for child in children:
            child.parent = last
        return [last]

    def add_tree(self, tree: object) -> list[NewJob]:
        return [self._tree(tree, (), 0, children_first=False)]

    def _queue_defaults(self, value: object) -> dict[str, dict[str, Any]]:
        if not isinstance(value, Mapping):
            raise expected("an object with options for each queue", value)
        defaults = {}
        for queue, options in value.items():
            if not isinstance(queue, str):
                raise expected("keys that are text", queue)
            defaults[queue] = checks.checked(self._options, options, queue)
            if "jobId" in defaults[queue]:
                raise Problem("an id belongs to one job, so cannot be a default", queue, "jobId")
        return defaults

    def _steps(self, steps: object, name: str) -> list[NewJob]:
        found = self._list(steps, name)
        return [self._step(step, (name, index)) for index, step in enumerate(found)]

    def _step(self, node: Any, path: Path) -> NewJob:
        job = self._job(node, path)
        if node.get("children") is not None and self._list(node["children"], *path, "children"):
            raise job.problem("a step cannot have children; use add or add_tree", "children")
        return job

    def _tree(self, node: Any, path: Path, depth: int, *, children_first: bool) -> NewJob:
        if depth > self._dialect.max_depth:
            raise Problem(f"is more than {self._dialect.max_depth} levels below the root", *path)
        if id(node) in self._seen:
            place = written(self._seen[id(node)][1].path) or "the root"
            raise Problem(
                f"is the same object as {place}. A job has one place in a flow; "
                "to run it twice, copy it",
                *path,
            )
        job = self._job(node, path)
        # Keeping the node stops a generator's next one from taking its address.
        self._seen[id(node)] = node, job
        if (below := node.get("children")) is None:
            return job
        for index, child in enumerate(self._list(below, *path, "children")):
            inner = self._tree(
                child, (*path, "children", index), depth + 1, children_first=children_first
            )
            if children_first:
                inner.parent = job
                job.children.append(inner)
            else:
                inner.previous = job
        return job

    def _job(self, node: object, path: Path) -> NewJob:
        if len(self.jobs) >= self._dialect.max_jobs:
            raise Problem(
                f"More than {self._dialect.max_jobs:,} jobs, which is the limit for one call. "
                "Split the work into several flows."
            )
        if not isinstance(node, dict | Mapping):
            raise expected("a job (an object with a name and a queueName)", node, *path)
        if not node.keys() <= _JOB_KEYS.keys():
            stray = next(key for key in node if key not in _JOB_KEYS)
            raise unknown_key(stray, _JOB_KEYS, self._dialect.options).within(*path)
        key = "name"
        try:
            name = self._dialect.name(_required(node, key))
            key = "queueName"
            queue = self._queue(_required(node, key))
            key = "data"
            data = self._job_data(node.get(key))
            key = "opts"
            opts = {} if node.get(key) is None else self._options(node[key])
        except Problem as problem:
            raise problem.within(*path, key) from None
        if queue in self._defaults:
            opts = self._defaults[queue] | opts
        job = NewJob(opts.get("jobId") or next(self._ids), name, queue, data, opts, path)
        if opts and len(policies := job.policies) > 1:
            raise job.problem(f"{listed(policies, 4)} exclude each other; choose one", "opts")
        self.jobs.append(job)
        return job

    def _queue(self, value: object) -> str:
        if isinstance(value, str) and value in self._queues:
            return self._queues[value]
        queue: str = self._dialect.queue(value)
        self._queues[queue] = queue
        return queue

    def _job_data(self, value: object) -> Any:
        if value is None:
            return {}
        if self._dialect.object_data and not isinstance(value, dict | Mapping):
            raise expected('an object, such as {"value": …}', value)
        return self._data(value)


def _required(node: Mapping[str, object], key: str) -> object:
    if (value := node.get(key)) is None:
        raise Problem("is required")
    return value
