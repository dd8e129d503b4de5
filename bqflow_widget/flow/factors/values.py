"""What a comparison of two lists of jobs found."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, overload

from bqflow_widget.flow.factors.conditions import Condition
from bqflow_widget.flow.job import Value
from bqflow_widget.flow.wording import count, listed

Noun = Literal["failure", "job"]
Outcome = Literal["found", "nothing-stands-out", "nothing-to-compare", "too-few"]

FEWEST_JOBS = 3
"""A factor covers at least this many of the affected jobs."""

_ROW_FIELDS = "field", "value", "count", "affected", "share", "other_count", "others", "other_share"
_CLEAR_SHARE = 0.8
# With fewer ways to split the jobs into the two lists, even a perfect match may be chance.
_FEWEST_SPLITS = 2000


class Factor(Value):
    """Conditions that hold together far more often in the affected jobs than in the others."""

    conditions: tuple[Condition, ...]
    keys: tuple[str, ...]
    """Of the affected jobs that match."""
    affected: int
    """How many affected jobs were compared. One whose field was not captured is left out."""
    other_count: int
    others: int
    same_as: tuple[Condition, ...] = ()
    """Conditions that pick out nearly the same jobs, so that any of them may be the cause."""
    noun: Noun = "job"

    @property
    def field(self) -> str:
        """Of several conditions, such as "data.currency and data.deploy"."""
        return " and ".join(each.field for each in self.conditions)

    @property
    def value(self) -> Any:
        """Of several conditions, a tuple."""
        values = tuple(each.value for each in self.conditions)
        return values if len(values) > 1 else values[0]

    @property
    def count(self) -> int:
        return len(self.keys)

    @property
    def share(self) -> float:
        return self.count / self.affected

    @property
    def other_share(self) -> float:
        return self.other_count / self.others

    @property
    def text(self) -> str:
        """Such as "tenant is globex"."""
        facts = listed([each.text for each in self.conditions if not each.is_time])
        times = listed([each.text for each in self.conditions if each.is_time])
        return f"{facts} ({times})" if facts and times else facts or times

    @property
    def here(self) -> str:
        return f"{self.count:,} of {count(self.affected, self.noun)}"

    @property
    def elsewhere(self) -> str:
        if not self.other_count:
            return "none of the others"
        if self.other_share < 0.01:
            return "under 1% of the others"
        return f"{min(self.other_share, 0.99):.0%} of the others"

    @property
    def sentence(self) -> str:
        if not all(each.is_time for each in self.conditions):
            return f"{self.text} in {self.here}, and in {self.elsewhere}."
        return f"{self.here} {_as_verb(self.conditions[0])}, against {self.elsewhere}."

    @property
    def detail(self) -> str:
        twins = [f"they {_as_verb(each)}" if each.is_time else each.text for each in self.same_as]
        return f"In the same jobs, {listed(twins)}." if twins else ""

    def row(self) -> dict[str, Any]:
        """Flat values, for a table or for JSON."""
        return {"factor": self.text} | {name: getattr(self, name) for name in _ROW_FIELDS}

    def __str__(self) -> str:
        return self.sentence

    def __repr__(self) -> str:
        return f"Factor({self.sentence.removesuffix('.')})"


def _as_verb(time: Condition) -> str:
    return "were " * (time.field == "created_at") + time.text


@dataclass(frozen=True, kw_only=True, repr=False)
class Factors(Sequence[Factor]):
    """Strongest first. If there are none, `outcome` and `headline` say why."""

    found: tuple[Factor, ...] = ()
    affected: int
    others: int
    noun: Noun = "job"
    without_data: int = 0
    """Jobs whose data was not captured."""
    periods_differ: bool = False
    """A difference was left out, because the two lists are from different times."""
    removed_on_complete: bool = False
    """The affected jobs have the option `removeOnComplete`."""

    @property
    def outcome(self) -> Outcome:
        if self.found:
            return "found"
        if self.affected and not self.others:
            return "nothing-to-compare"
        splits = math.comb(self.affected + self.others, min(self.affected, self.others, 10))
        is_enough = self.affected >= FEWEST_JOBS and splits >= _FEWEST_SPLITS
        return "nothing-stands-out" if is_enough else "too-few"

    @property
    def headline(self) -> str:
        these, those = count(self.affected, self.noun), count(self.others, "other job")
        return {
            "found": f"{these} compared with {those}.",
            "nothing-stands-out": f"Nothing stands out between {these} and {those}.",
            "nothing-to-compare": "Nothing to compare with: no other jobs were found.",
            "too-few": f"Too few jobs to compare: {these} and {those}.",
        }[self.outcome]

    @property
    def notes(self) -> tuple[str, ...]:
        notes = []
        if self.removed_on_complete and (self.periods_differ or self.others < self.affected):
            notes.append(
                "removeOnComplete deletes the jobs that succeed. "
                "Keep some to compare with, as with removeOnComplete: 1000."
            )
        if self.periods_differ:
            notes.append(
                "The other jobs are from a different period, "
                "so fields that change over time were left out."
            )
        if self.without_data and self.others:
            notes.append(f"The data of {count(self.without_data, 'job')} was not captured.")
        return tuple(notes)

    @property
    def clear(self) -> Factor | None:
        """A factor that covers most of the jobs, and that a plain retry would not get past."""
        for factor in self.found[:1]:
            may_pass = any(each.is_time or each.field == "worker" for each in factor.conditions)
            if factor.share >= _CLEAR_SHARE and not may_pass:
                return factor
        return None

    def redacted(self, keep: Collection[str]) -> "Factors":
        """Without the names and values of data fields, except those under a path in `keep`."""

        def without_data(factor: Factor) -> Factor:
            conditions = tuple(each.redacted(keep) for each in factor.conditions)
            same_as = tuple(each for each in factor.same_as if each.redacted(keep) is each)
            return factor.model_copy(update={"conditions": conditions, "same_as": same_as})

        return replace(self, found=tuple(map(without_data, self.found)))

    @overload
    def __getitem__(self, index: int) -> Factor: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Factor]: ...
    def __getitem__(self, index: int | slice) -> Factor | Sequence[Factor]:
        return self.found[index]

    def __len__(self) -> int:
        return len(self.found)

    def __iter__(self) -> Iterator[Factor]:
        return iter(self.found)

    def __repr__(self) -> str:
        lines = [f"- {factor.sentence} {factor.detail}".rstrip() for factor in self]
        return "\n".join([self.headline, *lines, *self.notes])
