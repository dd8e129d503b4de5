"""A job's data as JSON text, where `1.0`, long numbers and escapes matter to some workers."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from bqflow_widget.actions.data_edits import edited
from bqflow_widget.actions.js_json import stringify
from bqflow_widget.creation.json_text import member_texts


def data_to_send(new: Any, stored: str) -> str:
    try:
        json.loads(stored)
    except ValueError:
        return edited(new, None, _JsonText())
    return edited(new, stored.strip(), _JsonText())


class _JsonText:
    def value(self, stored: str) -> Any:
        value = json.loads(stored)
        if "\\ud" not in stored:
            return value
        # Half of an emoji is shown as a question mark.
        return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))

    def members(self, stored: str) -> dict[str, str] | list[str] | None:
        if stored[0] == "{":
            return {str(key): text for key, text in member_texts(stored)}
        return [text for _, text in member_texts(stored)] if stored[0] == "[" else None

    def object(self, members: Mapping[str, str]) -> str:
        return "{" + ",".join(f"{stringify(key)}:{text}" for key, text in members.items()) + "}"

    def array(self, items: Sequence[str]) -> str:
        return "[" + ",".join(items) + "]"

    def typed(self, value: Any, replaced: str | None) -> None:
        return None

    def scalar(self, value: Any) -> str:
        return json.dumps(value, ensure_ascii=False)
