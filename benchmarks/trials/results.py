"""What the trials found, and its tables."""

import itertools
import statistics
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import bqflow_widget as bq
from benchmarks.trials.flows import Job
from benchmarks.trials.judge import ENDED, Outcome, Reading, States, holding_up

AT_RANDOM, AT_REST, AT_END = "At a random moment", "At rest", "With no remedy left"
ONCE_STOPPED, WHILE_WAITING = "Once it had stopped", "While it waited"
_STATUSES = ("running", "stuck", "failed", "done", "not found", "unknown")
_MOMENTS = (ONCE_STOPPED, WHILE_WAITING, AT_RANDOM, AT_REST, AT_END)
_counting = threading.Lock()


@dataclass(frozen=True)
class Story:
    seed: int
    reason: str
    details: str


@dataclass
class Results:
    flows: int = 0
    follow: int | None = None
    stopped: int = 0
    """The flows that did not finish with no help."""
    ages: list[float] = field(default_factory=list)
    """For how long each had stood still at its verdict, in units of `patience`."""
    overlooked: Counter[str] = field(default_factory=Counter)
    """Those whose verdict was then wrong, by the queue where they stopped."""
    undecided: Counter[str] = field(default_factory=Counter)
    """The same for those whose verdict was `unknown`."""
    verdicts: Counter[tuple[str, str, Outcome]] = field(default_factory=Counter)
    remedies: Counter[tuple[str, bool]] = field(default_factory=Counter)
    agreements: Counter[bool] = field(default_factory=Counter)
    repaired: int = 0
    beyond_repair: int = 0
    misses: list[Story] = field(default_factory=list)
    others: list[Story] = field(default_factory=list)
    """Of verdicts that were undecided or met a busy machine, and of the flow that is followed."""

    def add(self, when: str, reading: Reading, rest: States, outcome: Outcome, why: str) -> None:
        self.verdicts[when, reading.status, outcome] += 1
        if when == ONCE_STOPPED and outcome is not Outcome.RIGHT:
            queues = sorted({job.queue for job in holding_up(reading.flow, rest)})
            tally = self.undecided if outcome is Outcome.UNDECIDED else self.overlooked
            tally[" and ".join(queues)] += 1
        reason = f"{when.lower()}, {reading.status}: {outcome.lower()}" + (why and f": {why}")
        if outcome is Outcome.WRONG:
            self.misses.append(_story(reading, rest, reason))
        elif (
            outcome in (Outcome.MACHINE_BUSY, Outcome.UNDECIDED) or reading.flow.seed == self.follow
        ):
            self.others.append(_story(reading, rest, reason))

    def compare(
        self, reading: Reading, other: bq.Verdict | None, after: Callable[[], bq.Verdict | None]
    ) -> None:
        """`other` must match the verdict before it or the one after it, as time alone can change
        one: Bunqueue stops listing a frozen worker after 30 s."""
        second = _essence(other)
        agrees = second == _essence(reading.verdict) or second == _essence(after())
        with _counting:
            self.agreements[agrees] += 1
        if not agrees:
            self.miss(reading, f"why() and a full load disagree; the other gave {second}")

    def remedy(self, reading: Reading, now: States, name: str, cleared: bool) -> None:
        self.remedies[name, cleared] += 1
        if not cleared:
            self.misses.append(_story(reading, now, f"{name} did not clear its blocker"))

    def refused(self, reading: Reading, name: str, why: str) -> None:
        with _counting:
            self.remedies[name, False] += 1
        self.miss(reading, f"{name} was refused: {why}")

    def miss(self, reading: Reading, reason: str) -> None:
        self.misses.append(_story(reading, reading.states, reason))

    def merge(self, other: "Results") -> None:
        for name, value in vars(other).items():
            if name != "follow":
                setattr(self, name, getattr(self, name) + value)

    def count(self, when: str, status: str | None = None, outcome: Outcome | None = None) -> int:
        return sum(
            n
            for key, n in self.verdicts.items()
            if key[0] == when and status in (None, key[1]) and outcome in (None, key[2])
        )

    def headline(self) -> list[object]:
        """Its row of the main table, where a verdict that is not right is wrong, whatever for."""
        right = self.count(ONCE_STOPPED, outcome=Outcome.RIGHT)
        unknown = self.count(ONCE_STOPPED, "unknown")

        def wrong(statuses: Iterable[str], moments: Iterable[str]) -> str:
            keys = list(itertools.product(moments, statuses))
            total = sum(self.count(*key) for key in keys)
            return f"{total - sum(self.count(*key, Outcome.RIGHT) for key in keys):,} of {total:,}"

        failed = sum(n for (_, cleared), n in self.remedies.items() if not cleared)
        return [
            *(self.flows, self.stopped, right, unknown, self.stopped - right - unknown),
            wrong(["stuck", *ENDED], _MOMENTS),
            wrong(["running"], [AT_RANDOM]),
            f"{failed:,} of {self.remedies.total():,}",
        ]

    def markdown(self) -> str:
        columns = [outcome for outcome in Outcome if outcome is not Outcome.UNDECIDED]
        rows = []
        for when in _MOMENTS:
            for status in _STATUSES:
                counts = [self.verdicts[when, status, outcome] for outcome in columns]
                if total := sum(self.verdicts[when, status, outcome] for outcome in Outcome):
                    rows.append([when, f"`{status}`", total, *counts])
        remedies = [
            [f"`{name}`", self.remedies[name, True], self.remedies[name, False]]
            for name in sorted({name for name, _ in self.remedies})
        ]
        age = statistics.median(self.ages or [0])
        return "\n".join(
            [
                *_table(["Taken", "Status", "Verdicts", *columns], rows),
                *_table(["Remedy, or its cause", "Cleared", "Not cleared"], remedies),
                f"A flow that stopped was judged a median of {age:.1f} times `patience` later. "
                f"Wrong then, by queue: {_listed(self.overlooked)}. "
                f"Unknown then: {_listed(self.undecided)}. "
                f"The remedies finished {self.repaired:,} flows; for "
                f"{self.beyond_repair:,} the verdict said that no fix is safe. `why` and a full "
                f"load agreed on {self.agreements[True]:,} of {self.agreements.total():,} flows at "
                f"rest. Misses of any kind: {len(self.misses):,}.",
            ]
        )


def main_table(results: Mapping[str, Results]) -> str:
    heads = ["Setup", "Flows", "Stopped", "Right", "`unknown`", "Wrong"]
    heads += ["False `stuck`, `failed` or `done`", "`running` at random, then stopped"]
    rows = [[f"`{setup}`", *own.headline()] for setup, own in results.items()]
    return "\n".join(_table([*heads, "Remedies that failed"], rows))


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {n:,}" for name, n in counts.most_common()) or "none"


def _table(heads: list[str], rows: Iterable[list[object]]) -> Iterator[str]:
    yield f"| {' | '.join(heads)} |"
    yield "|---" * len(heads) + "|"
    for row in rows:
        yield f"| {' | '.join(f'{c:,}' if isinstance(c, int) else str(c) for c in row)} |"
    yield ""


def _essence(verdict: bq.Verdict | None) -> tuple[str, list[tuple[str, list[str]]]]:
    """A polling job is seen delayed, waiting or active in turn, so only lasting blockers count."""
    if verdict is None:
        return "not found", []
    lasting = [blocker for blocker in verdict.blockers if blocker.needs_person]
    return verdict.status, sorted((blocker.cause, sorted(blocker.keys)) for blocker in lasting)


def _story(reading: Reading, after: States, reason: str) -> Story:
    def lines(job: Job, depth: int) -> Iterator[str]:
        script = {name: value for name, value in job.script.items() if value and name != "flow"}
        states = f"{reading.states[job.id]} -> {after[job.id]}"
        yield f"{'  ' * depth}{job.id} in {job.queue}: {states}  {job.options} {script}"
        for needed in job.needs:
            yield from lines(needed, depth + 1)

    flow = reading.flow
    jobs = [line for job in flow.last for line in lines(job, 1)]
    opening = f"A {flow.shape} flow, added {flow.stage}, asked for by {flow.asked.id}:"
    return Story(flow.seed, reason, "\n".join([opening, *jobs, str(reading.verdict)]))
