"""URLs that the broker calls when jobs change. Secrets and URLs are kept out of all output."""

from collections.abc import Iterable
from urllib.parse import urlsplit

from pydantic import AliasChoices, AwareDatetime, Field, computed_field

from bqflow_widget.brokers.bunqueue.admin.base import Answer, Routes, parsed, queue_argument
from bqflow_widget.creation import checks
from bqflow_widget.creation.problems import Problem
from bqflow_widget.flow.wording import listed, one_line
from bqflow_widget.protocols.calls import public_call

EVENTS = ("job.pushed", "job.started", "job.completed", "job.failed", "job.progress")


class Webhook(Answer):
    id: str = Field(validation_alias=AliasChoices("id", "webhookId"))
    url: str = Field(repr=False)
    """Not displayed, since the path or query of such a URL is often its password."""
    events: tuple[str, ...]
    queue: str | None = None
    """None is every queue."""
    enabled: bool = True
    created_at: AwareDatetime
    last_triggered: AwareDatetime | None = None
    success_count: int = 0
    failure_count: int = 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def origin(self) -> str:
        """The URL's scheme, host and port."""
        return _origin(self.url)


class Webhooks(Routes):
    @public_call("read")
    def webhooks(self) -> list[Webhook]:
        return self._get(list[Webhook], "/webhooks", "data", "webhooks")

    @public_call("write")
    def add_webhook(
        self,
        url: str,
        events: Iterable[str] | str,
        *,
        queue: str | None = None,
        secret: str | None = None,
    ) -> Webhook:
        """Has the broker POST to `url` on these events, such as "job.failed".

        `secret` signs each delivery. The broker refuses loopback and private addresses.
        """
        with self._guard.write("add_webhook") as write:
            url = checks.checked(_url, url, "url")
            write.target = _origin(url)
            names = checks.checked(_events, events, "events")
            command = {"url": url, "events": names}
            write.arguments = f"events={names!r}"
            if queue is not None:
                command["queue"] = queue_argument(queue)
                write.arguments += f", queue={command['queue']!r}"
            if secret is not None:
                command["secret"] = checks.checked(_secret, secret, "secret")
                write.arguments += ", secret=…"
            known = {hook.id for hook in self.webhooks()}

            def find_out() -> Webhook | None:
                new = (hook for hook in self.webhooks() if hook.id not in known)
                return next((hook for hook in new if hook.url == url), None)

            added = self._call(
                write,
                lambda tcp: parsed(Webhook, tcp.call("AddWebhook", **command), "data"),
                find_out,
            )
            write.message = f"Added the webhook {one_line(added.id)}."
            return added


def _origin(url: str) -> str:
    """Empty if this is not an HTTP URL."""
    try:
        parts = urlsplit(url)
        port = f":{parts.port}" if parts.port else ""
    except ValueError:
        return ""
    if parts.scheme not in ("http", "https") or not parts.hostname:
        return ""
    host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    return one_line(f"{parts.scheme}://{host}{port}")


def _secret(value: object) -> str:
    # The usual message would show the value.
    if not isinstance(value, str):
        raise Problem(f"expected text, got a value of type {type(value).__name__}")
    return checks.text(2048)(value)


def _url(value: object) -> str:
    url = _secret(value).strip()
    if not _origin(url):
        raise Problem("expected a URL that begins with https:// or http://, and names a host")
    return url


def _events(value: object) -> list[str]:
    names = checks.items([value] if isinstance(value, str) else value, 100, "events")
    if not names:
        raise Problem(f"name at least one of {listed(EVENTS, len(EVENTS))}")
    known = checks.one_of(*EVENTS)
    return list(dict.fromkeys(checks.checked(known, name, at) for at, name in enumerate(names)))
