"""Sends one message to one Apprise URL, in the form that its service takes."""

import hashlib
import re
import time
from collections.abc import Sequence
from http.client import responses
from importlib import import_module
from typing import Any, NamedTuple

import httpx

from bqflow_widget.errors import InvalidInput
from bqflow_widget.export import markdown_text
from bqflow_widget.export.optional import require
from bqflow_widget.flow.wording import one_line
from bqflow_widget.histories.entries import hashed
from bqflow_widget.histories.fitting import (
    escape_markdown,
    fitted,
    inert,
    inert_code,
    shortened,
    size,
)
from bqflow_widget.histories.messages import Message

# Apprise waits 4 s, and a webhook that is slower than that would get each message again.
_ANSWER_SECONDS = 10.0
_SEND_SECONDS = 30.0
_TYPES = {"raised": "failure", "grew": "failure", "cleared": "success"}


class _Service(NamedTuple):
    """What Apprise does not know of a service, or leaves to its caller."""

    incident_key: str = ""
    """The plugin's attribute that tells one incident from another."""
    resolve_action: str = ""
    alerts_api: str = ""
    """The plugin's table of URLs, where we close an alert ourselves."""
    renders_markdown: bool = False
    """Even in what Apprise sends as plain text."""
    lines_in_details: bool = False
    """Its text becomes the incident's title, so all else goes in the details."""
    title_limit: int = 0
    body_limit: int = 0


_SERVICES = {
    "NotifyDiscord": _Service(renders_markdown=True),
    "NotifyGoAlert": _Service("dedup", "close"),
    "NotifyJira": _Service("alias", alerts_api="JIRA_API_LOOKUP", title_limit=130),
    "NotifyMattermost": _Service(renders_markdown=True),
    "NotifyOpsgenie": _Service("alias", alerts_api="OPSGENIE_API_LOOKUP", title_limit=130),
    "NotifyPagerDuty": _Service("dedup", "resolve", lines_in_details=True),
    "NotifyPagerTree": _Service("thirdparty", "resolve"),
    "NotifySIGNL4": _Service("external_id", "resolve"),
    "NotifySplunk": _Service("entity_id", "recovery"),
    "NotifyWorkflows": _Service(body_limit=4000),  # Teams takes 28 KB, once escaped as JSON.
    "NotifyZulip": _Service(renders_markdown=True),
}


class Failure(NamedTuple):
    reason: str
    """In our words, as Apprise's may quote a part of the URL."""
    unanswered: bool = False
    """The message may have arrived."""
    rate_limited: bool = False


class Channel:
    """Where messages go. Its URL is a credential, so only its scheme is ever shown."""

    def __init__(self, url: str) -> None:
        self._apprise = require("apprise", extra="history", needed_by="--notify")
        self._url = url
        self._plugin = self._new_plugin()
        self._service = _SERVICES.get(type(self._plugin).__name__, _Service())
        self._action = getattr(self._plugin, "action", None)
        self.name = one_line(url.partition("://")[0], 20)
        # Slow on purpose: the hash is stored, and the URL may hold a short password.
        self.digest = hashlib.pbkdf2_hmac(
            "sha256", url.encode(errors="replace"), b"bqflow", 200_000
        )

    def send(self, message: Message, reached: set[int]) -> Failure | None:
        """A URL may name several recipients. Skips those in `reached`, and adds the others."""
        plugin, service = self._plugin, self._service
        if message.resolves and service.alerts_api:
            return self._close_alert(message)
        if service.incident_key:
            setattr(plugin, service.incident_key, f"bqflow-{message.alarm}")
        if service.resolve_action:
            plugin.action = service.resolve_action if message.resolves else self._action
        plugin.is_delivered = lambda key, **_: hashed(self.digest, key) in reached
        plugin.mark_delivered = lambda key, **_: reached.add(hashed(self.digest, key))
        if service.lines_in_details:
            plugin.details |= {"problem": _plain(message), "open": inert_code(message.opens)}
            message = message._replace(lines=(), opens="")
        title, body = self._fit(message)
        kind, started = _TYPES.get(message.kind, "warning"), time.monotonic()
        result = self._apprise.Apprise(plugin).notify(
            body, title, notify_type=kind, body_format="text", timeout=_SEND_SECONDS
        )
        if result:
            return None
        if result.status.name == "TIMEOUT":
            self._plugin = self._new_plugin()  # Apprise's thread still uses the old one.
            return _UNANSWERED
        log = " ".join(entry.message for entry in result.logs())
        if status := re.search(r"error=([1-5]\d\d)\b", log):
            return _refusal(int(status[1]))
        if time.monotonic() - started >= plugin.socket_read_timeout:
            return _UNANSWERED
        if "connection" in log.lower():
            return _NO_CONNECTION
        return Failure("Apprise reported a failure. To see it, run `apprise -v -b test URL`")

    def _new_plugin(self) -> Any:
        plugin = self._apprise.Apprise.instantiate(self._url) if "://" in self._url else None
        if plugin is None:
            raise InvalidInput(
                "A --notify URL is not one that Apprise knows. Write it like "
                "slack://TOKEN_A/TOKEN_B/TOKEN_C, or jsons://host/path for a webhook."
            )
        plugin.overflow_mode = self._apprise.OverflowMode.UPSTREAM
        if not re.search(r"[?&]rto=", self._url):
            plugin.socket_read_timeout = _ANSWER_SECONDS
        if _SERVICES.get(type(plugin).__name__, _Service()).alerts_api:
            # One alert for all responders, as a second with the same alias would reach nobody.
            plugin.batch_size = plugin.default_batch_size
        return plugin

    def _fit(self, message: Message) -> tuple[str, str]:
        """The title and the body."""
        plugin, service = self._plugin, self._service
        markup = plugin.resolve_format("text")
        escapes = service.renders_markdown and markup == "text"
        newline = " " if plugin.body_max_line_count else "\n\n" if markup == "markdown" else "\n"
        escape = escape_markdown if escapes else str
        convert = import_module("apprise.conversion").convert_between

        whole, lines = inert(message.title), [inert(line) for line in message.lines]
        title_limit = service.title_limit or plugin.title_maxlen
        title = whole and shortened(whole, lambda text: size(escape(text)) <= title_limit)
        if title_limit <= 0:
            title = ""
        elif title != whole:
            lines.insert(0, whole)
        heading = [] if title else [whole]
        room = service.body_limit or plugin.body_maxlen
        if plugin.overflow_amalgamate_title:
            room -= size(escape(title) + "\r\n")

        def written(kept: Sequence[str], code: str) -> str:
            code = markdown_text.code(code, len(code)) if code and escapes else code
            return newline.join(filter(None, [*map(escape, kept), code]))

        def fits(kept: Sequence[str], code: str = "") -> bool:
            text = convert("text", markup, written(kept, code))
            return size(plugin.dialect_convert(text, markup)) <= room

        kept, code = fitted(
            lines, inert_code(message.opens), lambda kept, code: fits([*heading, *kept], code)
        )
        if kept or code:
            return escape(title), written([*heading, *kept], code)
        return escape(title), escape(shortened(whole, lambda text: fits([text])))

    def _close_alert(self, message: Message) -> Failure | None:
        """By its alias. Apprise closes only the alerts that this process has opened."""
        plugin = self._plugin
        urls = getattr(import_module(type(plugin).__module__), self._service.alerts_api)
        try:
            response = httpx.post(
                f"{urls[plugin.region_name]}/bqflow-{message.alarm}/close",
                params={"identifierType": "alias"},
                json={"source": "bqflow", "note": f"{inert(message.title)}\n{_plain(message)}"},
                headers={b"Authorization": f"GenieKey {plugin.apikey}".encode(errors="replace")},
                timeout=plugin.socket_read_timeout,
                verify=plugin.verify_certificate,
            )
        except httpx.TimeoutException:
            return _UNANSWERED
        except httpx.HTTPError:
            return _NO_CONNECTION
        return None if response.is_success else _refusal(response.status_code)


_UNANSWERED = Failure("it did not answer in time", unanswered=True)
_NO_CONNECTION = Failure("the connection failed")


def _refusal(status: int) -> Failure:
    reason = f"it answered {status} {responses.get(status, '')}".rstrip()
    if status in (401, 403, 404, 410):
        reason += ". Check the --notify URL"
    return Failure(reason, rate_limited=status == 429)


def _plain(message: Message) -> str:
    return "\n".join(map(inert, message.lines))
