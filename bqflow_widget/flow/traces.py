"""The W3C `traceparent` that ties a job to a trace in OpenTelemetry."""

import re
from collections.abc import Mapping
from typing import Any

# An id of all zeros means that there is no trace.
_TRACE_ID = r"(?!0{32})([0-9a-f]{32})"
_TRACEPARENT = re.compile(rf"\b[0-9a-f]{{2}}-{_TRACE_ID}-[0-9a-f]{{16}}-[0-9a-f]{{2}}\b")
_BARE = re.compile(rf"(?:trace[_.-]?id[=:])?{_TRACE_ID}")


def stored_trace_id(options: Mapping[str, Any]) -> str | None:
    """BullMQ shortens `telemetry.metadata` to `tm`, but a client may store it as it was given."""
    metadata, telemetry = options.get("tm"), options.get("telemetry")
    if metadata is None and isinstance(telemetry, dict):
        metadata = telemetry.get("metadata")
    if isinstance(metadata, dict):
        metadata = metadata.get("traceparent")
    found = _TRACEPARENT.search(metadata) if isinstance(metadata, str) else None
    return found[1] if found else None


def pasted_trace_id(lowered: str) -> str | None:
    """The trace that the text names, by its id or by a whole `traceparent`."""
    found = _BARE.fullmatch(lowered) or _TRACEPARENT.search(lowered)
    return found[1] if found else None
