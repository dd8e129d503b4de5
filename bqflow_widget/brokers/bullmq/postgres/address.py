"""Where the database is, and how to log in. No message quotes the URL: it may hold a password."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.wording import one_line, printable

DEFAULT_SCHEMA = "bullmq"

_UNREADABLE = (
    "The PostgreSQL URL cannot be read. Its form is postgresql://user:password@host:5432/database. "
    'In a password, write "/" as %2F, "?" as %3F, "#" as %23 and "%" as %25.'
)
_URL = re.compile(r"\w+://(?:([^/?#]*)@)?([^/?#@]*(?:/[^?#@]*)?)(?:\?([^#]*))?")
_NODE = re.compile(r",(\[[^\]]*\]|[^,:]*):?([0-9]*)")
_SCHEMA = re.compile(r"[A-Za-z_][A-Za-z0-9_$]{0,62}")
# Prisma's settings, which come along in a pasted DATABASE_URL and mean nothing to the server.
_PRISMA = ("pgbouncer", "connection_limit", "pool_timeout")


@dataclass(frozen=True)
class Address:
    settings: Mapping[str, str] = field(repr=False)
    """libpq's, which takes those that are left out from the environment."""
    schema: str

    @property
    def has_credentials(self) -> bool:
        return not self.settings.keys().isdisjoint(("user", "password", "sslcert"))

    @property
    def place(self) -> str:
        hosts, ports = (self.settings.get(name, "").split(",") for name in ("host", "port"))
        ports += ports[-1:] * (len(hosts) - len(ports))
        return ",".join(
            (f"[{host}]" if ":" in host else quote(host, safe="")) + (f":{port}" if port else "")
            for host, port in zip(hosts, ports, strict=False)
        )

    @property
    def server(self) -> str:
        return f"PostgreSQL at {self.place or 'its default address'}"

    def __str__(self) -> str:
        schema = "" if self.schema == DEFAULT_SCHEMA else f"?schema={self.schema}"
        database = quote(self.settings.get("dbname", ""), safe="")
        return f"postgresql://{self.place}/{database}{schema}"


def parse_url(url: str, schema: object) -> Address:
    from psycopg import ProgrammingError
    from psycopg.conninfo import conninfo_to_dict

    login, place, given, schema = _parts(url, schema)
    try:
        settings = {k: str(v) for k, v in conninfo_to_dict(f"postgresql://{place}").items()}
    except (ProgrammingError, UnicodeError):
        raise InvalidInput(_UNREADABLE) from None
    user, _, password = map(unquote, login.partition(":"))
    settings |= {name: text for name, text in [("user", user), ("password", password)] if text}
    settings |= _known(given)
    if not re.fullmatch(r"[0-9,]*", settings.get("port", "")):
        raise InvalidInput(_UNREADABLE)
    return Address(settings, schema)


def address_without_libpq(url: str, schema: object) -> str:
    """What `broker.address` would be, for when psycopg is not installed."""
    _, place, given, schema = _parts(url, schema)
    nodes, _, database = place.partition("/")
    hosts, ports = zip(*_NODE.findall(f",{nodes}"), strict=True)
    host = ",".join(unquote(each.strip("[]")) for each in hosts)
    settings = {"host": host, "port": ",".join(ports), "dbname": unquote(database)}
    return str(Address(settings | given, schema))


def _parts(url: str, schema: object) -> tuple[str, str, dict[str, str], str]:
    """The login, the hosts with the database, the other settings, and the schema."""
    if not (parts := _URL.fullmatch(url)) or printable(url) != url or "%00" in url:
        raise InvalidInput(_UNREADABLE)
    login, place, query = parts.groups("")
    pairs = [pair.partition("=") for pair in query.split("&") if pair]
    given = {unquote(name): unquote(value) for name, _, value in pairs}
    named = given.pop("schema", None)
    if schema is not None and named not in (None, schema):
        raise InvalidInput(advise("The URL names one schema, and {schema} another. Give only one."))
    chosen = (named or DEFAULT_SCHEMA) if schema is None else schema
    return login, place, given, _checked_schema(chosen)


def _known(given: dict[str, str]) -> dict[str, str]:
    from psycopg import pq

    known = {option.keyword.decode() for option in pq.Conninfo.get_defaults()}
    if given.keys() - known - {*_PRISMA}:
        raise InvalidInput(
            'After "?", a PostgreSQL URL takes schema and the settings of libpq, such as '
            'sslmode=require. In a password, write "?" as %3F.'
        )
    return {name: value for name, value in given.items() if name in known}


def _checked_schema(schema: object) -> str:
    if not isinstance(schema, str) or not _SCHEMA.fullmatch(schema):
        raise InvalidInput(
            "schema must be a name that BullMQ accepts, of up to 63 letters, digits and "
            f"underscores, not {one_line(repr(schema), 40)}."
        )
    return schema
