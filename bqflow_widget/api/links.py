"""The query string that names a view: `root=…&node=…&mode=…`."""

import re
from typing import Literal, NamedTuple, get_args
from urllib.parse import quote, unquote

from bqflow_widget.api.pasted import clean_text
from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.wording import printable

Tool = Literal["overview", "explore", "timeline", "create", "operations", "flows"]
TOOLS: tuple[Tool, ...] = get_args(Tool)

_LONGEST_KEY = 2048
_LOOKS_LIKE_A_LINK = re.compile(r"(?:\A|[?&;])(?:root|node|mode)=|\Ahttps?://", re.IGNORECASE)
_LINK_TO_A_JOB = re.compile(r"(?:\A|[?&;])(?:root|node)=")


class Link(NamedTuple):
    root: str | None = None
    node: str | None = None
    mode: Tool = "explore"

    def __str__(self) -> str:
        given = [(name, value) for name, value in self._asdict().items() if value]
        return "&".join(
            f"{name}={quote(value, safe=':@', errors='replace')}" for name, value in given
        )


def is_link(text: str) -> bool:
    return bool(_LOOKS_LIKE_A_LINK.search(text))


def linked_job(text: str) -> str | None:
    """The job that a link names. Unlike `is_link`, it does not take a broker's URL for one."""
    return parse_link(text).root if _LINK_TO_A_JOB.search(text) else None


def parse_link(text: object) -> Link:
    """Reads the query alone, of a URL or by itself. Parts that cannot be valid are dropped."""
    cleaned = clean_text(text, "The link").replace("&amp;", "&")
    query = cleaned.partition("?")[2] if "?" in cleaned else cleaned
    parts: dict[str, str] = {}
    for pair in query.partition("#")[0].split("&"):
        name, _, value = pair.partition("=")
        # Not as a form is decoded: "+" occurs in ids.
        parts.setdefault(name, unquote(value).strip())
    root, node = _key(parts.get("root")), _key(parts.get("node"))
    mode = next((tool for tool in TOOLS if tool == parts.get("mode")), None)
    if not (root or node or mode):
        # The text is not quoted, since a URL may hold a password.
        raise InvalidInput("That link names no job. It needs a part such as root=order-1043.")
    return Link(root or node, node, mode or "explore")


def _key(value: str | None) -> str | None:
    if not value or len(value) > _LONGEST_KEY or re.search("[\t\n\ufffd]", printable(value)):
        return None
    return value
