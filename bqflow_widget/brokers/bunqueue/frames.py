"""Bunqueue's TCP frames: MessagePack, with JavaScript's numbers and `undefined`."""

import math
import struct
from typing import Any

import msgpack
import msgspec

from bqflow_widget.brokers.bunqueue.job_fields import Page
from bqflow_widget.brokers.bunqueue.replies import Reply
from bqflow_widget.brokers.bunqueue.settings import MAX_REPLY_BYTES
from bqflow_widget.errors import InvalidInput, MalformedReply
from bqflow_widget.reading.gc_tuning import gc_paused

HEADER = struct.Struct(">I")
_EXACT_IN_A_FLOAT = 2**53
Undefined = msgspec.msgpack.Ext
"""JavaScript's `undefined` is the only extension type that reaches us."""
_UNDEFINED = Undefined(0, b"")
_PAGES = msgspec.msgpack.Decoder(Page)
_PLAIN = frozenset({str, int, bool, type(None)})


class Packed(bytes):
    """A command's field that is MessagePack already."""


def pack(value: Any) -> bytes:
    try:
        return bytes(msgpack.packb(_without_64_bit_integers(value)))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"This cannot be sent to the broker: {error}") from None


def encode(command: Reply) -> bytes:
    if field := next((name for name, value in command.items() if type(value) is Packed), None):
        # It takes the place of a last field that is nil, which is one byte.
        others = {name: value for name, value in command.items() if name != field}
        body = pack(others | {field: None})[:-1] + bytes(command[field])
    else:
        body = pack(command)
    if len(body) > MAX_REPLY_BYTES:
        raise InvalidInput(f"The request is over the broker's {MAX_REPLY_BYTES >> 20} MiB limit.")
    return HEADER.pack(len(body)) + body


@gc_paused()
def decode(body: bytes | bytearray) -> Reply:
    """As in JSON, a key whose value is `undefined` is left out."""
    pending = 0

    def undefined(code: int, data: bytes) -> object:
        nonlocal pending
        pending += 1
        return _UNDEFINED

    try:
        reply = msgpack.unpackb(body, ext_hook=undefined, unicode_errors="replace", timestamp=3)
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException):
        reply = None
    if not isinstance(reply, dict):
        raise MalformedReply("A frame from the TCP port is not a Bunqueue reply.")
    _drop_undefined(reply, pending)
    return reply


@gc_paused()
def decode_listings_too(body: bytes | bytearray) -> Reply:
    """As `decode`, but the jobs of a regular listing come as `StoredJob`."""
    try:
        page = _PAGES.decode(body)
    except (ValueError, RecursionError):
        return decode(body)
    return {"ok": True, "jobs": page.jobs, "reqId": page.req_id}


def _drop_undefined(reply: Reply, pending: int) -> None:
    """Level by level until all are found. Most are the last fields of jobs, near the top."""
    level: list[Any] = [reply]
    while pending and level:
        objects = [value for value in level if type(value) is dict]
        for value in objects:
            while value and next(reversed(value.values())) is _UNDEFINED:
                value.popitem()
                pending -= 1
        if not pending:
            return
        for value in objects:
            for key in [key for key, item in value.items() if item is _UNDEFINED]:
                del value[key]
                pending -= 1
        contents = (value.values() if type(value) is dict else value for value in level)
        level = [item for items in contents for item in items if type(item) in (dict, list)]


def as_json_data(value: Any) -> Any:
    """The value as HTTP would have given it: a large integer arrives here as a float."""
    kind = type(value)
    if kind is dict:
        for key, item in value.items():
            if type(item) not in _PLAIN or type(key) is not str:
                defined = (pair for pair in value.items() if type(pair[1]) is not Undefined)
                return {str(key): as_json_data(item) for key, item in defined}
        return value
    if kind in _PLAIN:
        return value
    if kind is list:
        return [as_json_data(item) for item in value]
    if kind is float:
        if value.is_integer() and abs(value) <= _EXACT_IN_A_FLOAT:
            return int(value)
        return value if math.isfinite(value) else None
    if kind is bytes:
        return {"type": "Buffer", "data": list(value)}
    if hasattr(value, "isoformat"):
        return value.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return None if kind is Undefined else value


def _without_64_bit_integers(value: Any) -> Any:
    """The broker would store one as a BigInt, and then answer 500 for that job over HTTP."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        return {key: _without_64_bit_integers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_64_bit_integers(item) for item in value]
    if isinstance(value, int) and not -(2**31) <= value < 2**31:
        if abs(value) > _EXACT_IN_A_FLOAT:
            raise ValueError("an integer beyond 2^53 would lose digits. Send it as a string.")
        return float(value)
    return value
