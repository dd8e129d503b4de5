"""Chooses and sets up a connection from what the user gave."""

import os
import re
from datetime import timedelta
from functools import partial
from ssl import SSLContext
from typing import TypedDict, Unpack, get_args, overload
from urllib.parse import SplitResult, unquote, urlsplit

from bqflow_widget.api.broker import Broker
from bqflow_widget.api.bullmq import connect_bullmq, redis_address
from bqflow_widget.api.bullmq_postgres import connect_postgres
from bqflow_widget.api.bunqueue import BunqueueBroker
from bqflow_widget.api.history import History
from bqflow_widget.api.investigation import Investigation, attach, connect_offline
from bqflow_widget.api.investigation import investigation as open_investigation
from bqflow_widget.api.pasted import Seconds, clean_text, seconds, whole_number
from bqflow_widget.api.reading import with_history
from bqflow_widget.api.tls import File, TlsOptions
from bqflow_widget.brokers.bullmq.postgres.address import address_without_libpq
from bqflow_widget.brokers.bullmq.redis.address import SCHEMES as REDIS_SCHEMES
from bqflow_widget.brokers.bunqueue.backend import BunqueueBackend
from bqflow_widget.brokers.bunqueue.settings import REQUESTS_PER_MINUTE, Settings, Storage
from bqflow_widget.errors import InvalidInput, MissingDependency
from bqflow_widget.flow.advice import Message, Setting, advise
from bqflow_widget.flow.snapshot import PATIENCE

_SCHEME = re.compile(r"([a-z][a-z0-9+.-]{0,20})://", re.IGNORECASE)
_HOST = re.compile(r"(?:(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?|\[[0-9a-fA-F:.]+\])(?::\d*)?", re.ASCII)
_VALKEY = re.compile(r"\Avalkey(?=s?(?:\+sentinel)?://)", re.IGNORECASE)
_REDIS_PORT = re.compile(r":6379(?:[/?]|$)")
_POSTGRES = ("postgresql", "postgres")
_POSTGRES_PORT = re.compile(r":5432(?:[/?]|$)")
_LAST_PORT = 65_535


class _Options(TypedDict, total=False):
    writable: bool
    timeout: Seconds
    patience: Seconds
    history: History | File | None
    investigation: Investigation | File | None
    ca: File | None
    cert: File | None
    key: File | None
    key_password: str | None
    ssl: SSLContext | None


class _BunqueueOptions(_Options, total=False):
    tcp: int | str | None
    token: str | None
    storage: Storage | None
    tcp_tls: bool | None
    requests_per_minute: int | None


class _AnyOptions(_BunqueueOptions, total=False):
    prefix: str | None
    schema: str | None
    version: int | None


# A type cannot read a URL, so the options tell the brokers apart. With none, editors offer both.
@overload
def connect(url: str | None = None, **options: Unpack[_Options]) -> BunqueueBroker | Broker: ...
@overload
def connect(url: str | None = None, **options: Unpack[_BunqueueOptions]) -> BunqueueBroker: ...
@overload
def connect(url: str | None = None, **options: Unpack[_AnyOptions]) -> Broker: ...
def connect(
    url: str | None = None,
    *,
    tcp: int | str | None = None,
    token: str | None = None,
    writable: bool = False,
    timeout: Seconds = 10,
    patience: Seconds = PATIENCE,
    history: History | File | None = None,
    investigation: Investigation | File | None = None,
    ca: File | None = None,
    cert: File | None = None,
    key: File | None = None,
    key_password: str | None = None,
    ssl: SSLContext | None = None,
    storage: Storage | None = None,
    tcp_tls: bool | None = None,
    requests_per_minute: int | None = None,
    prefix: str | None = None,
    schema: str | None = None,
    version: int | None = None,
) -> Broker:
    """A connection to Bunqueue (`http://`) or BullMQ (`redis://`, `postgresql://`).

    Nothing is sent until it is used, and nothing is changed unless it is `writable`.
    The URL and the token default to `BQFLOW_URL` and `BQFLOW_TOKEN`. If both are set, that token
    goes to no other broker. `timeout` is for each request. `patience` is how long nothing may move
    before the verdict takes that as evidence. Both are seconds or a `timedelta`.
    With a `history`, the verdict knows what is usual, and has an `eta`.

    With an `investigation`, every answer is kept in that file, and a later run gets the same
    answers from it and repeats no write. That run needs no broker and no URL.

    Behind Sentinels, the URL is like `redis+sentinel://:password@host1,host2/mymaster`.

    For TLS, `ca` is the PEM file of a private authority, and `cert` and `key` are those of a client
    certificate. They and `key_password` default to `BQFLOW_CA`, `BQFLOW_CERT`, `BQFLOW_KEY` and
    `BQFLOW_KEY_PASSWORD`. `ssl` is an `ssl.SSLContext` to use in place of them all, except on
    PostgreSQL.

    Bunqueue only: `tcp` is its TCP port or "host:port", which writes need (`BQFLOW_TCP`
    if the URL is from `BQFLOW_URL`); `tcp_tls` says
    whether that port uses TLS, if it differs from the URL; `storage` is "memory", "sqlite" or
    "postgres"; `requests_per_minute` replaces the default budget of 2,000.

    BullMQ only: on Redis, `prefix` is the key prefix, "bull" by default, and `version=6` declares
    that every client runs BullMQ 6, which makes writes to a paused queue safe. On PostgreSQL,
    `schema` is where BullMQ has its tables, "bullmq" by default.
    """
    if not isinstance(writable, bool):
        raise InvalidInput("writable must be True or False.")
    given = os.environ.get("BQFLOW_URL", "").strip() or None if url is None else url
    address = "" if given is None else clean_text(given, "The URL")
    address = _VALKEY.sub("redis", address)
    scheme = match[1].lower() if (match := _SCHEME.match(address)) else ""
    if address and not scheme:
        for_redis = prefix is not None or version is not None or _REDIS_PORT.search(address)
        for_postgres = schema is not None or _POSTGRES_PORT.search(address)
        scheme = "postgresql" if for_postgres else "redis" if for_redis else "http"
        address = f"{scheme}://{address}"
    limit = seconds(timeout, "timeout")
    wait = timedelta(seconds=seconds(patience, "patience"))
    tls = TlsOptions(ca, cert, key, key_password, ssl)
    if scheme in (*REDIS_SCHEMES, *_POSTGRES):
        _refuse_for("BullMQ", tcp=tcp, token=token, storage=storage, tcp_tls=tcp_tls)
        _refuse_for("BullMQ", requests_per_minute=requests_per_minute)
        if scheme in _POSTGRES:
            _refuse_for("BullMQ on PostgreSQL", prefix=prefix)
            opening = partial(connect_postgres, schema=schema)
            naming = partial(address_without_libpq, schema=schema)
        else:
            _refuse_for("BullMQ on Redis", schema=schema)
            opening = partial(connect_bullmq, prefix=prefix)
            naming = partial(redis_address, prefix=prefix)
        try:
            broker = opening(
                address, writable=writable, timeout=limit, tls=tls, version=version, patience=wait
            )
        except MissingDependency as error:
            if investigation is None or not (case := _opened(investigation)).entries:
                raise
            return with_history(_without_extra(case, naming(address), writable, error), history)
        return _with_files(broker, history, investigation)
    if scheme not in ("", "http", "https"):
        raise InvalidInput(
            f"A broker's URL cannot begin with {scheme}://. Use http:// or https:// and the HTTP "
            "port for Bunqueue, or redis://, rediss://, redis+sentinel:// or postgresql:// for "
            "BullMQ."
        )
    if not address:
        # Only a file can be read, and every other call says what is missing.
        broker = BunqueueBroker(BunqueueBackend(Settings(url="")), writable=writable)
        return _with_files(broker, None, investigation)
    if url is None and tcp is None:  # The variable is the port of that broker, and of no other.
        tcp = os.environ.get("BQFLOW_TCP", "").strip() or None
    _refuse_for("Bunqueue", prefix=prefix, schema=schema, version=version)
    if storage not in (None, *get_args(Storage)):
        raise InvalidInput('storage must be "memory", "sqlite" or "postgres", or be left out.')
    parts = _split(address, "The URL")
    secure = parts.scheme == "https"
    tcp_secure = tcp is not None and (secure if tcp_tls is None else tcp_tls)
    trust = _bunqueue_context(tls, secure or tcp_secure)
    budget = REQUESTS_PER_MINUTE if requests_per_minute is None else requests_per_minute
    withheld = False
    if token is None and (token := os.environ.get("BQFLOW_TOKEN", "").strip()):
        withheld = url is not None and _environment_names_another(parts)
    bearer, login = _credentials(None if withheld else token, parts)
    settings = Settings(
        url=f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}{parts.path.rstrip('/')}",
        tcp=None if tcp is None else _tcp_address(tcp, parts.hostname or ""),
        token=bearer,
        token_withheld=withheld,
        basic_auth=login,
        timeout=limit,
        tls=trust if secure else None,
        tcp_tls=trust if tcp_secure else None,
        storage=storage,
        patience=wait,
        requests_per_minute=whole_number(budget, "requests_per_minute", 10**7),
    )
    broker = BunqueueBroker(BunqueueBackend(settings), writable=writable)
    return _with_files(broker, history, investigation)


def _with_files(
    broker: Broker, history: History | File | None, case: Investigation | File | None
) -> Broker:
    if case is not None:
        case = _opened(case)
        if not broker.address:
            return with_history(connect_offline(case, writable=broker.writable), history)
        attach(broker, case)
    return with_history(broker, history)


def _opened(case: Investigation | File) -> Investigation:
    return case if isinstance(case, Investigation) else open_investigation(case)


def _without_extra(
    case: Investigation, address: str, writable: bool, missing: MissingDependency
) -> Broker:
    """A colleague's notebook still names its broker, but playing it back needs no client."""
    case._recording.file.require_broker(address)
    case._recording.notices.say(f"Only the investigation's file can answer. {missing}")
    return connect_offline(case, writable=writable)


def _bunqueue_context(tls: TlsOptions, secure: bool) -> SSLContext | None:
    if secure:
        return tls.context()
    tls.refuse_without_tls("the URL must begin with https://")
    return None


def _refuse_for(kind: str, **arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise InvalidInput(
                Message(Setting(name), f" does not apply to {kind}, which this URL is for.")
            )


def _split(url: str, what: str) -> SplitResult:
    """The text is never quoted in an error, since a password may be anywhere in a broken URL."""
    try:
        parts = urlsplit(url)
        sound = parts.port != 0 and _HOST.fullmatch(parts.netloc.rpartition("@")[2])
    except ValueError:
        sound = None
    if not sound or "@" in parts.path or not re.fullmatch(r"[!-~]*", parts.path):
        raise InvalidInput(
            f"{what} has no valid host and port. Write it like localhost:6790, and "
            "percent-encode any / ? # or @ in a password."
        )
    return parts


def _tcp_address(tcp: object, url_host: str) -> tuple[str, int]:
    text = clean_text(tcp, "tcp") if isinstance(tcp, str) else None
    if text is None or re.fullmatch(r":?[0-9]{1,9}", text):
        port = tcp if text is None else int(text.lstrip(":"))
        return url_host, whole_number(port, "The TCP port", _LAST_PORT)
    parts = _split(text if "://" in text else f"tcp://{text}", "tcp")
    if parts.port is None:
        raise InvalidInput('tcp must be a port such as 6789, or "host:port". It is never guessed.')
    return parts.hostname or url_host, parts.port


def _environment_names_another(url: SplitResult) -> bool:
    """Whether `BQFLOW_URL` is set, and is not this broker's."""
    if not (named := os.environ.get("BQFLOW_URL", "").strip()):
        return False
    try:
        named = clean_text(named, "BQFLOW_URL")
        other = _split(named if _SCHEME.match(named) else f"http://{named}", "BQFLOW_URL")
    except InvalidInput:
        return True
    return _place(other) != _place(url)


def _place(url: SplitResult) -> tuple[object, ...]:
    port = url.port or {"http": 80, "https": 443}.get(url.scheme)
    return url.scheme, url.hostname, port, url.path.rstrip("/")


def _credentials(given: str | None, url: SplitResult) -> tuple[str | None, tuple[str, str] | None]:
    bearer = re.sub(r"(?i)\Abearer\s+", "", clean_text(given, "The token")) if given else None
    if bearer and not re.fullmatch(r"[ -~]+", bearer):
        raise InvalidInput("The token has a character that HTTP cannot send. Copy it again.")
    if url.username is None:
        return bearer, None
    if bearer:
        raise InvalidInput(
            advise(
                "The URL has a user name, and there is a token too ({token} or BQFLOW_TOKEN). "
                "A request can carry only one of them."
            )
        )
    return None, (unquote(url.username), unquote(url.password or ""))
