"""What `doctor` finds out about a connection. Each back end yields these from `Backend.checks`."""

from typing import Literal

from bqflow_widget.flow.advice import MessageText
from bqflow_widget.flow.job import Value

CheckStatus = Literal["error", "warning", "limited", "unknown", "ok"]


class Check(Value):
    """One thing that the connection can or cannot do, or one setting of the broker."""

    name: str
    """A fixed word for scripts, such as `workers` or `eviction`."""
    status: CheckStatus
    """`error`: bqflow cannot work. `warning`: jobs or secrets are at risk, or the settings are
    probably wrong. `limited`: bqflow can see or do less. `unknown`: it could not be checked."""
    message: MessageText
    advice: MessageText = ""
    """What to change."""


def checked(name: str, status: CheckStatus, message: str, advice: str = "") -> Check:
    return Check(name=name, status=status, message=message, advice=advice)
