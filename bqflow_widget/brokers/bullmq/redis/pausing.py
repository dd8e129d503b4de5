"""The `bullmq` package has BullMQ 6's scripts, which keep a paused queue's jobs in `wait`.

BullMQ 5 keeps them in `paused`, and to resume renames that list over `wait`. Whatever was put in
`wait` meanwhile is then in no list, and never runs.
"""

from bqflow_widget.brokers.bullmq.redis.conditional_write import Condition
from bqflow_widget.flow.wording import one_line


def safe_to_enqueue(queue: str, name: str, version: int | None) -> Condition:
    """`version` is the major version that the user declared for all clients of the queue."""
    start = f"The queue {one_line(name)} is paused"
    cure = "Resume the queue first"
    if version == 6:
        return Condition(
            ("EXISTS", f"{queue}:paused"),
            False,
            f"{start} by BullMQ 5, despite version=6, and a job put in it now would be lost when "
            f"it is resumed. {cure}.",
        )
    unless = "" if version else ", or connect with version=6 if all its clients run BullMQ 6"
    return Condition(
        ("HEXISTS", f"{queue}:meta", "paused"),
        False,
        f"{start}, and BullMQ 5 would lose a job put in it now when it is resumed. {cure}{unless}.",
    )
