"""Compares job data, and writes an edit so that all the rest stays as the broker stores it."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from bqflow_widget.actions.js_json import stringify
from bqflow_widget.creation.problems import Path, written
from bqflow_widget.creation.typed_values import bytes_in, is_buffer
from bqflow_widget.flow.masking import mask_payload
from bqflow_widget.flow.wording import one_line

Encoded = TypeVar("Encoded")

NOTHING: Any = object()
"""In place of a member that one side lacks."""
_MOST_LINES = 40


class Change(NamedTuple):
    path: Path
    old: Any
    new: Any


def same(one: Any, other: Any) -> bool:
    """Equal as JSON. A large number is a float by one route and an integer by another."""
    return next(changes(one, other), None) is None


def changes(old: Any, new: Any, path: Path = ()) -> Iterator[Change]:
    if is_buffer(old) != is_buffer(new) and bytes_in(old) == bytes_in(new) is not None:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from changes(old.get(key, NOTHING), new.get(key, NOTHING), (*path, key))
    elif isinstance(old, list) and isinstance(new, list):
        yield from _list_changes(old, new, path)
    elif not _same_scalar(old, new):
        yield Change(path, old, new)


def _same_scalar(old: Any, new: Any) -> bool:
    kinds = {type(old), type(new)}
    if kinds == {int, float}:
        return abs(old) < 1e308 > abs(new) and float(old) == float(new)
    return len(kinds) == 1 and bool(old == new)


def _list_changes(old: list[Any], new: list[Any], path: Path) -> Iterator[Change]:
    """Their common end is left out, so that one insertion is one change."""
    end = 0
    if len(old) != len(new):
        while end < min(len(old), len(new)) and same(old[-1 - end], new[-1 - end]):
            end += 1
    for index in range(max(len(old), len(new)) - end):
        before, after = (side[index] if index < len(side) - end else NOTHING for side in (old, new))
        yield from changes(before, after, (*path, index))


def overwrites(seen: Any, now: Any, new: Any) -> bool:
    """Whether writing `new` would undo any part of the change from `seen` to `now`."""
    if same(seen, now):
        return False
    if all(isinstance(each, dict) for each in (seen, now, new)):
        return any(
            overwrites(seen.get(key, NOTHING), now.get(key, NOTHING), new.get(key, NOTHING))
            for key in seen | now
        )
    return not same(now, new)


def described_changes(old: Any, new: Any) -> list[str]:
    """A line for each, such as `data.gateway: "backup" → "primary"`."""
    found = changes(old, new, ("data",))
    lines = [_line(change) for change in islice(found, _MOST_LINES)]
    rest = sum(1 for _ in found)
    return [*lines, f"and {rest:,} more"] if rest else lines


def _line(change: Change) -> str:
    place = written(change.path)
    field = ".".join(map(str, change.path))

    def shown(value: Any) -> str:
        return one_line(stringify(mask_payload(value, field)), 120)

    if change.old is NOTHING:
        return f"{place}: added, {shown(change.new)}"
    if change.new is NOTHING:
        return f"{place}: deleted, was {shown(change.old)}"
    return f"{place}: {shown(change.old)} → {shown(change.new)}"


class Encoding(Protocol, Generic[Encoded]):
    """How a broker stores data. An `Encoded` is one whole value in that form."""

    def value(self, stored: Encoded) -> Any:
        """As the user is shown it. `NOTHING` for a member that JSON leaves out."""

    def members(self, stored: Encoded) -> dict[str, Encoded] | list[Encoded] | None: ...

    def object(self, members: Mapping[str, Encoded]) -> Encoded: ...

    def array(self, items: Sequence[Encoded]) -> Encoded: ...

    def typed(self, value: Any, replaced: Encoded | None) -> Encoded | None:
        """The value in a type that JSON lacks, if that is what it stands for."""

    def scalar(self, value: Any) -> Encoded: ...


def edited(new: Any, stored: Encoded | None, encoding: Encoding[Encoded]) -> Encoded:
    """`new`, encoded, with the stored form of every part that it has in common with `stored`."""
    if stored is not None and same(encoding.value(stored), new):
        return stored
    if (typed := encoding.typed(new, stored)) is not None:
        return typed
    members = None if stored is None else encoding.members(stored)
    if isinstance(new, dict):
        return _edited_object(new, members if isinstance(members, dict) else {}, encoding)
    if isinstance(new, list):
        before = _counterparts(new, members if isinstance(members, list) else [], encoding)
        return encoding.array([edited(*pair, encoding) for pair in zip(new, before, strict=True)])
    return encoding.scalar(new)


def _edited_object(
    new: dict[str, Any], old: dict[str, Encoded], encoding: Encoding[Encoded]
) -> Encoded:
    members = {key: edited(item, old.get(key), encoding) for key, item in new.items()}
    unseen = {k: v for k, v in old.items() if k not in new and encoding.value(v) is NOTHING}
    members |= unseen
    # The stored order holds, and new keys go last.
    return encoding.object({key: members[key] for key in old | members if key in members})


def _counterparts(
    new: list[Any], old: list[Encoded], encoding: Encoding[Encoded]
) -> list[Encoded | None]:
    """Items that only moved find their stored form; the others pair up in order."""
    places: defaultdict[str, deque[int]] = defaultdict(deque)
    for index, stored in enumerate(old):
        value = encoding.value(stored)
        places[stringify(None if value is NOTHING else value)].append(index)
    found = [equal.popleft() if (equal := places[stringify(item)]) else None for item in new]
    spare = iter(sorted(set(range(len(old))).difference(found)))
    paired = (next(spare, None) if index is None else index for index in found)
    return [None if index is None else old[index] for index in paired]
