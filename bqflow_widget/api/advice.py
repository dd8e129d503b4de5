"""The library's advice names Python's keywords, such as `tcp=`. This fits it to the other faces."""

import inspect
import re
from collections.abc import Mapping

from bqflow_widget.api.connect import connect

# A value counts only after our own words, since an error that is quoted may hold "timeout=30".
_KEYWORD = re.compile(
    r"\b(?P<bare>\w+)=(?=[\s,.)`]|$)"
    r"|(?:(?<=onnect with )|(?<=such as )|(?<=stopped at ))"
    r'(?P<name>\w+)=(?P<value>"[^"]*"|[\w,]*\w)'
)
# Every read-only explorer shows the advice on `writable`, which says to connect.
_OF_CONNECT = inspect.signature(connect).parameters.keys() - {"writable"}
_IN_A_TERMINAL = {
    "broker.flows()": "`bqflow flows`",
    "history.flows()": "`bqflow flows`",
    "with broker=": "by its URL, before the id",
    "larger max_jobs": "larger max_jobs=",
    "lower max_jobs": "lower max_jobs=",
}


def for_a_terminal(message: str, options: Mapping[str, str]) -> str:
    """`options` are the command's, by keyword."""

    def as_option(match: re.Match[str]) -> str:
        option = options.get(match["bare"] or match["name"])
        return " ".join(filter(None, [option, match["value"]])) if option else match[0]

    for in_python, here in _IN_A_TERMINAL.items():
        message = message.replace(in_python, here)
    return _KEYWORD.sub(as_option, message)


def for_the_widget(message: str, method: str = "") -> str:
    """Adds the call that takes the keywords. `method` is the broker's that gave the message."""
    named = {m["bare"] or m["name"]: m["value"] or "…" for m in _KEYWORD.finditer(message)}
    if settings := [f"{name}={value}" for name, value in named.items() if name in _OF_CONNECT]:
        return f"{message} In the cell: bq.explore(bq.connect(…, {', '.join(settings)}))"
    if "max_jobs" in named:
        return f"{message} In the cell: bq.explore(…, max_jobs=…)"
    if method and named:
        return f"{message} In Python: broker.{method}(…, {'=…, '.join(named)}=…)"
    return message
