"""Where a Bunqueue broker is, and how to speak to it."""

import ssl
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal

from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.snapshot import PATIENCE

Storage = Literal["memory", "sqlite", "postgres"]

REQUESTS_PER_MINUTE = 2_000
"""A fifth of the broker's default limit, which all of its HTTP clients share."""
MAX_REPLY_BYTES = 64 * 2**20
"""The broker's own limit for a TCP frame."""
COMPLETED_CACHE = 50_000
"""By default the broker keeps this many completed jobs in memory, and drops the oldest."""


@dataclass(frozen=True)
class Settings:
    url: str
    """With no credentials, query or final slash."""
    tcp: tuple[str, int] | None = None
    token: str | None = field(default=None, repr=False)
    token_withheld: bool = False
    """`BQFLOW_TOKEN` is set, but for another broker."""
    basic_auth: tuple[str, str] | None = field(default=None, repr=False)
    """For a reverse proxy in front of the broker."""
    timeout: float = 10
    tls: ssl.SSLContext | None = None
    """What to trust; set if the URL is https."""
    tcp_tls: ssl.SSLContext | None = None
    storage: Storage | None = None
    requests_per_minute: int = REQUESTS_PER_MINUTE
    patience: timedelta = PATIENCE

    @property
    def token_advice(self) -> str:
        """For a broker that refuses a request."""
        if self.token_withheld:
            return "BQFLOW_TOKEN was not sent, because BQFLOW_URL names another broker. " + advise(
                "Pass {token} for this one."
            )
        if self.token:
            return advise("Check {token} or BQFLOW_TOKEN.")
        return advise("Pass {token}, or set BQFLOW_TOKEN.")
