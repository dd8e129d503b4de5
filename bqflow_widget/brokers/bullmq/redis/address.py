"""Where Redis is, and how to log in. No message here quotes the URL, which may hold a password."""

from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from bqflow_widget.errors import InvalidInput

Node = tuple[str, int]
"""A host and a port."""

_FORM = "Its form is redis://user:password@host:6379/0, or rediss:// for TLS."
_ESCAPING = 'In a password, write "/" as %2F, "?" as %3F, "#" as %23, and "[" and "]" as %5B, %5D.'


@dataclass(frozen=True)
class Address:
    node: Node
    db: int = 0
    tls: bool = False
    username: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)
    prefix: str | None = None

    def __str__(self) -> str:
        return f"{'rediss' if self.tls else 'redis'}://{host_and_port(self.node)}/{self.db}"


def host_and_port(node: Node) -> str:
    host, port = node
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def parse_url(url: str) -> Address:
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port
        url.encode()
        (host or "").encode("idna")
    except ValueError:
        raise InvalidInput(f"The Redis URL cannot be read. {_FORM} {_ESCAPING}") from None
    if "@" in parts.path or parts.fragment or port == 0:
        raise InvalidInput(f"The Redis URL cannot be read. {_FORM} {_ESCAPING}")
    if parts.scheme not in ("redis", "rediss") or not host:
        raise InvalidInput(f"The Redis URL has no host. {_FORM}")
    query = dict(parse_qsl(parts.query, keep_blank_values=True))
    if query.keys() - {"db", "prefix", "username", "password"}:
        raise InvalidInput(
            'After "?", a Redis URL takes only prefix, db, username and password. '
            f"Give other settings as keywords, such as ca=. {_ESCAPING}"
        )
    db = query.get("db") or parts.path.strip("/") or "0"
    if not (db.isascii() and db.isdecimal() and len(db) < 10):
        raise InvalidInput(f"The path of a Redis URL is a database number. {_FORM}")

    username, secret = unquote(parts.username or ""), unquote(parts.password or "")
    secret = secret or query.get("password", "")
    if parts.password is None and not secret:
        username, secret = "", username  # As redis-cli reads redis://password@host.
    return Address(
        node=(host, port or 6379),
        db=int(db),
        tls=parts.scheme == "rediss",
        username=username or query.get("username") or None,
        password=secret or None,
        prefix=query.get("prefix"),
    )
