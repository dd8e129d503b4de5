"""JSON as JavaScript writes it."""

import json
import math
from decimal import Decimal
from typing import Any


def stringify(value: Any) -> str:
    """What `JSON.stringify` gives."""
    if isinstance(value, dict):
        pairs = (f"{stringify(str(key))}:{stringify(item)}" for key, item in value.items())
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(stringify, value)) + "]"
    if isinstance(value, float):
        return _number(value)
    return json.dumps(value, ensure_ascii=False, default=str)


def _number(value: float) -> str:
    if not math.isfinite(value):
        return "null"
    if value == 0:
        return "0"
    digits = Decimal(repr(value)).normalize()
    return f"{digits:f}" if 1e-6 <= abs(value) < 1e21 else f"{digits:e}"
