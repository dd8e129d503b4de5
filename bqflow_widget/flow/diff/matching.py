"""Which job of one flow is which job of another."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

from msgspec.structs import replace

from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.pipelines import (
    are_named_alike,
    by_first_word,
    names_of,
    own_words,
    shape_of,
    without,
)

_Pair = tuple[Job, Job]
_CANONICAL = json.JSONEncoder(sort_keys=True, default=str)
_NUMBERED = re.compile(r"[0-9a-f]*\d[0-9a-f]*")


def is_same_flow(before: Graph, after: Graph) -> bool:
    """Ids alone do not settle it: a pipeline may choose the same ones for each run."""
    later, root = after.jobs, before.snapshot.root
    # A watch that saw the flow finish and be removed knows little more of it than its keys.
    if root == after.snapshot.root and "missing" in (before.jobs[root].state, later[root].state):
        return True
    return any(
        key in later and job.created_at == later[key].created_at and job.name == later[key].name
        for key, job in before.jobs.items()
        if job.created_at or job.name
    )


def are_runs_of_one_pipeline(before: Graph, after: Graph) -> bool:
    """By their names with numbers ignored, or by their queues and shape."""
    if _agree_in_names(before, after):
        return True
    shape = shape_of(before)
    return shape == shape_of(after) and (
        shape.is_telling or are_named_alike(names_of(before), names_of(after))
    )


def match_by_place(before: Graph, after: Graph) -> dict[str, str]:
    """Pairs the roots, and then the neighbours of each pair that are named alike."""
    matched = {before.snapshot.root: after.snapshot.root}
    roots = before.jobs[before.snapshot.root], after.jobs[after.snapshot.root]
    is_named_by_run = _pattern(roots[0].name) != _pattern(roots[1].name)
    taken = set(matched.values())
    queue = list(matched.items())
    for old_key, new_key in queue:
        for old_side, new_side in ((before.before, after.before), (before.after, after.after)):
            olds = [before.jobs[key] for key in old_side(old_key) if key not in matched]
            news = [after.jobs[key] for key in new_side(new_key) if key not in taken]
            pairs = _pairs(olds, news) if olds and news else []
            if is_named_by_run and len(pairs) < min(len(olds), len(news)):
                pairs += _renamed_pairs(*_without_namesakes(pairs, olds, news), roots)
            for old, new in pairs:
                if old.key not in matched and new.key not in taken:
                    matched[old.key] = new.key
                    taken.add(new.key)
                    queue.append((old.key, new.key))
    return matched


def canonical(value: Any) -> str:
    """Equal for equal payloads, whatever their key order, and even if they hold NaN."""
    return _CANONICAL.encode(value)


def _agree_in_names(before: Graph, after: Graph) -> bool:
    old, new = (graph.jobs[graph.snapshot.root] for graph in (before, after))
    old_steps, new_steps = (_step_patterns(graph) for graph in (before, after))
    shared, fewest = len(old_steps & new_steps), min(len(old_steps), len(new_steps))
    if _pattern(old.name) == _pattern(new.name):
        return old.queue == new.queue or shared > 0 or not fewest
    if old.queue == new.queue:
        return 2 * shared >= max(len(old_steps), len(new_steps))
    return shared > 1 and old_steps == new_steps


def _pairs(olds: list[Job], news: list[Job]) -> list[_Pair]:
    pairs = _paired_by(_queue_and_name, olds, news, _namesakes)
    olds, news = _without_namesakes(pairs, olds, news)
    # A step may have moved to another queue, or carry the run's number in its name.
    for trait in (_name, _queue_and_pattern):
        pairs += _paired_by(trait, *_left(pairs, olds, news), _if_single)
    return pairs


def _renamed_pairs(olds: list[Job], news: list[Job], roots: _Pair) -> list[_Pair]:
    """Steps that are named after their run, as `fetch:acme` is after `sync:acme`."""

    def masked(jobs: list[Job], own: Job, other: Job) -> list[Job]:
        words = own_words(own.name, other.name)
        return [replace(job, name=without(words, job.name)) for job in jobs]

    olds, news = masked(olds, *roots), masked(news, *reversed(roots))
    pairs = _paired_by(_queue_and_name, olds, news, _namesakes)
    olds, news = _without_namesakes(pairs, olds, news)
    pairs += _paired_by(lambda job: (job.queue, by_first_word(job.name)), olds, news, _if_single)
    # A queue tells which step a job is, unless the flow uses it for everything.
    olds, news = (
        [j for j in side if j.queue != roots[0].queue] for side in _left(pairs, olds, news)
    )
    return pairs + _paired_by(lambda job: job.queue, olds, news, _if_single)


def _without_namesakes(
    pairs: list[_Pair], olds: list[Job], news: list[Job]
) -> tuple[list[Job], list[Job]]:
    """A job whose namesakes found a counterpart is other work, and not a renamed step."""
    paired = {_queue_and_name(job) for pair in pairs for job in pair}
    return (
        [job for job in olds if _queue_and_name(job) not in paired],
        [job for job in news if _queue_and_name(job) not in paired],
    )


def _namesakes(olds: list[Job], news: list[Job]) -> list[_Pair]:
    """Siblings of one name are told apart by their data, then their ids, then their order."""
    if pairs := _if_single(olds, news):
        return pairs
    # What all of a run's siblings share, such as its date, says nothing about which is which.
    shared = _shared_fields(olds) | _shared_fields(news)

    def own_data(job: Job) -> str:
        return canonical(
            {name: value for name, value in _fields(job).items() if name not in shared}
        )

    # Once the data has told some apart, those that are left with other data are other work.
    return _paired_by(own_data, olds, news, _by_id_or_order) or _by_id_or_order(olds, news)


def _by_id_or_order(olds: list[Job], news: list[Job]) -> list[_Pair]:
    pairs = _if_single(olds, news) or _paired_by(lambda job: job.id, olds, news, _if_single)
    if len(pairs) < min(len(olds), len(news)):
        old_rest, new_rest = (sorted(side, key=_creation) for side in _left(pairs, olds, news))
        pairs += zip(old_rest, new_rest, strict=False)
    return pairs


def _if_single(olds: list[Job], news: list[Job]) -> list[_Pair]:
    return [(olds[0], news[0])] if len(olds) == len(news) == 1 else []


def _paired_by(
    trait: Callable[[Job], Hashable],
    olds: list[Job],
    news: list[Job],
    pair: Callable[[list[Job], list[Job]], list[_Pair]],
) -> list[_Pair]:
    groups: defaultdict[Hashable, tuple[list[Job], list[Job]]] = defaultdict(lambda: ([], []))
    for side, jobs in enumerate((olds, news)):
        for job in jobs:
            groups[trait(job)][side].append(job)
    return [each for group in groups.values() if all(group) for each in pair(*group)]


def _left(pairs: list[_Pair], olds: list[Job], news: list[Job]) -> tuple[list[Job], list[Job]]:
    old_keys, new_keys = {old.key for old, _ in pairs}, {new.key for _, new in pairs}
    return (
        [job for job in olds if job.key not in old_keys],
        [job for job in news if job.key not in new_keys],
    )


def _fields(job: Job) -> dict[str, Any]:
    return job.data if isinstance(job.data, dict) else {"": job.data}


def _shared_fields(jobs: list[Job]) -> set[str]:
    first, *others = [_fields(job) for job in jobs if job.has_payloads] or [{}]
    return {
        name
        for name, value in first.items()
        if others and all(name in other and other[name] == value for other in others)
    }


def _creation(job: Job) -> float:
    return job.created_at.timestamp() if job.created_at else 0


def _name(job: Job) -> str:
    return job.name


def _queue_and_name(job: Job) -> tuple[str, str]:
    return job.queue, job.name


def _queue_and_pattern(job: Job) -> tuple[str, str]:
    return job.queue, _pattern(job.name)


def _pattern(name: str) -> str:
    return _NUMBERED.sub("#", name[:300])


def _step_patterns(graph: Graph) -> set[str]:
    names = {job.name for key, job in graph.jobs.items() if key != graph.snapshot.root}
    return {_pattern(name) for name in names if name}
