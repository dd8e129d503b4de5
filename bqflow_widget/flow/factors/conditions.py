"""One thing that is true of a job, such as "tenant is globex", as a value and in words."""

import json
import re
from collections.abc import Collection
from typing import Any, Literal

from bqflow_widget.flow.job import Value
from bqflow_widget.flow.wording import clock, count, one_line

Relation = Literal["is", "missing", "present", "at-least", "at-most", "between", "removed"]
Measure = Literal["value", "item", "type", "host", "extension", "items", "characters", "bytes"]

TIMES = {"started_at": "started", "created_at": "added"}

_FIELD = re.compile(r"(?P<owner>(?:parent\.|root\.)*)(?P<part>\w+)\.?(?P<path>.*)", re.DOTALL)
_OWNERS = {
    "": "",
    "parent.": "the parent's ",
    "parent.parent.": "the grandparent's ",
    "root.": "the root's ",
}
_VERBS = {"item": "includes", "host": "is at", "extension": "ends in"}
_UNITS = {"items": "element", "characters": "character", "bytes": "byte"}
_PLAIN_TEXT = re.compile(r"(?!(?:true|false|null|missing|set|empty)\Z)[^\W\d][\w./:@+-]*")


class Condition(Value):
    field: str
    """Such as "data.tenant", "parent.data.tenant", "options.delay", "worker" or "started_at"."""
    relation: Relation
    value: Any = None
    """For `between`, the two ends."""
    measure: Measure = "value"
    """What of the field is compared: `item` is any item of a list, and `items` is their number."""
    hidden: bool = False
    """The value is a credential or personal, and `value` does not hold it."""

    @property
    def is_time(self) -> bool:
        return self.field in TIMES

    @property
    def text(self) -> str:
        if self.is_time:
            return f"{TIMES[self.field]} {self._period()}"
        return f"{self._subject()} {self._predicate()}"

    def redacted(self, keep: Collection[str]) -> "Condition":
        """The names of fields may be data too, so they go with the value."""
        owner, part, path = self._parts()
        if part != "data" or any(f"{path}.".startswith(f"{name}.") for name in keep):
            return self
        return Condition(field=f"{owner}data", relation="removed", hidden=True)

    def _parts(self) -> tuple[str, ...]:
        found = _FIELD.fullmatch(self.field)
        return found.groups() if found else ("", self.field, "")

    def _subject(self) -> str:
        owner, part, path = self._parts()
        name = f"option {path}" if part == "options" else path or part
        whose = _OWNERS.get(owner, "an ancestor's ")
        # Data may have a field called "name" or "worker" too.
        return (whose or "the " * (part != "data")) + one_line(name, 60)

    def _predicate(self) -> str:
        match self.relation:
            case "removed":
                return "meets a condition (removed from this copy)"
            case "missing":
                return "is missing"
            case "present":
                return "is set"
            case "is":
                return self._equality()
        return self._range()

    def _equality(self) -> str:
        if self.hidden:
            return f"{'includes' if self.measure == 'item' else 'has'} the same value (not shown)"
        if self.measure in ("type", "host", "extension"):
            return f"{_VERBS.get(self.measure, 'is')} {one_line(str(self.value), 60)}"
        return f"{_VERBS.get(self.measure, 'is')} {_literal(self.value)}"

    def _range(self) -> str:
        unit = _UNITS.get(self.measure)
        if unit and (self.relation, self.value) == ("at-most", 0):
            return "is empty"
        if self.relation == "between":
            words, last = f"between {self.value[0]:,} and", self.value[1]
        else:
            words, last = self.relation.replace("-", " "), self.value
        if unit:
            return f"has {words} {count(last, unit)}"
        return f"{'includes a value of' if self.measure == 'item' else 'is'} {words} {last:,}"

    def _period(self) -> str:
        if self.relation != "between":
            return f"{'since' if self.relation == 'at-least' else 'by'} {clock(self.value)}"
        first, last = map(clock, self.value)
        day = first.split()[0]
        return f"between {first.removesuffix(' UTC')} and {last.removeprefix(f'{day} ')}"


def _literal(value: Any) -> str:
    """Quotes tell the text "12" from the number, and show spaces."""
    if not isinstance(value, str):
        return json.dumps(value)
    if _PLAIN_TEXT.fullmatch(value):
        return one_line(value, 60)
    return one_line(json.dumps(value, ensure_ascii=False), 60)
