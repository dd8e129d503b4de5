"""What a search asks of a job, and where a job meets it. Every broker's search ends here."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

from bqflow_widget.flow.child_failure import child_failure
from bqflow_widget.flow.data_paths import embedded_json, values_at
from bqflow_widget.flow.job import Job, State
from bqflow_widget.flow.masking import mask_payload
from bqflow_widget.flow.references import Reference, is_whole_in, reference_in
from bqflow_widget.flow.text_search import Clue, clues_to, excerpt, fold
from bqflow_widget.flow.traces import pasted_trace_id
from bqflow_widget.flow.verdict.error_groups import error_pattern, error_text, group_id
from bqflow_widget.flow.wording import one_line

Scalar = str | int | float | bool | None

CHILD_ERROR = "child error"
"""The field of a match in a child's error, which the broker quotes in the parent's."""

_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_MOST_CLUES = 5
# From here up, encoders write a float with an exponent.
_PLAIN_NUMBERS_END = 10**16


class Match(NamedTuple):
    """Where a job met a search."""

    field: str
    """Such as "id", "name", "error" or "data.order.id"."""
    excerpt: str
    """One short line of that field's value."""


@dataclass(frozen=True)
class JobQuery:
    """A job must meet every part that is given."""

    text: str = ""
    data: tuple[tuple[str, Scalar], ...] = ()
    """Dotted paths, each with the value that it must lead to."""
    error: str = ""
    error_group: str = ""
    """An `ErrorGroup.id`."""
    name: str = ""
    queue: str | None = None
    states: frozenset[State] = frozenset()

    def match(self, job: Job) -> Match | None:
        """If several parts were given, the match is that of the first of them, in field order."""
        if self.queue not in (None, job.queue) or (self.states and job.state not in self.states):
            return None
        text, error, name = self._folded
        found = []
        if text:
            found.append(self._by_text(text, job))
        found += [_at_path(path, value, job.data) for path, value in self.data]
        if error:
            found.append(_in_error(error, job))
        if self.error_group:
            found.append(_in_group(self.error_group, job))
        if name:
            found.append(_within(name, "name", job.name))
        if not found:
            return Match("state", job.state) if self.states else Match("queue", excerpt(job.queue))
        if not all(found):
            return None
        # A repair must know that only one of the job's children is meant.
        return next((each for each in found if each and each.field == CHILD_ERROR), found[0])

    def _by_text(self, text: str, job: Job) -> Match | None:
        if trace := self.trace_id:
            return Match("trace id", trace) if job.trace_id == trace else _anywhere(trace, job)
        reference = self._reference
        if reference.text == text:
            return _anywhere(text, job)
        if reference.stands_alone:
            return _anywhere(reference.text, job) or _anywhere(text, job)
        return _anywhere(text, job) or _with_labels(reference, job)

    @property
    def reads_data(self) -> bool:
        return bool(self.text or self.data)

    @cached_property
    def trace_id(self) -> str | None:
        """The trace that the text names. Only then must a search look in the jobs' options."""
        return pasted_trace_id(self._reference.text)

    @cached_property
    def clues(self) -> tuple[Clue, ...]:
        """A job can match only if its id, name, data, error and trace id show all of these."""
        _, error, name = self._folded
        # A whole key matches too, and of that only the id is stored with the job.
        texts = [_shown_by(value) for _, value in self.data]
        texts += [self.trace_id or self._reference.text.rpartition(":")[2], error, name]
        ranked = [pair for each in texts for pair in enumerate(clues_to(each))]
        ranked.sort(key=lambda pair: pair[0])
        return tuple(dict.fromkeys(clue for _, clue in ranked))[:_MOST_CLUES]

    def may_match(self, stored: str) -> bool:
        """Whether the text shows the clues, which is far quicker to tell than `match`."""
        lowered = stored.encode(errors="replace").lower()
        return all(any(map(lowered.__contains__, clue)) for clue in self.clues)

    @cached_property
    def _folded(self) -> tuple[str, str, str]:
        return fold(self.text), fold(self.error), fold(self.name)

    @cached_property
    def _reference(self) -> Reference:
        return reference_in(fold(self.text))


def _within(part: str, field: str, text: str | None) -> Match | None:
    if text and part in fold(text):
        return Match(one_line(field, 120), excerpt(mask_payload(text, field), part))
    return None


def _in_error(part: str, job: Job) -> Match | None:
    """What the broker wrote about a child's key is not the job's error."""
    for error in (job.error, job.pending_failure):
        child = child_failure(job, error)
        field, text = (CHILD_ERROR, child.error) if child else ("error", error)
        if match := _within(part, field, text):
            return match
    return None


def _in_group(wanted: str, job: Job) -> Match | None:
    has_error = job.state == "failed" or job.error or job.pending_failure
    if has_error and group_id(error_pattern(job)) == wanted:
        return Match("error", excerpt(error_text(job)))
    return None


def _anywhere(part: str, job: Job) -> Match | None:
    if part in (fold(job.id), fold(job.key)):
        return Match("id", excerpt(job.id))
    # Part of an id comes last: a short number is in many generated ids by chance.
    return (
        _within(part, "name", job.name)
        or _in_data(part, job.data)
        or _in_error(part, job)
        or _within(part, "id", job.id)
    )


def _with_labels(reference: Reference, job: Job) -> Match | None:
    """`order 5025` finds `{"orderId": 5025}`, but `HTTP 503` does not find order 503."""
    match = _anywhere(reference.text, job)
    if not (match and is_whole_in(reference.text, fold(match.excerpt))):
        return None
    if reference.text in (fold(job.id), fold(job.key)) and not reference.text.isdecimal():
        return match
    labels = (label in fold(job.queue) or _anywhere(label, job) for label in reference.labels)
    return match if all(labels) else None


def _in_data(part: str, data: Any) -> Match | None:
    """A field that is the text, or else the first value that holds it, or else the first key."""
    in_value = in_key = None
    fields: list[tuple[str, Any]] = [] if data is None else [("data", data)]
    for path, value in fields:
        if isinstance(value, dict):
            fields += [(f"{path}.{key}", each) for key, each in value.items()]
            if in_key is None and (keys := [key for key in value if part in fold(str(key))]):
                in_key = _within(part, path, str(keys[0]))
        elif isinstance(value, list):
            fields += [(f"{path}.{place}", each) for place, each in enumerate(value)]
        elif part in (folded := fold(text := _as_text(value))):
            if part == folded:
                return _within(part, path, text)
            in_value = in_value or _within(part, path, text)
        elif "\\" in text and (inner := embedded_json(text)):
            fields.append((path, inner))
    return in_value or in_key


def _at_path(path: str, wanted: Scalar, data: Any) -> Match | None:
    for value in _scalars_at(path, data):
        if _is_same(wanted, value):
            return Match(
                one_line(f"data.{path}", 120), excerpt(mask_payload(_as_text(value), path))
            )
    return None


def _scalars_at(path: str, data: Any) -> Iterator[Any]:
    """A list stands for each of its items."""
    values = [value for value, _ in values_at(path, data)]
    for value in values:
        if isinstance(value, list):
            values += value
        elif not isinstance(value, dict):
            yield value


def _is_same(wanted: Scalar, value: Any) -> bool:
    """Two texts are compared as texts, so the version "1.10" is not "1.1"."""
    if not (isinstance(wanted, str) and isinstance(value, str)):
        number = _as_number(wanted)
        if number is not None:
            return number == _as_number(value)
    return fold(_as_text(wanted)) == fold(_as_text(value))


def _as_number(value: Any) -> Decimal | None:
    if type(value) in (int, float) or (isinstance(value, str) and _NUMBER.fullmatch(value)):
        return Decimal(str(value))
    return None


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return str(value) if type(value) in (int, float) else json.dumps(value)


def _shown_by(value: Scalar) -> str:
    """Folded text that is in every stored form of the value."""
    number = _as_number(value)
    if number is None:
        return fold(_as_text(value))
    whole = number.copy_abs()
    plain = whole >= 1 and (whole < _PLAIN_NUMBERS_END or Decimal(repr(float(whole))) != whole)
    return f"{whole:f}".partition(".")[0] if plain else ""
