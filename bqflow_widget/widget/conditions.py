"""The words that narrow a search, which the id box and the graph's search both take."""

import re
from typing import Any

from bqflow_widget.api.pasted import clean_text

_CONDITION = re.compile(r'(?<!\S)(queue|state|name|error|data\.[^\s:=]+)[:=]("[^"]+"|\S+)')


def conditions(typed: str) -> dict[str, Any]:
    """The arguments of `find` for text such as `ana state:failed data.order.id:1042`."""
    asked: dict[str, Any] = {}
    for field, value in _CONDITION.findall(typed):
        if field.startswith("data."):
            values = asked.setdefault("data", {}).setdefault(field.removeprefix("data."), [])
            values.append(clean_text(value, "A value"))
        elif field == "state":
            asked.setdefault("state", []).extend(value.rstrip(",.").split(","))
        else:
            asked[field] = value
    if text := _CONDITION.sub("", typed).strip():
        asked["text"] = text
    return asked
