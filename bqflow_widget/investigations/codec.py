"""An answer as JSON, and back as the same types. `docs/formats.md` describes it."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from pydantic import BaseModel

from bqflow_widget.export.snapshot_errors import BadSnapshot, damaged
from bqflow_widget.export.snapshot_jobs import decode_jobs, encode_jobs
from bqflow_widget.flow.job import Job
from bqflow_widget.reading.gc_tuning import gc_paused

_JOBS_IN_A_CHUNK = 500
_COLLECTIONS: dict[str, type] = {"list": list, "tuple": tuple, "set": frozenset}
_TAGS = {kind: tag for tag, kind in _COLLECTIONS.items()}
_PLAIN = frozenset({type(None), bool, int, float, str})
_JSON = _PLAIN | {list, dict}
_MICROSECOND = timedelta(microseconds=1)
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


class Body(NamedTuple):
    """An encoded answer. Its jobs stand apart, so that equal ones are stored once."""

    text: bytes
    job_chunks: Sequence[bytes] = ()


class StoredType(NamedTuple):
    kind: type
    to_fields: Callable[[Any], Mapping[str, Any]]
    from_fields: Callable[..., Any]
    """Takes the fields as keywords."""


def by_its_fields(kind: type) -> StoredType:
    """For a model, a named tuple or a dataclass."""
    if issubclass(kind, BaseModel):
        return StoredType(kind, _model_fields, partial(_validated, kind))
    if is_dataclass(kind):
        names = [field.name for field in fields(kind)]
        return StoredType(kind, lambda value: {name: getattr(value, name) for name in names}, kind)
    return StoredType(kind, lambda value: value._asdict(), kind)


def _model_fields(model: BaseModel) -> dict[str, Any]:
    return {name: value for name, value in vars(model).items() if name in model.model_fields_set}


def _validated(kind: type[BaseModel], /, **given: Any) -> BaseModel:
    return kind.model_validate(given, by_name=True)


class Codec:
    """Only the types that it is given can be stored, or made from a file.

    A value of a `shared` type is written once, however many others hold it.
    """

    def __init__(self, types: Mapping[str, StoredType], shared: Collection[type]) -> None:
        self.types, self.shared = types, shared
        self.names = {stored.kind: name for name, stored in types.items()}

    @gc_paused()
    def encode(self, value: object) -> Body:
        """Raises `BadSnapshot` for a payload that JSON cannot hold."""
        encoder = _Encoder(self)
        try:
            text = json.dumps(encoder.encode(value), separators=(",", ":"), check_circular=False)
        except (RecursionError, ValueError):
            raise BadSnapshot("It holds a value too deep or too long for JSON.") from None
        jobs, size = encoder.jobs, _JOBS_IN_A_CHUNK
        chunks = [encode_jobs(jobs[at : at + size]) for at in range(0, len(jobs), size)]
        return Body(text.encode(), chunks)

    @gc_paused()
    def decode(self, body: Body) -> Any:
        """Raises `BadSnapshot` for anything that `encode` does not give."""
        jobs = chain.from_iterable(map(decode_jobs, body.job_chunks))
        try:
            return _Decoder(self, jobs).decode(json.loads(body.text))
        except _MALFORMED as error:
            raise damaged(type(error).__name__) from None


class _Encoder:
    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self.jobs: list[Job] = []
        self._shared: dict[int, int] = {}

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if kind is Job:
            self.jobs.append(value)
            return ["job"]
        if kind in _JSON and _is_json(value):
            return ["json", value]
        if tag := _TAGS.get(kind):
            return [tag, *map(self.encode, value)]
        if kind is dict:
            return self._dict(value)
        if isinstance(value, str):
            return str(value)
        if kind is datetime:
            return ["time", value.isoformat()]
        if kind is timedelta:
            return ["duration", value // _MICROSECOND]
        if kind is bytes:
            return ["bytes", value.hex()]
        return self._object(value)

    def _dict(self, value: dict[Any, Any]) -> list[Any]:
        if value and all(type(job) is Job and job.key == key for key, job in value.items()):
            self.jobs += value.values()
            return ["jobs", len(value)]
        return ["dict", *[self.encode(part) for pair in value.items() for part in pair]]

    def _object(self, value: object) -> Any:
        if id(value) in self._shared:
            return ["same", self._shared[id(value)]]
        # A private subclass, as of an error, is stored as the public class.
        names = self._codec.names
        name = next((names[kind] for kind in type(value).__mro__ if kind in names), None)
        if name is None:
            raise TypeError(f"a {type(value).__name__} cannot be stored")
        given = self._codec.types[name].to_fields(value)
        encoded = {"$": name, **{field: self.encode(each) for field, each in given.items()}}
        if type(value) in self._codec.shared:
            self._shared[id(value)] = len(self._shared)
        return encoded


def _is_json(value: object) -> bool:
    """Level by level, since a payload may be too deep for a recursion in Python."""
    level = [value]
    while level:
        objects = [each for each in level if type(each) is dict]
        arrays = [each for each in level if type(each) is list]
        level = [*chain(*map(dict.values, objects), *arrays)]
        has_text_keys = all(type(key) is str for key in chain(*objects))
        if not (has_text_keys and _JSON.issuperset(map(type, level))):
            return False
    return True


class _Decoder:
    """Each job is taken once, in order, so that no file can multiply what it holds."""

    def __init__(self, codec: Codec, jobs: Iterator[Job]) -> None:
        self._codec, self._jobs = codec, jobs
        self._shared: list[object] = []

    def decode(self, value: Any) -> Any:
        if type(value) is list:
            return self._tagged(*value)
        if type(value) is not dict:
            return value
        stored = self._codec.types[value.pop("$")]
        made = stored.from_fields(**{name: self.decode(each) for name, each in value.items()})
        if stored.kind in self._codec.shared:
            self._shared.append(made)
        return made

    def _tagged(self, tag: str, *items: Any) -> Any:
        match tag:
            case "job":
                return self._take(1)[0]
            case "jobs":
                return {job.key: job for job in self._take(items[0])}
            case "json":
                return items[0]
            case "same":
                return self._shared[items[0]]
            case "dict":
                parts = list(map(self.decode, items))
                return dict(zip(parts[::2], parts[1::2], strict=True))
            case "time":
                return datetime.fromisoformat(items[0])
            case "duration":
                return items[0] * _MICROSECOND
            case "bytes":
                return bytes.fromhex(items[0])
        return _COLLECTIONS[tag](map(self.decode, items))

    def _take(self, number: int) -> list[Job]:
        jobs = list(islice(self._jobs, number))
        if len(jobs) != number:
            raise ValueError("too few jobs")
        return jobs
