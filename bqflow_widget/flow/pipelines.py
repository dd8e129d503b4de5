"""Which flows are runs of one pipeline, when a job's name may hold a customer or a date."""

import re
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

from bqflow_widget.flow.graph import Graph

ANY = "*"
"""Stands for the part of a name that varies."""

_LONGEST_NAME = 100
_STEPS_KEPT = 30
_FEWEST_VARIED_NAMES = 3
_WORD = re.compile(r"[^\W_]+")
_FIRST_WORD = re.compile(r"[^\W_]+[\W_]")
_LAST_WORD = re.compile(r"[\W_][^\W_]+$")
_NAMESPACE = re.compile(r"[^:/]+[:/]")
_SEVERAL = re.compile(r"\*(?:[\W_]+\*)+")


class Shape(NamedTuple):
    """A flow's queues and which waits for which, however many jobs each has."""

    root_queue: str
    links: tuple[tuple[str, str], ...]

    @property
    def is_telling(self) -> bool:
        """Every flow that stays in one queue has the same shape."""
        return any(earlier != later for earlier, later in self.links)


class Names(NamedTuple):
    root: str
    steps: Sequence[str]
    """A sample, with one name for each first word."""


def shape_of(graph: Graph) -> Shape:
    jobs = graph.jobs
    links = {
        (jobs[earlier].queue, job.queue)
        for key, job in jobs.items()
        for earlier in graph.before(key)
    }
    # A job that the broker has removed may have no queue.
    return Shape(jobs[graph.snapshot.root].queue, tuple(sorted(filter(all, links))))


def names_of(graph: Graph) -> Names:
    root = graph.jobs[graph.snapshot.root]
    names = {job.name[:_LONGEST_NAME] for job in graph.jobs.values() if job is not root} - {""}
    sample = {by_first_word(name): name for name in sorted(names)}
    return Names(root.name[:_LONGEST_NAME], list(sample.values())[:_STEPS_KEPT])


def are_named_alike(one: Names, other: Names) -> bool:
    """As `sync:acme` and `sync:initech` are, or flows whose steps are."""
    namespace = _NAMESPACE.match(one.root)
    if namespace and other.root.startswith(namespace[0]):
        return True
    if _half_shared(*({by_first_word(name) for name in side.steps} for side in (one, other))):
        return True
    own, others = own_words(one.root, other.root), own_words(other.root, one.root)
    return _half_shared(
        {without(own, name) for name in one.steps}, {without(others, name) for name in other.steps}
    )


def are_named_by_run(root_names: Collection[Hashable]) -> bool:
    """A few names that keep recurring are a few pipelines, which merely share their queues."""
    return len(set(root_names)) >= max(_FEWEST_VARIED_NAMES, len(root_names) / 5)


def by_first_word(name: str) -> str:
    """Makes `fetch:*` of `fetch:acme`, and leaves a single word as it is."""
    word = _FIRST_WORD.match(name)
    return word[0] + ANY if word else name


def by_last_word(name: str) -> str:
    word = _LAST_WORD.search(name[-_LONGEST_NAME:])
    return ANY + word[0] if word else name


def own_words(name: str, other: str) -> set[str]:
    return set(_WORD.findall(name)) - set(_WORD.findall(other))


def without(words: Collection[str], name: str) -> str:
    masked = _WORD.sub(lambda word: ANY if word[0] in words else word[0], name[:_LONGEST_NAME])
    return _SEVERAL.sub(ANY, masked)


def _half_shared(one: set[str], other: set[str]) -> bool:
    return bool(one) and 2 * len(one & other) >= max(len(one), len(other))
