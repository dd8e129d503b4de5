"""A job with its children, cut to a depth and a width, as `FlowProducer.getFlow` gives it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec import to_builtins
from pydantic_core import to_jsonable_python

from bqflow_widget.errors import JobNotFound
from bqflow_widget.flow.identity import as_linked
from bqflow_widget.flow.job import ABSENT, Job
from bqflow_widget.flow.wording import named, one_line
from bqflow_widget.protocols.reading import Reader

LARGEST_LIMIT = 500
MOST_NODES = 100_000
_LINES_SHOWN = 200


@dataclass(repr=False, eq=False)
class FlowNode:
    job: Job
    children: list["FlowNode"] = field(default_factory=list)

    @property
    def omitted(self) -> int:
        """How many of the job's children the limits left out."""
        return len(self.job.children) - len(self.children)

    def __repr__(self) -> str:
        return f"<FlowNode {named(self.job)}: {self.job.state}>"

    def walk(self) -> Iterator[tuple[int, "FlowNode"]]:
        pending = [(0, self)]
        while pending:
            depth, node = pending.pop()
            yield depth, node
            pending += [(depth + 1, child) for child in reversed(node.children)]


def flattened(root: FlowNode) -> dict[str, Any]:
    """For storing a tree that is too deep for recursion."""
    return {"walk": [(depth, node.job) for depth, node in root.walk()]}


def unflattened(walk: list[tuple[int, Job]]) -> FlowNode:
    path: list[FlowNode] = []
    for depth, job in walk:
        path[depth:] = [FlowNode(job)]
        if depth:
            path[depth - 1].children.append(path[depth])
    return path[0]


@dataclass(frozen=True, repr=False)
class FlowTree:
    """The answer to `get_flow`, with the target as it was asked for. False if not found."""

    job_id: str
    queue: str | None
    depth: int
    max_children: int
    root: FlowNode | None
    reason: str = ""
    """Why it was not found."""

    def __bool__(self) -> bool:
        return self.root is not None

    @property
    def target(self) -> str:
        queue = f" in {one_line(self.queue, 80)}" if self.queue else ""
        limits = f"depth {self.depth}, up to {self.max_children} children each"
        return f"{one_line(self.job_id, 80)}{queue} ({limits})"

    def walk(self) -> Iterator[tuple[int, FlowNode]]:
        """Every node with its depth, each followed by its descendants."""
        return self.root.walk() if self.root else iter(())

    def to_json(self) -> dict[str, Any]:
        """The target, and under `flow` the nested jobs, or None."""
        asked = {"id": self.job_id, "queueName": self.queue}
        limits = {"depth": self.depth, "maxChildren": self.max_children}
        path: list[dict[str, Any]] = []
        for depth, node in self.walk():
            fields = to_jsonable_python(to_builtins(node.job), inf_nan_mode="null")
            path[depth:] = [{"job": fields}]
            if node.omitted:
                path[depth]["omittedChildren"] = node.omitted
            if depth:
                path[depth - 1].setdefault("children", []).append(path[depth])
        return {**asked, **limits, "flow": path[0] if path else None}

    def __repr__(self) -> str:
        if not self:
            return f"Not found: {self.target}. {self.reason}"
        nodes = list(self.walk())
        lines = [
            f"{'  ' * depth}{named(node.job)}  {node.job.state}"
            + (f"  (+{node.omitted:,} not read)" if node.omitted else "")
            for depth, node in nodes[:_LINES_SHOWN]
        ]
        if len(nodes) > _LINES_SHOWN:
            lines.append(f"and {len(nodes) - _LINES_SHOWN:,} more in .walk()")
        return "\n".join([self.target, *lines])


def read_tree(
    reader: Reader, job_id: str, queue: str | None, depth: int, max_children: int
) -> tuple[FlowNode | None, str]:
    """The root, or why there is none. A child that is gone stays in the tree as `missing`."""
    try:
        root = FlowNode(reader.find(job_id, queue))
    except JobNotFound as error:
        return None, str(error)
    seen = {root.job.key}
    level = [root]
    for _ in range(depth):
        wanted: dict[str, FlowNode] = {}
        for node in level:
            for key in () if node.job.state in ABSENT else node.job.children[:max_children]:
                if key not in seen and len(seen) < MOST_NODES:
                    seen.add(key)
                    wanted[key] = node
        if not wanted:
            break
        parents = {key: parent.job for key, parent in wanted.items()}
        jobs = as_linked(reader.read(parents), parents)
        level = [FlowNode(jobs[key]) for key in wanted]
        for node, parent in zip(level, wanted.values(), strict=True):
            parent.children.append(node)
    return root, ""
