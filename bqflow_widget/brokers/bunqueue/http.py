"""Bunqueue's HTTP port. Nothing else in the package sends an HTTP request."""

import json
import re
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any

import httpx
import msgspec

from bqflow_widget.brokers.bunqueue.budget import Budget
from bqflow_widget.brokers.bunqueue.job_fields import Page
from bqflow_widget.brokers.bunqueue.replies import ReplyTooLarge, rate_limit_tries, refusal
from bqflow_widget.brokers.bunqueue.settings import MAX_REPLY_BYTES, Settings
from bqflow_widget.brokers.tls import GIVE_CERTIFICATE, SILENT_REFUSAL, tls_failure
from bqflow_widget.errors import (
    AuthError,
    BqflowError,
    BrokerUnavailable,
    InvalidInput,
    MalformedReply,
)
from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.wording import one_line
from bqflow_widget.protocols.task import Task
from bqflow_widget.reading.gc_tuning import gc_paused

Params = Mapping[str, str | int]

MOST_CONNECTIONS = 32
"""That one operation uses at once."""

_PAGES = msgspec.json.Decoder(Page)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
# The Date header is cut to whole seconds, so a smaller difference means nothing.
_LEAST_SKEW = timedelta(seconds=2)
# The broker sends statistics every five seconds, so a longer silence is a lost connection.
_EVENT_SILENCE_SECONDS = 12
# nginx completes the handshake with any client, and then refuses it with a page.
_CERTIFICATE_PAGE = re.compile(rb"<title>4\d\d (No required|The) SSL certificate")


class Http:
    """Threads may share it. Every request is a GET, since writes go over TCP."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.budget = Budget(settings.requests_per_minute)
        self.clock_skew = timedelta()
        """The broker's clock minus ours."""
        self._has_answered = False
        self._client: httpx.Client | None = None
        self._lock = threading.Lock()

    def now(self) -> datetime:
        """The time by the broker's clock."""
        return datetime.now(UTC) + self.clock_skew

    def get(self, task: Task, path: str, params: Params | None = None) -> tuple[Any, int]:
        """The reply as JSON data, and its size in bytes. A regular listing has `StoredJob`s.

        `ok: false` raises `BrokerError`, whatever the status, except in a report of bad health.
        """
        for _ in rate_limit_tries(task, self.settings.timeout):
            self.budget.spend(task)
            try:
                response, body = task.call(partial(self._get, self.client, path, params, task))
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                raise self._explain(error) from None
            if response.status_code != httpx.codes.TOO_MANY_REQUESTS:
                break
        self._check_credentials(response)
        reply = self._decode(response, body, _parser(path))
        if isinstance(reply, dict) and reply.get("ok") is False:
            if not (path == "/health" and "version" in reply):
                raise refusal(reply, f"GET {one_line(path, 100)}")
        elif not response.is_success:
            raise self._not_a_broker(response)
        self._note_clock(response)
        return reply, len(body)

    def is_alive(self) -> bool:
        """Whether the broker answers at once. It tells one bad read from a broker that is down."""
        try:
            timeout = min(1, self.settings.timeout)
            with self.client.stream("GET", "/healthz", timeout=timeout) as response:
                return response.is_success
        except httpx.HTTPError:
            return False

    def events(self) -> httpx.Response:
        self.budget.spend(Task())
        request = self.client.build_request("GET", "/events")
        try:
            response = self.client.send(request, stream=True)
        except httpx.HTTPError as error:
            raise self._explain(error) from None
        if "text/event-stream" not in response.headers.get("content-type", ""):
            response.close()
            self._check_credentials(response)
            raise BrokerUnavailable(f"The broker refused its events: HTTP {response.status_code}.")
        # httpcore looks the time-out up again when it starts on the body.
        request.extensions["timeout"]["read"] = max(_EVENT_SILENCE_SECONDS, self.settings.timeout)
        return response

    def close(self) -> None:
        with self._lock:
            client, self._client = self._client, None
        if client:
            client.close()

    @property
    def client(self) -> httpx.Client:
        settings = self.settings
        if not settings.url:
            raise InvalidInput("No broker was named. Pass its URL to connect(), or set BQFLOW_URL.")
        with self._lock:
            if self._client is None:
                self._client = httpx.Client(
                    base_url=settings.url,
                    headers={"Authorization": f"Bearer {settings.token}"} if settings.token else {},
                    auth=settings.basic_auth,
                    timeout=settings.timeout,
                    limits=httpx.Limits(max_keepalive_connections=MOST_CONNECTIONS),
                    # Plain HTTP has nothing to verify, and loading the system's CAs is slow.
                    verify=settings.tls or False,
                    # A proxy from the environment cannot reach this machine's loopback.
                    trust_env=httpx.URL(settings.url).host not in _LOOPBACK,
                )
            return self._client

    def _get(
        self, client: httpx.Client, path: str, params: Params | None, task: Task
    ) -> tuple[httpx.Response, bytearray]:
        # httpx times each read on its own, so a trickle would never time out.
        deadline, body = time.monotonic() + self.settings.timeout, bytearray()
        with client.stream("GET", path, params=params) as response:
            self._has_answered = True
            for chunk in response.iter_bytes():
                body += chunk
                task.check()
                if len(body) > MAX_REPLY_BYTES:
                    raise ReplyTooLarge
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("The reply took too long.")
        return response, body

    def _explain(self, error: Exception) -> BqflowError:
        """Raise it `from None`: the original holds the request, and so the token."""
        url, said = self.settings.url, one_line(str(error))
        if isinstance(error, httpx.InvalidURL):
            return InvalidInput(f"The URL cannot be used: {error}")
        if isinstance(error, httpx.TimeoutException):
            return BrokerUnavailable(
                f"{url} did not answer within {self.settings.timeout:g} s. "
                + advise(
                    "Check that the broker is running and that this is its HTTP port, or pass a "
                    "longer {timeout}."
                )
            )
        if failure := tls_failure(error, url):
            return failure
        if isinstance(error, httpx.ConnectError):
            hint = "that it speaks https" if "SSL" in said else "the host and port"
            return BrokerUnavailable(
                f"Could not connect to {url} ({said}). Check {hint}, and that the broker is up."
            )
        if "illegal request line" in said or "illegal status line" in said:
            return MalformedReply(
                f"{url} does not speak HTTP. "
                + advise(
                    "It looks like Bunqueue's TCP port: give the HTTP port (6790 by default) as "
                    "the URL, and the TCP port (6789) as {tcp}."
                )
            )
        tls = "" if self.settings.tls else "needs https:// or "
        refused = " " + SILENT_REFUSAL if self.settings.tls and not self._has_answered else ""
        return BrokerUnavailable(
            f"The connection to {url} was lost before the reply was complete ({said}). Try again; "
            f"if it stays so, check whether the URL {tls}is the broker's TCP port." + refused
        )

    def _check_credentials(self, response: httpx.Response) -> None:
        if response.status_code not in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            return
        settings = self.settings
        if settings.basic_auth:
            raise AuthError(f"{settings.url} refused the user name and password in the URL.")
        problem = "refused the token" if settings.token else "wants a token"
        raise AuthError(f"{settings.url} {problem}. " + settings.token_advice)

    def _decode(
        self, response: httpx.Response, body: bytearray, parse: Callable[[bytearray], Any]
    ) -> Any:
        try:
            with gc_paused():
                return parse(body)
        except RecursionError:
            raise MalformedReply("The broker's reply is nested too deeply to read.") from None
        except ValueError:
            if response.is_client_error and _CERTIFICATE_PAGE.search(body):
                raise AuthError(
                    f"The proxy at {self.settings.url} wants a client certificate that it trusts. "
                    + GIVE_CERTIFICATE
                ) from None
            raise self._not_a_broker(response) from None

    def _not_a_broker(self, response: httpx.Response) -> MalformedReply:
        kind = one_line(response.headers.get("content-type", "no content type"), 60)
        if response.is_server_error:
            advice = "A proxy in front of the broker may be unable to reach it; try again."
        elif response.is_redirect:
            advice = "Redirects are not followed: give the final URL, with https:// if need be."
        else:
            advice = "Check that the URL is the broker's HTTP port, not a dashboard or login page."
        return MalformedReply(
            f"{self.settings.url} answered HTTP {response.status_code} ({kind}), "
            f"which is not Bunqueue's JSON. {advice}"
        )

    def _note_clock(self, response: httpx.Response) -> None:
        with suppress(KeyError, ValueError, TypeError, OverflowError):
            skew = parsedate_to_datetime(response.headers["date"]) - datetime.now(UTC)
            # A slow reply was dated some time before it ended.
            slow = response.elapsed if skew < timedelta() else timedelta()
            self.clock_skew = skew if abs(skew) > _LEAST_SKEW + slow else timedelta()


def _parser(path: str) -> Callable[[bytearray], Any]:
    if path == "/prometheus":
        return bytes
    return _parse_listing if path.endswith("/jobs/list") else _parse_json


def _parse_listing(body: bytearray) -> Any:
    try:
        return {"jobs": _PAGES.decode(body).jobs}
    except ValueError:
        return _parse_json(body)


def _parse_json(body: bytearray) -> Any:
    try:
        return msgspec.json.decode(body)
    except ValueError:
        # Twice as slow, but it takes half of an emoji, which JavaScript writes of a cut string.
        return json.loads(body)
