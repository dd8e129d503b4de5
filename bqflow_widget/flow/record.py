"""A base for values of which there are very many: a msgspec struct that acts as a pydantic model.

A struct is built five times as fast as a model, in a fifth of the memory. Callers still get a
model's checks and `model_*` methods, from a model that is derived from the struct's fields.
"""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import cache
from typing import Any, Self

from msgspec import NODEFAULT, Struct, StructMeta, structs
from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler, TypeAdapter, create_model
from pydantic_core import SchemaSerializer, core_schema

MODEL_CONFIG = ConfigDict(frozen=True, extra="forbid", val_temporal_unit="milliseconds")


class _RecordType(StructMeta):
    def __call__(cls, **fields: Any) -> Any:
        """Checks and converts the fields, as a model does. `msgspec.convert` does not come here."""
        return _from_model(cls, _model(cls)(**fields))


class _OfTheModel:
    """An attribute of the derived model, on the class and on its instances."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, record: object, kind: type["Record"]) -> Any:
        return getattr(_model(kind), self._name)


class Record(Struct, metaclass=_RecordType, weakref=True):
    """It is frozen by `__setattr__`, and not by msgspec, so as to raise what a model raises."""

    model_fields = _OfTheModel()
    model_computed_fields = _OfTheModel()
    __fields__ = _OfTheModel()

    @classmethod
    def model_construct(cls, **fields: Any) -> Self:
        """With no checks."""
        record: Self = StructMeta.__call__(cls, **fields)
        return record

    @classmethod
    def model_validate(cls, value: Any, **options: Any) -> Self:
        if isinstance(value, cls):
            return value
        record: Self = _from_model(cls, _model(cls).model_validate(value, **options))
        return record

    @classmethod
    def model_validate_json(cls, text: str | bytes, **options: Any) -> Self:
        record: Self = _from_model(cls, _model(cls).model_validate_json(text, **options))
        return record

    @classmethod
    def model_validate_strings(cls, value: Any, **options: Any) -> Self:
        record: Self = _from_model(cls, _model(cls).model_validate_strings(value, **options))
        return record

    @classmethod
    def model_json_schema(cls, **options: Any) -> dict[str, Any]:
        return _model(cls).model_json_schema(**options)

    @property
    def model_fields_set(self) -> set[str]:
        """The fields that are not at their defaults."""
        defaults = _defaults(type(self))
        return {name for name, value in self if value != defaults[name]}

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        return structs.replace(deepcopy(self) if deep else self, **(update or {}))

    def model_dump(self, **options: Any) -> dict[str, Any]:
        return _to_model(self).model_dump(**options)

    def model_dump_json(self, **options: Any) -> str:
        return _to_model(self).model_dump_json(**options)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_to_model(self), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(_to_model(self), name)

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(structs.asdict(self).items())

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        """For `vars`."""
        return structs.asdict(self)

    @property
    def __pydantic_serializer__(self) -> SchemaSerializer:
        """For `pydantic_core.to_json`, and fields of type `Any`."""
        return _serializer(type(self))

    @classmethod
    def __get_pydantic_core_schema__(
        cls, source: Any, handler: GetCoreSchemaHandler
    ) -> core_schema.CoreSchema:
        """Lets a model have records among its fields."""
        schema = handler.generate_schema(_model(cls))
        return core_schema.no_info_wrap_validator_function(
            lambda value, check: value if type(value) is cls else _from_model(cls, check(value)),
            schema,
            serialization=core_schema.wrap_serializer_function_ser_schema(
                lambda record, dump: dump(_to_model(record)), schema=schema
            ),
        )

    # Pydantic's older names, which a model also answers to.
    dict, json, copy = model_dump, model_dump_json, model_copy
    parse_obj, parse_raw, validate = model_validate, model_validate_json, model_validate
    construct, schema = model_construct, model_json_schema
    model_config, model_extra = MODEL_CONFIG, None


@cache
def _model(kind: type[Record]) -> type[BaseModel]:
    fields: dict[str, Any] = {}
    for field in structs.fields(kind):
        if field.default_factory is not NODEFAULT:
            fields[field.name] = field.type, Field(default_factory=field.default_factory)
        else:
            fields[field.name] = field.type, ... if field.required else field.default
    return create_model(kind.__name__, __config__=MODEL_CONFIG, **fields)


@cache
def _serializer(kind: type[Record]) -> SchemaSerializer:
    return TypeAdapter(kind).serializer


@cache
def _defaults(kind: type[Record]) -> dict[str, Any]:
    fields = _model(kind).model_fields
    return {name: field.get_default(call_default_factory=True) for name, field in fields.items()}


def _to_model(record: Record) -> BaseModel:
    return _model(type(record)).model_construct(record.model_fields_set, **vars(record))


def _from_model(kind: Any, model: BaseModel) -> Any:
    return kind.model_construct(**vars(model))
