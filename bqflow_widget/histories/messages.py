"""What an alarm says, before it is fitted to a service."""

from typing import Literal, NamedTuple

MessageKind = Literal["raised", "grew", "cleared", "ended", "summary"]


class Message(NamedTuple):
    """Its text is printable and has no credentials, but may hold mentions and Markdown."""

    alarm: str
    """The same for every message about one problem of one broker. It holds no job text."""
    kind: MessageKind
    """`grew` is also for a problem that came back, and `ended` is any ending but success."""
    title: str
    lines: tuple[str, ...] = ()
    """The most important first."""
    opens: str = ""
    """A line of Python or a command, which is of use only if it is whole."""
    resolves: bool = False
    """Nothing is left to do under this alarm, so its incident may close, and none may open."""
