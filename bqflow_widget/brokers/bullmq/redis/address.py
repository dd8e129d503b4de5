"""Where Redis is, and how to log in. No message here quotes the URL, which may hold a password."""

from dataclasses import dataclass, field, replace
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlsplit

from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.advice import advise

Node = tuple[str, int]
"""A host and a port."""

SCHEMES = ("redis", "rediss", "redis+sentinel", "rediss+sentinel")

_FORM = "Its form is redis://user:password@host:6379/0, or rediss:// for TLS."
_SENTINEL_FORM = "Its form is redis+sentinel://user:password@host1:26379,host2:26379/name/0."
_ESCAPING = 'In a password, write "/" as %2F, "?" as %3F, "#" as %23, and "[" and "]" as %5B, %5D.'
_QUERY = ("prefix", "db", "username", "password")
_SENTINEL_QUERY = ("sentinel_username", "sentinel_password", "sentinel_tls")
_SWITCH = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}
_MOST_SENTINELS = 16


@dataclass(frozen=True)
class Service:
    """A primary, by the name under which Sentinels watch it."""

    name: str
    sentinels: tuple[Node, ...]
    login: "Address"
    """The Sentinels' own credentials and TLS."""


@dataclass(frozen=True)
class Address:
    node: Node
    """With a `service`, this only stands for whichever node is the primary."""
    db: int = 0
    tls: bool = False
    username: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)
    prefix: str | None = None
    service: Service | None = None
    of_sentinel: bool = False

    @property
    def needs_tls(self) -> bool:
        return self.tls or bool(self.service and self.service.login.tls)

    @property
    def has_credentials(self) -> bool:
        own = bool(self.password or self.username)
        return own or bool(self.service and self.service.login.has_credentials)

    def with_prefix(self, prefix: str) -> str:
        """What tells this broker from any other."""
        return f"{self}" + ("" if prefix == "bull" else f"?prefix={quote(prefix, safe=':{}')}")

    def __str__(self) -> str:
        scheme = "rediss" if self.tls else "redis"
        if self.service is None:
            return f"{scheme}://{host_and_port(self.node)}/{self.db}"
        hosts = ",".join(map(host_and_port, self.service.sentinels))
        return f"{scheme}+sentinel://{hosts}/{quote(self.service.name, safe='')}/{self.db}"


def host_and_port(node: Node) -> str:
    host, port = node
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def parse_url(url: str) -> Address:
    scheme, _, rest = url.partition("://")
    if scheme.lower().endswith("+sentinel"):
        return _parse_sentinel_url(scheme.lower().removesuffix("+sentinel"), rest)
    parts = _split(url, _FORM)
    return _address(parts, parts.path, _query(parts, _QUERY), _FORM)


def _parse_sentinel_url(scheme: str, rest: str) -> Address:
    authority, slash, tail = rest.partition("/")
    login, at, hosts = authority.rpartition("@")
    # One URL for each host, since `urlsplit` takes no list.
    each = [
        _split(f"{scheme}://{login}{at}{host.strip()}{slash}{tail}", _SENTINEL_FORM)
        for host in hosts.split(",")
    ]
    if len(each) > _MOST_SENTINELS:
        raise InvalidInput(f"A URL may name at most {_MOST_SENTINELS} Sentinels.")
    name, _, db = each[0].path.strip("/").partition("/")
    if not name:
        raise InvalidInput(f"The URL must name the primary, such as /mymaster. {_SENTINEL_FORM}")
    query = _query(each[0], _QUERY + _SENTINEL_QUERY)
    address = _address(each[0], db, query, _SENTINEL_FORM)
    tls = _SWITCH.get(query["sentinel_tls"].lower()) if "sentinel_tls" in query else address.tls
    if tls is None:
        raise InvalidInput("In the URL, sentinel_tls must be yes or no.")
    nodes = tuple(dict.fromkeys((parts.hostname or "", parts.port or 26379) for parts in each))
    own_login = Address(
        nodes[0],
        tls=tls,
        username=query.get("sentinel_username") or None,
        password=query.get("sentinel_password") or None,
        of_sentinel=True,
    )
    return replace(address, service=Service(unquote(name), nodes, own_login))


def _split(url: str, form: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port
        url.encode()
        (host or "").encode("idna")
    except ValueError:
        raise InvalidInput(f"The Redis URL cannot be read. {form} {_ESCAPING}") from None
    if "@" in parts.path or parts.fragment or port == 0:
        raise InvalidInput(f"The Redis URL cannot be read. {form} {_ESCAPING}")
    if parts.scheme not in SCHEMES or not host:
        raise InvalidInput(f"The Redis URL has no host. {form}")
    return parts


def _query(parts: SplitResult, allowed: tuple[str, ...]) -> dict[str, str]:
    query = dict(parse_qsl(parts.query, keep_blank_values=True))
    if query.keys() - set(allowed):
        raise InvalidInput(
            f'After "?", a Redis URL takes only {", ".join(allowed[:-1])} and {allowed[-1]}. '
            + advise("Give others, such as {ca}, apart from it. ")
            + _ESCAPING
        )
    return query


def _address(parts: SplitResult, path: str, query: dict[str, str], form: str) -> Address:
    db = query.get("db") or path.strip("/") or "0"
    if not (db.isascii() and db.isdecimal() and len(db) < 10):
        raise InvalidInput(f"The path of a Redis URL ends in a database number. {form}")

    username, secret = unquote(parts.username or ""), unquote(parts.password or "")
    secret = secret or query.get("password", "")
    if parts.password is None and not secret:
        username, secret = "", username  # As redis-cli reads redis://password@host.
    return Address(
        node=(parts.hostname or "", parts.port or 6379),
        db=int(db),
        tls=parts.scheme == "rediss",
        username=username or query.get("username") or None,
        password=secret or None,
        prefix=query.get("prefix"),
    )
