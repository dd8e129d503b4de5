"""Checks unfinished jobs and their links without building them: by script, or with a pipeline."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

import msgpack

from bqflow_widget.brokers.bullmq.redis.connection import Command, NodeConnection, Refusal
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.flow.grouping import slices

_SCRIPT = files(__package__).joinpath("check_jobs.lua").read_bytes()
_SLICE = 200
"""Jobs in one run of the script, which then holds Redis for about two milliseconds."""
_FIELDS = ("name", "timestamp", "opts", "defa", "parentKey")
_CHILDREN_AT_ONCE = 20_000
_SET_PAGE = 2000
_LEVELS_CLIMBED = 32


@dataclass
class Checked:
    suspects: list[str] = field(default_factory=list)
    """Malformed, marked to fail, orphaned, blocked on nothing, or waiting for another's child."""
    awaited: list[str] = field(default_factory=list)
    """Children that exist and name their waiter. Their states have not been looked at."""
    parents: dict[str, str] = field(default_factory=dict)
    """Of the jobs that have both a parent and children, which alone can be in a cycle."""


def check_jobs(caller: Caller, keys: Sequence[str], *, blocked: bool) -> Iterator[Checked]:
    for group in caller.by_slot(keys):
        left = group
        if caller.server.runs_scripts:
            checked, left = _by_script(caller, group, blocked)
            yield checked
        if left:
            yield from _by_pipeline(caller, left, blocked)


def in_cycles(caller: Caller, known: Mapping[str, str]) -> list[str]:
    """A job of each cycle above these jobs, and of each chain that is too long to climb."""
    parents: dict[str, str | None] = dict(known)
    tops = list({parent for parent in known.values() if parent not in known})
    for _ in range(_LEVELS_CLIMBED):
        if not tops:
            break
        replies = caller.ask_each([("HGET", key, "parentKey") for key in tops])
        above = [reply if isinstance(reply, str) else None for reply in replies]
        parents.update(zip(tops, above, strict=True))
        tops = list({parent for parent in above if parent and parent not in parents})
    reached_from: dict[str, str] = {}
    for start in known:
        key: str | None = start
        while key and key not in reached_from:
            reached_from[key], key = start, parents.get(key)
        if key and reached_from[key] == start:
            tops.append(key)
    return tops


def _by_script(caller: Caller, keys: Sequence[str], blocked: bool) -> tuple[Checked, list[str]]:
    """Also gives the keys that are left to check."""
    parts = list(slices(keys, _SLICE))

    def run(connection: NodeConnection) -> list[Any]:
        connection.send(("EVAL_RO", _SCRIPT, len(part), *part, int(blocked)) for part in parts)
        return [connection.reply(as_bytes=True) for _ in parts]

    checked = Checked()
    left: list[str] = []
    for part, reply in zip(parts, caller.run_for_key(keys[0], run), strict=True):
        if isinstance(reply, Refusal):
            caller.server.runs_scripts &= reply.code == "WRONGTYPE"
            left += part
            continue
        suspects, awaited, middles, unchecked = msgpack.unpackb(reply, unicode_errors="replace")
        checked.suspects += suspects
        checked.awaited += awaited
        checked.parents.update(zip(middles[::2], middles[1::2], strict=True))
        left += unchecked
    return checked, left


def _by_pipeline(caller: Caller, keys: Sequence[str], blocked: bool) -> Iterator[Checked]:
    commands: list[Command] = [("HMGET", key, *_FIELDS) for key in keys]
    commands += [("SCARD", f"{key}:dependencies") for key in keys]
    replies = caller.ask(keys[0], commands)
    named = list({row[-1] for row in replies[: len(keys)] if isinstance(row, list) and row[-1]})
    exist = caller.ask_each([("EXISTS", parent) for parent in named])
    gone = {parent for parent, number in zip(named, exist, strict=True) if number != 1}
    checked = Checked()
    waiters: dict[str, int] = {}
    for key, row, number in zip(keys, replies, replies[len(keys) :], strict=False):
        is_sound = _is_sound(row) and row[-1] not in gone
        if not is_sound or isinstance(number, Refusal) or (blocked and not number):
            checked.suspects.append(key)
        elif number:
            waiters[key] = number
            if parent := row[-1]:
                checked.parents[key] = parent
    yield checked
    for links in _links(caller, waiters):
        named = caller.ask_each([("HGET", child, "parentKey") for _, child in links])
        broken = {key for (key, _), parent in zip(links, named, strict=True) if parent != key}
        yield Checked(sorted(broken), [child for key, child in links if key not in broken])


def _is_sound(row: Any) -> bool:
    if isinstance(row, Refusal):
        return False
    name, created, opts, deferred_failure, _ = row
    is_object = opts is None or (opts.startswith("{") and opts.endswith("}"))
    return name is not None and (created or "").isdecimal() and is_object and not deferred_failure


def _links(caller: Caller, waiters: Mapping[str, int]) -> Iterator[list[tuple[str, str]]]:
    """Pairs of a waiter and its child, a bounded number at a time. `waiters` has their counts."""
    cursors = [(key, "0") for key in waiters]
    while cursors:
        asked, room = [], _CHILDREN_AT_ONCE
        while cursors and room > 0:
            asked.append(cursors.pop())
            room -= min(waiters[asked[-1][0]], _SET_PAGE)
        pages = caller.ask_each(
            [("SSCAN", f"{key}:dependencies", at, "COUNT", _SET_PAGE) for key, at in asked]
        )
        links = []
        for (key, _), page in zip(asked, pages, strict=True):
            # A waiter whose children cannot be listed stands in for them, and fails their check.
            cursor, children = ("0", [key]) if isinstance(page, Refusal) else page
            links += [(key, child) for child in children]
            cursors += [(key, cursor)] * (cursor != "0")
        yield links
