"""Finds jobs that wait for each other. Iterative, since a chain can be very long."""

from collections.abc import Iterator, Mapping, Sequence

Links = Mapping[str, Sequence[str]]


def find_cycles(before: Links, after: Links) -> list[tuple[str, ...]]:
    """The strongly connected groups, each sorted. `after` is `before` reversed."""
    blocked = _never_runnable(before, after)
    finished: list[str] = []
    unvisited = set(blocked)
    for key in blocked:
        finished.extend(_depth_first(key, before, unvisited))
    unvisited = set(blocked)
    groups = [tuple(sorted(_depth_first(key, after, unvisited))) for key in reversed(finished)]
    return sorted(g for g in groups if len(g) > 1 or (g and g[0] in before[g[0]]))


def _never_runnable(before: Links, after: Links) -> list[str]:
    """What is left once every job that could run has been taken away: seldom anything."""
    waiting = {key: len(needs) for key, needs in before.items()}
    runnable = [key for key in after if key not in waiting]
    for key in runnable:
        for waiter in after.get(key, ()):
            waiting[waiter] -= 1
            if not waiting[waiter]:
                runnable.append(waiter)
    return [key for key, left in waiting.items() if left]


def _depth_first(start: str, links: Links, unvisited: set[str]) -> Iterator[str]:
    """Yields each job after all those that it leads to."""
    if start not in unvisited:
        return
    unvisited.remove(start)
    path = [(start, iter(links.get(start, ())))]
    while path:
        key, rest = path[-1]
        following = next((other for other in rest if other in unvisited), None)
        if following is None:
            path.pop()
            yield key
        else:
            unvisited.remove(following)
            path.append((following, iter(links.get(following, ()))))
