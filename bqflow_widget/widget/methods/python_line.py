"""The line of Python that does what a form does."""

from collections.abc import Mapping
from typing import Any

from markupsafe import Markup

from bqflow_widget.actions.catalog import ACTIONS
from bqflow_widget.widget import markup


def job_call(key: str, method: str, arguments: Mapping[str, Any]) -> str:
    written = [f"{name}={value!r}" for name, value in arguments.items() if value is not None]
    if method in ACTIONS and ACTIONS[method].needs_confirmation:
        written.append("confirm=True")
    return f"broker.job({key!r}).{method}({', '.join(written)})"


def shown(line: str) -> Markup:
    return markup.folded(markup.muted("Python"), markup.code(line))
