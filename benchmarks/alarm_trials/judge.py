"""Holds the messages against what a scenario did. It uses nothing of bqflow's."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple


class Page(NamedTuple):
    """A message, as the webhook received it."""

    at: float
    type: str
    title: str
    body: str

    @property
    def is_all_clear(self) -> bool:
        return self.type == "success" or self.title.startswith("Cleared")


@dataclass
class Fault:
    """Something that a person must be told of."""

    words: str
    """What a message about it must hold, such as part of its error."""
    began_at: float
    jobs: list[str] = field(default_factory=list)
    """The tags of the jobs that must succeed before it is over."""
    over_at: float = math.inf

    def is_in(self, page: Page) -> bool:
        return page.at >= self.began_at and self.words in f"{page.title}\n{page.body}"

    def alarm(self, pages: list[Page]) -> Page | None:
        return next((page for page in pages if self.is_in(page) and not page.is_all_clear), None)

    def all_clears(self, pages: list[Page]) -> list[Page]:
        return [page for page in pages if self.is_in(page) and page.is_all_clear]

    def is_cleared(self, pages: list[Page]) -> bool:
        return any(page.at >= self.over_at for page in self.all_clears(pages))


@dataclass
class Trial:
    """One scenario's record. With no fault, it was harmless."""

    seed: int
    kind: str
    setup: str
    longest_wait: float
    """An alarm that takes longer counts as missed."""
    faults: list[Fault] = field(default_factory=list)
    pages: list[Page] = field(default_factory=list)
    error: str = ""
    """Why the scenario itself broke off."""

    @property
    def delays(self) -> list[float]:
        alarms = ((fault, fault.alarm(self.pages)) for fault in self.faults)
        return [page.at - fault.began_at if page else math.inf for fault, page in alarms]

    @property
    def is_missed(self) -> bool:
        return any(delay > self.longest_wait for delay in self.delays)

    @property
    def has_false_all_clear(self) -> bool:
        return any(
            page.at < fault.over_at
            for fault in self.faults
            for page in fault.all_clears(self.pages)
        )

    @property
    def is_never_cleared(self) -> bool:
        over = [fault for fault in self.faults if fault.over_at < math.inf]
        return not all(fault.is_cleared(self.pages) for fault in over)

    @property
    def is_false_alarm(self) -> bool:
        return bool(self.pages) and not self.faults

    @property
    def misses(self) -> list[str]:
        found = {
            "missed": self.is_missed,
            "false all-clear": self.has_false_all_clear,
            "never cleared": self.is_never_cleared,
            "false alarm": self.is_false_alarm,
        }
        return [f"broke off: {self.error}"] if self.error else [k for k in found if found[k]]

    def story(self) -> str:
        events = [(page.at, f"{page.type}: {page.title} | {page.body!r}") for page in self.pages]
        for fault in self.faults:
            events.append((fault.began_at, f"the fault begins ({fault.words})"))
            if fault.over_at < math.inf:
                events.append((fault.over_at, f"the fault is over ({fault.words})"))
        events.sort()
        heading = (
            f"Seed {self.seed}, {self.kind} on {self.setup}: {', '.join(self.misses) or 'right'}"
        )
        return "\n".join(
            [heading, *(f"  {at - events[0][0]:5.1f} s  {text}" for at, text in events)]
        )
