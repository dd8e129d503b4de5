"""A queue's rates from its counts at two times, where its jobs cannot be counted one by one."""

from datetime import timedelta

from bqflow_widget.flow.snapshot import Activity

_FEWEST_COMPLETED = 10
_MOST_COMPLETED = 200
"""The earlier count is kept until so many jobs have completed, since more give a steadier rate."""


def with_counted_rates(old: Activity | None, new: Activity | None) -> Activity | None:
    if not (old and new and old.tally and new.tally and new.tally.at > old.tally.at):
        return new
    completed = new.tally.completed - old.tally.completed
    if completed < 0:  # The broker has restarted.
        return new
    rates: dict[str, float | None] = {}
    if completed >= _FEWEST_COMPLETED:
        minutes = (new.tally.at - old.tally.at) / timedelta(minutes=1)
        added = max(0, completed + new.tally.others - old.tally.others)
        rates = {"per_minute": completed / minutes, "added_per_minute": added / minutes}
    elif old.added_per_minute is not None:
        rates = {"per_minute": old.per_minute, "added_per_minute": old.added_per_minute}
    start = old.tally if completed < _MOST_COMPLETED else new.tally
    return new.model_copy(update={**rates, "tally": start})
