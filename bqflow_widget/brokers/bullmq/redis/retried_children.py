"""Children that their parent still lists as unsuccessful, though they no longer hold it up.

Older clients' `Job.retry`, and BullMQ 5's `Queue.retryJobs`, leave that entry behind. From 5.52.3
a worker fails the parent for it, and from 5.48 the parent does not get the child's new result.
"""

from collections.abc import Sequence

from bqflow_widget.brokers.bullmq.redis.conditional_write import (
    SETTLE_CHILDREN,
    Call,
    Condition,
)
from bqflow_widget.brokers.bullmq.redis.connection import Command
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.brokers.bullmq.write_rules import would_fail_again
from bqflow_widget.flow.job import Job

Settled = dict[str, list[Condition]]
"""By a child's key, what shows that it no longer holds its parent up."""


def settled_children(parents: Sequence[Job], caller: Caller) -> dict[str, Settled]:
    """By the parent's key. It takes no round trip unless one of them has children."""
    parents = [parent for parent in parents if parent.children]
    listed = caller.ask_each([("ZRANGE", f"{job.key}:unsuccessful", 0, -1) for job in parents])
    signs = {
        (parent.key, child): _signs(parent, child)
        for parent, children in zip(parents, listed, strict=True)
        for child in (children if isinstance(children, list) else ())
    }
    commands: list[Command] = [c.command for own in signs.values() for sign in own for c in sign]
    replies = iter(caller.ask_each(commands))
    found: dict[str, Settled] = {}
    for (key, child), own in signs.items():
        for sign in own:
            if [c.wanted for c in sign] == [next(replies) for _ in sign]:
                found.setdefault(key, {}).setdefault(child, sign)
    return found


def nothing_unmet(job: Job, settled: Settled) -> list[Condition]:
    """The conditions under which a worker can complete the job, once `settling` has run."""
    why, unsuccessful = would_fail_again(job), f"{job.key}:unsuccessful"
    conditions = [
        Condition(("EXISTS", f"{job.key}:dependencies"), False, why),
        Condition(("ZCARD", unsuccessful), len(settled), why),
    ]
    for child, sign in settled.items():
        conditions += [Condition(("ZSCORE", unsuccessful, child), True, why), *sign]
    return conditions


def settling(parent: str, children: Sequence[str]) -> list[Call]:
    return [Call(SETTLE_CHILDREN, [parent], children)] if children else []


def _signs(parent: Job, child: str) -> list[list[Condition]]:
    """Any one will do: the parent has the child's result or its error, or the child completed."""
    why = would_fail_again(parent)
    return [
        [Condition(("HEXISTS", f"{parent.key}:processed", child), True, why)],
        [Condition(("HEXISTS", f"{parent.key}:failed", child), True, why)],
        [
            Condition(("HGET", child, "parentKey"), parent.key, why),
            Condition(("HEXISTS", child, "returnvalue"), True, why),
        ],
    ]
