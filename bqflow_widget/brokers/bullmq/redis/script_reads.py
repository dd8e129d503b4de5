"""The fast way to read jobs: a read-only script, run on short slices."""

from collections.abc import Callable, Sequence
from importlib.resources import files

import msgpack

from bqflow_widget.brokers.bullmq.redis.connection import Command, NodeConnection, Refusal
from bqflow_widget.brokers.bullmq.redis.rows import Row
from bqflow_widget.brokers.bullmq.redis.server import Caller, slices

SLICE = 250
"""Jobs in one run of the script, which then holds Redis for about two milliseconds."""
WINDOW = 20 * SLICE
"""Jobs in one round trip. It bounds what Redis must buffer for us."""

_SCRIPT = files(__package__).joinpath("read_jobs.lua").read_bytes()


def read_by_script(
    caller: Caller,
    keys: Sequence[str],
    fields: Sequence[str],
    take: Callable[[dict[str, Row], int], None],
    *,
    prefetch_except: Sequence[str] | None = None,
) -> None:
    """Gives `take` each slice's rows and their size, while Redis works on the next slice.

    The keys share a slot. Jobs that are large, or that the script fails on, are left out.
    With `prefetch_except`, each slice is topped up with linked jobs other than those.
    """
    packed = msgpack.packb(fields)
    further: Command = (0,) if prefetch_except is None else (SLICE, *prefetch_except)
    commands: list[Command] = [
        ("EVAL_RO", _SCRIPT, len(part), *part, packed, *further) for part in slices(keys, SLICE)
    ]

    def run(connection: NodeConnection) -> None:
        connection.send(commands)
        for _ in commands:
            reply = connection.reply(as_bytes=True)
            if not isinstance(reply, Refusal):
                take(msgpack.unpackb(reply, unicode_errors="replace") or {}, len(reply))
            elif reply.code != "WRONGTYPE":
                caller.server.runs_scripts = False

    caller.near(keys[0], run)
