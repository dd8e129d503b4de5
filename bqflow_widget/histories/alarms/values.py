"""What the rules are given, and what they remember from pass to pass."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from msgspec import Struct

Fate = Literal["left-out", "deleted", "gone", "failed", "moved", "replayed", "succeeded"]
"""What became of an alarm's job, worst first. `moved` is a failure under another alarm."""

Outage = Literal["broker", "history"]


class Followed(Struct, frozen=True, array_like=True):
    """A job that must end before its alarm does."""

    parent: str | None = None
    fails_with_child: bool = False
    """It is no cause itself, so it is followed but not counted."""


class Condition(Struct, frozen=True, kw_only=True):
    """Something that one pass found wrong."""

    id: str
    queue: str
    title: str
    lines: tuple[str, ...] = ()
    opens: str = ""
    jobs: Mapping[str, Followed] = {}
    count: int | None = None
    """How many jobs it holds up. None for failures and losses, which are counted as they come."""
    failed_at: Mapping[str, datetime] = {}
    losses: tuple[datetime, ...] = ()
    """One time for each job or flow that has gone for good since the last pass."""
    unit: str = "job"
    must_last: timedelta = timedelta()
    first_seen: datetime | None = None
    is_cut: bool = False
    """It has failed jobs that were not read."""


class Observation(NamedTuple):
    """One pass, by the broker's clock."""

    now: datetime
    conditions: Sequence[Condition]
    fates: Mapping[str, Fate]
    """By key. A job that has none may yet succeed."""
    unjudged: frozenset[str] = frozenset()
    """The queues with jobs whose status is unknown."""
    complete: bool = True


class Alarm(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """It has been raised, and has not ended."""

    title: str
    queue: str
    active_at: datetime
    """Its latest failure or loss, or when it last held jobs up."""
    size: int
    told: int
    """The size in its last message."""
    opens: str = ""
    unit: str = "job"
    is_away: bool = False
    """It holds no job up now, but not all of its jobs have ended."""
    quiet: timedelta = timedelta()
    """The longest quiet spell after which it has spoken."""
    jobs: dict[str, Followed] = {}
    fates: dict[Fate, int] = {}
    """Of the jobs that are no longer followed."""
    only_losses: bool = False
    """Its messages have already said how its jobs ended."""
    is_cut: bool = False
    summary: str = ""
    """The id of the summary that it was raised in, if it had no message of its own."""

    def parents(self) -> list[str]:
        return [key for key, job in self.jobs.items() if job.fails_with_child]


class Seen(NamedTuple):
    queue: str
    since: datetime


class State(Struct, frozen=True, kw_only=True, omit_defaults=True):
    checked_at: datetime | None = None
    """None until a pass has read the broker."""
    alarms: dict[str, Alarm] = {}
    seen: dict[str, Seen] = {}
    """By id, the conditions that the last pass found or could not rule out."""
    down_since: dict[Outage, datetime] = {}
    """By the monitor's clock."""
    outages: frozenset[Outage] = frozenset()
    """Those that have been raised."""
    searched_until: datetime | None = None
    """The time of the history's last version that was searched for losses."""
