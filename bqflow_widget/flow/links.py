"""Compares the two ends of each link between a parent and a child."""

from collections.abc import Iterator, Mapping
from itertools import filterfalse, takewhile
from typing import Literal, NamedTuple

from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.job import ABSENT, UNFINISHED, Job

Kind = Literal["disowned", "unlisted", "unawaited", "tolerated", "overtaken", "detached"]
BROKEN: frozenset[Kind] = frozenset({"disowned", "unlisted", "unawaited"})


class OddLink(NamedTuple):
    """A link that is not simply "the parent waits for this child".

    - disowned: the parent lists the child, which names another parent or none.
    - unlisted: the child names a parent that does not list it.
    - unawaited: the parent does not wait for the child, and nothing explains why.
    - tolerated: the child's own policy let the parent go.
    - overtaken: a sibling's `continueParentOnFailure` let the parent go.
    - detached: a finished child that was dropped when a sibling was detached.
    """

    kind: Kind
    parent: Job
    child: Job


def tolerates_failure(child: Job) -> bool:
    """Whether the child's policy lets its parent run if the child fails."""
    return bool(child.policies) and "failParentOnFailure" not in child.policies


def is_tolerated_failure(child: Job, parent_key: str | None) -> bool:
    """Whether this is a failed child of that parent, whose policy lets the parent run."""
    is_child = parent_key is not None and child.parent == parent_key
    return is_child and child.state == "failed" and tolerates_failure(child)


def holds_up_retry(child: Job) -> bool:
    """Whether the child must complete before its failed parent is run again."""
    fails_parent = child.state == "failed" and "failParentOnFailure" in child.policies
    return fails_parent or child.state in UNFINISHED


def odd_links_in(graph: Graph) -> Iterator[OddLink]:
    jobs = graph.jobs
    if graph.tree is None:
        yield from odd_links(jobs)
        return
    # In a tree both ends agree, so only a parent that stopped waiting for a child is odd.
    for parent in graph.jobs_to_check:
        if parent.children != parent.depends_on:
            yield from _from_above(parent, [jobs[child] for child in graph.before(parent.key)])


def odd_links(jobs: Mapping[str, Job]) -> Iterator[OddLink]:
    listed: set[str] = set()
    for parent in jobs.values():
        if parent.children:
            children = [jobs[key] for key in dict.fromkeys(parent.children) if key in jobs]
            own = [child.key for child in children if child.parent == parent.key]
            listed.update(own)
            if len(own) < len(children) or parent.children != parent.depends_on:
                yield from _from_above(parent, children)
    for child in map(jobs.__getitem__, filterfalse(listed.__contains__, jobs)):
        if (named := jobs.get(child.parent or "")) and named.state not in ABSENT:
            let_go = "removeDependencyOnFailure" in child.policies
            yield OddLink("tolerated" if let_go else "unlisted", named, child)


def _from_above(parent: Job, children: list[Job]) -> Iterator[OddLink]:
    awaited = set(parent.depends_on)
    # An early release lets go of every child so far, and a step job may then be given more.
    so_far = children if parent.deferrals or not awaited else []
    earlier = {child.key: child for child in takewhile(lambda c: c.key not in awaited, so_far)}
    # A child that is gone or was not read may be the one that had the policy.
    overtaken = (not awaited and len(children) < len(set(parent.children))) or any(
        c.state in ABSENT or "continueParentOnFailure" in c.policies for c in earlier.values()
    )
    for child in children:
        if child.state not in ABSENT and child.parent != parent.key:
            yield OddLink("disowned", parent, child)
        elif child.key in awaited:
            continue
        elif _was_let_go(child):
            yield OddLink("tolerated", parent, child)
        elif overtaken and child.key in earlier:
            yield OddLink("overtaken", parent, child)
        elif child.succeeded or child.state in ABSENT:
            yield OddLink("detached", parent, child)
        else:
            yield OddLink("unawaited", parent, child)


def _was_let_go(child: Job) -> bool:
    """Whether the child has had a tolerated failure. It may have been retried since."""
    if child.state == "missing":
        return child.has_failed
    # With conflicting policies, any of them may be the one that the broker applied.
    if not tolerates_failure(child) and len(child.policies) <= 1:
        return False
    return (
        child.state == "failed"
        or not child.timeline_complete
        or any(entry.state == "failed" for entry in child.timeline)
    )
