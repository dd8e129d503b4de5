"""A queue's failed jobs, which Bunqueue calls its dead-letter queue."""

from typing import Any

from pydantic import AliasPath, AwareDatetime, Field

from bqflow_widget.brokers.bunqueue.admin.base import (
    Answer,
    Duration,
    Milliseconds,
    Routes,
    given,
)
from bqflow_widget.brokers.bunqueue.dialect import YEAR
from bqflow_widget.creation import checks
from bqflow_widget.errors import ActionRefused, InvalidInput
from bqflow_widget.protocols.calls import public_call

_CHECKS: dict[str, checks.Check] = {
    "autoRetry": checks.boolean,
    "autoRetryInterval": checks.milliseconds(YEAR, least=1),
    "maxAutoRetries": checks.integer(0, 1000),
}
_WHY_NO_AUTO_RETRY = (
    "It retries every failed job in its own time, parents before their children. "
    "Retry one job at a time, with broker.job(key).retry()."
)


class DlqAttempt(Answer):
    attempt: int
    started_at: AwareDatetime | None = None
    failed_at: AwareDatetime
    reason: str
    error: str | None = None


class DlqEntry(Answer):
    key: str = Field(validation_alias=AliasPath("job", "id"))
    """For `broker.flow` and `broker.job`."""
    name: str = Field("", validation_alias=AliasPath("job", "name"))
    parent: str | None = Field(None, validation_alias=AliasPath("job", "parentId"))
    data: Any = Field(None, validation_alias=AliasPath("job", "data"), repr=False)
    entered_at: AwareDatetime
    reason: str
    """Such as `max_attempts_exceeded`, `timeout` or `stalled`."""
    error: str | None = None
    attempts: tuple[DlqAttempt, ...] = Field((), repr=False)
    retry_count: int = 0
    last_retry_at: AwareDatetime | None = None
    next_retry_at: AwareDatetime | None = None
    expires_at: AwareDatetime | None = None
    """When the broker deletes the job."""


class DlqPage(Answer):
    entries: tuple[DlqEntry, ...]
    total: int
    """In the whole queue."""


class DlqStats(Answer):
    total: int
    by_reason: dict[str, int]
    pending_retry: int
    expired: int
    oldest_entry: AwareDatetime | None = None
    newest_entry: AwareDatetime | None = None


class DlqConfig(Answer):
    auto_retry: bool
    auto_retry_interval: Milliseconds
    max_auto_retries: int
    max_age: Milliseconds | None
    """Failed jobs are deleted after this long; None is never."""
    max_entries: int


class DeadLetters(Routes):
    @public_call("read")
    def dlq(self, queue: str, limit: int = 100, offset: int = 0) -> DlqPage:
        """Up to 1,000 of the queue's failed jobs, and how many there are."""
        limit = checks.checked(checks.integer(0, 1000), limit, "limit")
        offset = checks.checked(checks.integer(0), offset, "offset")
        return self._of_queue(DlqPage, queue, "/dlq", limit=limit, offset=offset)

    @public_call("read")
    def dlq_stats(self, queue: str) -> DlqStats:
        return self._of_queue(DlqStats, queue, "/dlq/stats", "stats")

    @public_call("read")
    def dlq_config(self, queue: str) -> DlqConfig:
        return self._of_queue(DlqConfig, queue, "/dlq-config", "config")

    @public_call("write")
    def set_dlq_config(
        self,
        queue: str,
        *,
        auto_retry: bool | None = None,
        auto_retry_interval: Duration | None = None,
        max_auto_retries: int | None = None,
    ) -> None:
        """Changes the settings that are given. Auto-retry can be turned off, never on.

        `max_age` and `max_entries` are read-only, and never sent: lowering them deletes failed
        jobs that parents may wait on.
        """
        with self._writing("set_dlq_config", queue) as write:
            config = given(_CHECKS, locals())
            if not config:
                raise InvalidInput("Give a setting to change, such as auto_retry=False.")
            if auto_retry:
                raise ActionRefused(f"Auto-retry can only be turned off. {_WHY_NO_AUTO_RETRY}")
            if auto_retry is None and self.dlq_config(queue).auto_retry:
                raise ActionRefused(
                    f"Auto-retry is on for {write.target}, and can only be turned off: pass "
                    f"auto_retry=False. {_WHY_NO_AUTO_RETRY}"
                )
            self._configure(write, "SetDlqConfig", "/dlq-config", config)
