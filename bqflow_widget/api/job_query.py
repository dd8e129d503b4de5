"""From the arguments of `find` to a query, or to an error that names the mistake."""

import math
from collections.abc import Mapping
from decimal import Decimal
from numbers import Integral, Real
from uuid import UUID

from bqflow_widget.api.pasted import clean_text
from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.job import PRESENT, State
from bqflow_widget.flow.query import JobQuery, Scalar
from bqflow_widget.flow.verdict.values import ErrorGroup
from bqflow_widget.flow.wording import STATE_WORDS, one_line

_MOST_FIELDS = 100
_LARGEST_NUMBER = 10**100
_STATES: dict[str, State] = {
    word: state for state in sorted(PRESENT) for word in (state, STATE_WORDS[state])
}


def job_query(
    text: object = None,
    data: object = None,
    queue: object = None,
    name: object = None,
    state: object = None,
    error: object = None,
) -> JobQuery:
    if isinstance(text, Mapping):
        raise InvalidInput('To search by fields, name the argument: find(data={"order.id": 1042}).')
    if isinstance(text, Real | Decimal | UUID) and not isinstance(text, bool):
        text = str(_scalar(text, "The text"))
    group = error.id if isinstance(error, ErrorGroup) else ""
    query = JobQuery(
        text=_text(text, "The text to find"),
        data=_fields(data),
        error="" if group else _text(error, "The error"),
        error_group=group,
        name=_text(name, "The name"),
        queue=_text(queue, "The queue") or None,
        # A group gives no text to sift by, so the many jobs that have no error are not read.
        states=_states(state) or (PRESENT - {"completed"} if group else frozenset()),
    )
    if query == JobQuery():
        raise InvalidInput("Say what to find: some text, or data, an error, name, queue or state.")
    return query


def _text(value: object, what: str) -> str:
    """Empty text is refused: taken as no condition, it would widen a repair to every job."""
    return "" if value is None else _unicode(clean_text(value, what), what)


def _unicode(text: str, what: str) -> str:
    if text.encode(errors="replace").decode() != text:
        raise InvalidInput(f"{what} is not valid Unicode.")
    return text


def _states(state: object) -> frozenset[State]:
    if state is None:
        return frozenset()
    given = state if isinstance(state, list | tuple | set | frozenset) else [state]
    words = [clean_text(each, "A state").lower() for each in given] or [""]
    if unknown := [word for word in words if word not in _STATES]:
        choices = ", ".join(sorted(PRESENT))
        raise InvalidInput(f"{one_line(unknown[0], 40)!r} is not a state. Choose from {choices}.")
    return frozenset(_STATES[word] for word in words)


def _fields(data: object) -> tuple[tuple[str, Scalar], ...]:
    """A nested dict is short for dotted paths, and a list for each of its items."""
    if data is None:
        return ()
    if not isinstance(data, Mapping):
        raise InvalidInput('data must be a dict of paths and values, such as {"order.id": 1042}.')
    fields = []
    entries: list[tuple[str, object]] = [("", data)]
    for path, value in entries:
        what = f"The value for {one_line(path, 60)!r}" if path else "data"
        if not isinstance(value, Mapping | list | tuple):
            fields.append((path, _scalar(value, what)))
        elif not value:
            raise InvalidInput(f"{what} is empty, so there is nothing to look for.")
        elif len(entries) + len(value) > _MOST_FIELDS + 1:
            raise InvalidInput(f"data has more than {_MOST_FIELDS} fields.")
        elif isinstance(value, Mapping):
            start = f"{path}." if path else ""
            entries += [(start + _text(key, "A path in data"), each) for key, each in value.items()]
        else:
            entries += [(path, each) for each in value]
    return tuple(fields)


def _scalar(value: object, what: str) -> Scalar:
    """Takes the numbers of NumPy too, since an order number often comes out of a table."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str | UUID):
        return _unicode(str(value), what)
    if isinstance(value, Integral):
        if abs(int(value)) < _LARGEST_NUMBER:
            return int(value)
    elif isinstance(value, Real | Decimal) and math.isfinite(value):
        return (
            int(float(value))
            if float(value).is_integer() and abs(float(value)) < 2**53
            else float(value)
        )
    raise InvalidInput(f"{what} must be text, a finite number, True, False or None.")
