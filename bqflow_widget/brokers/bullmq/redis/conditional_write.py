"""Sends calls of BullMQ's scripts as one write, which tests its conditions inside Redis."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import msgpack

from bqflow_widget.brokers.bullmq.official import official_source
from bqflow_widget.brokers.bullmq.redis.connection import Command, Refusal
from bqflow_widget.brokers.bullmq.redis.permissions import REFUSED_AMONG, as_rules, commands_in
from bqflow_widget.brokers.bullmq.redis.sending import send_write
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.errors import (
    ActionRefused,
    BrokerError,
    OutcomeUnknown,
)
from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.wording import count, one_line

CLEAR_LOGS = "clearLogs"
# Node sends these two as plain commands, so the package has no script for them.
_CLEAR_LOGS = """
if ARGV[1] == "0" then return redis.call("DEL", KEYS[1]) end
redis.call("LTRIM", KEYS[1], -tonumber(ARGV[1]), -1)
return 1
"""
SET_FIELDS = "setFields"
# Ours, for the marks of a replay: each field gets the first argument as its value.
_SET_FIELDS = """
for field = 2, #ARGV do redis.call("HSET", KEYS[1], ARGV[field], ARGV[1]) end
return 1
"""
SETTLE_CHILDREN = "settleChildren"
# Whether the script also ends the wait for children that are gone, in Lua.
_REMOVALS = {"removeJob": "false", "removeUnprocessedChildren": "true"}
# Redis says these at a script's first write, so nothing has changed.
_NO_WRITES = ("READONLY", "OOM ", "MISCONF", "NOREPLICAS")


class Condition(NamedTuple):
    command: Sequence[str]
    wanted: str | int | bool
    """The exact reply; or whether there must be one, other than 0."""
    otherwise: str

    def holds(self, reply: object) -> bool:
        return (bool(reply) if isinstance(self.wanted, bool) else reply) == self.wanted


class Call(NamedTuple):
    script: str
    keys: Sequence[str]
    arguments: Sequence[str | bytes]


def safe_to_enqueue(queue: str, name: str, version: int | None) -> Condition:
    """`version` is the major version that the user declared for all clients of the queue.

    We run BullMQ 6's scripts, which keep a paused queue's jobs in `wait`. BullMQ 5 keeps them in
    `paused`, and to resume renames that list over `wait`, which loses whatever was put there.
    """
    start = f"The queue {one_line(name)} is paused"
    cure = "Resume the queue first"
    if version == 6:
        return Condition(
            ("EXISTS", f"{queue}:paused"),
            False,
            f"{start} by BullMQ 5, despite version=6, and a job put in it now would be lost when "
            f"it is resumed. {cure}.",
        )
    unless = advise(", or connect with {version} if all its clients run BullMQ 6", version="6")
    return Condition(
        ("HEXISTS", f"{queue}:meta", "paused"),
        False,
        f"{start}, and BullMQ 5 would lose a job put in it now when it is resumed. {cure}"
        + ("" if version else unless)
        + ".",
    )


def run_if(
    caller: Caller, queues: Sequence[str], conditions: Sequence[Condition], calls: Sequence[Call]
) -> list[Any]:
    """Each call's result, if all conditions hold. `queues` are the written queues' keys."""
    # A script's file is named by how many keys it takes, so a change in that cannot go unseen.
    names = frozenset((call.script, len(call.keys)) for call in calls)
    keys = _declared_keys(queues, calls)
    pack = msgpack.Packer(use_bin_type=False).pack  # Lua's MessagePack knows no binary type.
    packed = [*[pack(condition[:2]) for condition in conditions], *map(pack, calls)]
    command: Command = ("EVAL", _program(names), len(keys), *keys, len(conditions), *packed)
    return _results(send_write(caller, keys[0], command), conditions, calls)


def _declared_keys(queues: Sequence[str], calls: Sequence[Call]) -> list[str]:
    """While a slot migrates, a cluster runs a script only if its node has all of these.

    BullMQ's scripts also touch keys that they do not declare, and would stop partway at one that
    has moved. The key `queue:` never exists, so with it no write runs until the migration is over.
    """
    own = [f"{queue}:{part}" for queue in queues for part in ("meta", "")]
    return list(dict.fromkeys([*own, *(key for call in calls for key in call.keys)]))


def _results(reply: Any, conditions: Sequence[Condition], calls: Sequence[Call]) -> list[Any]:
    match reply:
        case ["done", list(results)]:
            return results
        case ["unmet", int(number)]:
            raise ActionRefused(conditions[number - 1].otherwise)
        case ["deposed"]:
            raise ActionRefused(
                "Nothing was changed: this Redis has just lost a replica or become one, as in a "
                "failover. Try again, on the primary."
            )
        case ["forbidden", list(names)]:
            raise ActionRefused(
                f"Nothing was changed: this user lacks {as_rules(names)}, so the write might have "
                "stopped partway."
            )
        case ["stopped", int(number), str(why)] if number > 1 or not any(
            sign in why for sign in _NO_WRITES
        ):
            raise OutcomeUnknown(
                f"Redis stopped partway, at step {number:,} of {count(len(calls), 'step')}, and "
                f"undoes nothing: {one_line(why).rstrip('.')}. Look at the flow before you go on."
            )
    said = one_line(str(reply if isinstance(reply, Refusal) else reply[-1]))
    raise BrokerError(f"Redis refused the write: {said}", said)


@cache
def _program(names: frozenset[tuple[str, int]]) -> str:
    functions = [
        f"scripts.{name} = function(KEYS, ARGV)\n{_source(name, keys)}\nend"
        for name, keys in sorted(names)
    ]
    ending = files(__package__).joinpath("conditional_write.lua").read_text()
    needed = ", ".join(f'"{command}"' for command in commands_in("\n".join(functions)))
    start = f"local scripts, needed = {{}}, {{{needed}}}"
    return "\n".join([start, REFUSED_AMONG, *functions, ending])


def _source(name: str, keys: int) -> str:
    if name == CLEAR_LOGS:
        return _CLEAR_LOGS
    if name == SET_FIELDS:
        return _SET_FIELDS
    if name == SETTLE_CHILDREN:
        return files(__package__).joinpath("settle_children.lua").read_text()
    source = official_source("commands", f"{name}-{keys}.lua")
    if name not in _REMOVALS:
        return source
    guard = files(__package__).joinpath("own_children.lua").read_text()
    return f"local give_up = {_REMOVALS[name]}\n{guard}\n{source}"
