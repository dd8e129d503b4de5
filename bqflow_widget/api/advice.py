"""Words a message's settings for the command line and for the widget."""

import inspect
from collections.abc import Mapping

from bqflow_widget.api.connect import connect
from bqflow_widget.flow.advice import Part, Phrase, Setting, parts_of

_OF_CONNECT = inspect.signature(connect).parameters.keys()


def for_a_terminal(message: str, options: Mapping[str, str]) -> str:
    """`options` are the command's, by the setting's name."""

    def worded(part: Part) -> str:
        if isinstance(part, Setting) and part.name in options:
            return f"{options[part.name]} {part.value}".rstrip()
        return part.in_a_terminal if isinstance(part, Phrase) else str(part)

    return "".join(map(worded, parts_of(message)))


def for_the_widget(message: str, method: str = "") -> str:
    """Adds the call that takes the settings. `method` is the broker's that gave the message."""
    parts = parts_of(message)
    named = {p.name: p.value or "…" for p in parts if isinstance(p, Setting)}
    message = "".join((isinstance(p, Phrase) and p.in_the_widget) or str(p) for p in parts)
    if settings := [f"{name}={value}" for name, value in named.items() if name in _OF_CONNECT]:
        return f"{message} In the cell: bq.explore(bq.connect(…, {', '.join(settings)}))"
    if "max_jobs" in named:
        return f"{message} In the cell: bq.explore(…, max_jobs=…)"
    if method and named:
        return f"{message} In Python: broker.{method}(…, {'=…, '.join(named)}=…)"
    return message
