"""A job's data as MessagePack, where it can hold Dates, Buffers, BigInts and `undefined`."""

import re
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgpack

from bqflow_widget.actions.data_edits import NOTHING, edited
from bqflow_widget.actions.js_json import stringify
from bqflow_widget.brokers.bunqueue import frames
from bqflow_widget.brokers.bunqueue.wire import LINK_KEYS
from bqflow_widget.creation.problems import Path
from bqflow_widget.creation.typed_values import bytes_in, kind_of

_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)")
_MAPS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])
_ARRAYS = frozenset([*range(0x90, 0xA0), 0xDC, 0xDD])
_BINARIES = (0xC4, 0xC5, 0xC6)
_BIGINTS = (0xCF, 0xD3)
_DATES = (b"\xd6\xff", b"\xd7\xff", b"\xc7\x0c\xff")
_UNDEFINED = b"\xd4\x00\x00"


def data_to_send(new: Any, job_reply: bytes) -> frames.Packed:
    """`job_reply` is the frame that answered `GetJob`. The broker adds the link keys itself."""
    stored = _fields(_fields(job_reply)["job"]).get("data")
    if isinstance(new, dict):
        new = {key: value for key, value in new.items() if key not in LINK_KEYS}
    if stored and stored[0] in _MAPS:
        stored = _map({k: v for k, v in _fields(stored).items() if k not in LINK_KEYS})
    return frames.Packed(edited(new, stored, _MessagePack(stored)))


def data_with_types(data: Mapping[str, Any]) -> frames.Packed:
    """Whatever looks like a Date or binary data is made one."""

    def packed(value: Any) -> bytes:
        match kind_of(value):
            case "a Date":
                with suppress(ValueError):
                    return bytes(msgpack.packb(datetime.fromisoformat(value), datetime=True))
            case "binary data":
                return bytes(msgpack.packb(bytes(bytes_in(value) or ())))
        if isinstance(value, dict):
            return _map({key: packed(item) for key, item in value.items()})
        return _array(list(map(packed, value))) if isinstance(value, list) else frames.pack(value)

    return frames.Packed(_map({key: packed(item) for key, item in data.items()}))


def first_bigint(data: bytes) -> Path | None:
    encoding = _MessagePack(None)
    pending: list[tuple[bytes, Path]] = [(data, ("data",))]
    for part, path in pending:
        if part[0] in _BIGINTS:
            return path
        members = encoding.members(part) or []
        pairs = members.items() if isinstance(members, dict) else enumerate(members)
        pending += [(member, (*path, key)) for key, member in pairs]
    return None


def jobs_to_send(batch: Sequence[tuple[dict[str, Any], bytes | None]]) -> frames.Packed:
    """The jobs of a `PUSHF`. Where packed data comes with one, only its link keys are added."""

    def packed(job: dict[str, Any], data: bytes | None) -> bytes:
        if data is None:
            return frames.pack(job)
        links = {key: value for key, value in job["input"]["data"].items() if key in LINK_KEYS}
        whole = _map(_fields(data) | _fields(frames.pack(links)))
        fields = _fields(frames.pack(job["input"] | {"data": None})) | {"data": whole}
        return _map(_fields(frames.pack(job | {"input": None})) | {"input": _map(fields)})

    return frames.Packed(_array([packed(*each) for each in batch]))


class _MessagePack:
    def __init__(self, whole: bytes | None) -> None:
        self._movable: dict[str, bytes] = {}
        """The typed values by their JSON, so that one keeps its type under another key."""
        pending = [whole] if whole else []
        while pending:
            part = pending.pop()
            if (members := self.members(part)) is not None:
                pending += members.values() if isinstance(members, dict) else members
            elif part.startswith(_DATES) or part[0] in _BINARIES:
                shown = self.value(part)
                self._movable[stringify(bytes_in(shown) or shown)] = part

    def value(self, stored: bytes) -> Any:
        return frames.as_json_data(frames.decode(_map({"v": stored}))).get("v", NOTHING)

    def members(self, stored: bytes) -> dict[str, bytes] | list[bytes] | None:
        if stored[0] in _MAPS:
            return _fields(stored)
        if stored[0] not in _ARRAYS:
            return None
        reader = _reader(stored)
        return [_next(reader, stored) for _ in range(reader.read_array_header())]

    def object(self, members: Mapping[str, bytes]) -> bytes:
        return _map(members)

    def array(self, items: Sequence[bytes]) -> bytes:
        return _array(items)

    def typed(self, value: Any, replaced: bytes | None) -> bytes | None:
        binary = bytes_in(value)
        is_time = isinstance(value, str) and _ISO_TIME.fullmatch(value)
        if replaced == _UNDEFINED and value is None:
            return replaced
        # What no longer fits the type of the value that it replaces is plain JSON.
        with suppress(ValueError, TypeError, struct.error):
            if replaced and is_time and replaced.startswith(_DATES):
                return bytes(msgpack.packb(datetime.fromisoformat(value), datetime=True))
            if replaced and binary and replaced[0] in _BINARIES:
                return bytes(msgpack.packb(bytes(binary)))
            if replaced and type(value) is int and replaced[0] in _BIGINTS:
                return struct.pack(">Bq", 0xD3, value)
        return self._movable.get(stringify(binary or value)) if binary or is_time else None

    def scalar(self, value: Any) -> bytes:
        return frames.pack(value)


def _map(members: Mapping[str, bytes]) -> bytes:
    pairs = (msgpack.packb(key) + value for key, value in members.items())
    return struct.pack(">BI", 0xDF, len(members)) + b"".join(pairs)


def _array(items: Sequence[bytes]) -> bytes:
    return struct.pack(">BI", 0xDD, len(items)) + b"".join(items)


def _fields(stored: bytes) -> dict[str, bytes]:
    reader = _reader(stored)
    return {str(reader.unpack()): _next(reader, stored) for _ in range(reader.read_map_header())}


def _reader(stored: bytes) -> Any:
    reader = msgpack.Unpacker(unicode_errors="replace", max_buffer_size=len(stored))
    reader.feed(stored)
    return reader


def _next(reader: Any, stored: bytes) -> bytes:
    start = reader.tell()
    reader.skip()
    return stored[start : reader.tell()]
