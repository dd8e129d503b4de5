"""The problems of a broker: a pure function of its survey, by the verdict's own causes."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Any

from bqflow_widget.flow.gaps import ReadGap, gaps_in
from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.overview.affected import FAILURES, Affected, Kind, affected_by_kind
from bqflow_widget.flow.overview.facts import Survey
from bqflow_widget.flow.overview.problem import ProblemSummary
from bqflow_widget.flow.overview.problem_times import held_since, keeps_failing
from bqflow_widget.flow.overview.problem_wording import (
    Words,
    failure_words,
    held_words,
    server_words,
)
from bqflow_widget.flow.snapshot import PATIENCE
from bqflow_widget.flow.verdict.error_groups import error_group
from bqflow_widget.flow.verdict.values import (
    CAUSES_WORST_FIRST,
    STATUSES_WORST_FIRST,
    Cause,
    Status,
)
from bqflow_widget.flow.wording import listed, one_line, sentences

# A worker that comes back or catches up ends these.
_MAY_PASS: frozenset[Cause] = frozenset(
    {"no-worker", "idle-worker", "stalled", "hung", "starved", "parked", "unknown"}
)
_LONG_AGO = timedelta(days=1)


def find_problems(survey: Survey) -> list[ProblemSummary]:
    """Worst first."""
    by_kind, finder = affected_by_kind(survey), _ProblemFinder(survey)
    problems = [*finder.of_server(by_kind), *finder.of_schedulers()]
    for kind, affected in by_kind.items():
        if kind.cause in FAILURES:
            problems.append(finder.of_failures(kind, affected))
        elif kind.cause != "server":
            problems.append(finder.of_held_jobs(kind, affected))
    return sorted(problems, key=_rank)


def worst_status(problems: Iterable[ProblemSummary], *, is_complete: bool) -> Status:
    statuses = {problem.status for problem in problems} | {"done" if is_complete else "unknown"}
    return next(status for status in STATUSES_WORST_FIRST if status in statuses)


def _rank(problem: ProblemSummary) -> tuple[bool, bool, bool, int, int, str]:
    """The server explains the rest. Most brokers keep old failures that nobody means to retry."""
    quiet_for = problem.captured_at - (problem.last_seen or problem.captured_at)
    return (
        problem.cause != "server",
        problem.status == "unknown",
        quiet_for > _LONG_AGO and not (problem.ongoing or problem.roots),
        -max(problem.count, len(problem.roots)),
        CAUSES_WORST_FIRST.index(problem.cause),
        problem.id,
    )


class _ProblemFinder:
    def __init__(self, survey: Survey) -> None:
        self._survey, self._now = survey, survey.captured_at
        self._unread: Counter[str] = Counter()
        for line in survey.unread:
            self._unread[line.like] += line.count
        self._is_cut = survey.partial or ReadGap.CAP in gaps_in(survey.notes)
        self._failed = {queue.name: queue.counts.get("failed") for queue in survey.queues}
        self._failed_read = Counter(
            job.queue
            for each in (*survey.flows, *survey.plain)
            for job in each.snapshot.jobs.values()
            if job.state == "failed"
        )

    def of_failures(self, kind: Kind, affected: Affected) -> ProblemSummary:
        own = [each.job for each in affected.own]
        error = None
        if kind.detail is not None:
            error = error_group(kind.detail, own or affected.children)
        failed, read = self._failed.get(kind.queue), self._failed_read[kind.queue]
        at_least = self._is_cut and kind.cause == "failed" and (failed is None or failed > read)
        times = sorted(at for each in affected.every if (at := each.job.ended_at))
        has_failed = any(
            each.analysis.verdict.status == "failed" if each.in_flow else each.job.state == "failed"
            for each in affected.every
        )
        patience = self._survey.source.patience or PATIENCE
        return self._of_jobs(
            kind.cause,
            "failed" if has_failed else "stuck",
            affected,
            failure_words(kind.cause, affected, error, at_least),
            id=":".join([kind.cause, kind.queue, *([error.id] if error else [])]),
            queue=kind.queue,
            error=error,
            at_least=at_least,
            first_seen=min(times, default=None),
            last_seen=max(times, default=None),
            ongoing=keeps_failing(times, self._now, patience),
            failure_times=tuple(times),
        )

    def of_held_jobs(self, kind: Kind, affected: Affected) -> ProblemSummary:
        return self._of_jobs(
            kind.cause,
            "unknown" if kind.cause == "unknown" else "stuck",
            affected,
            held_words(kind.cause, affected.own, self._count(affected)),
            id=f"{kind.cause}:{kind.queue}",
            queue=kind.queue,
            at_least=self._survey.partial,
            first_seen=held_since(kind.cause, affected.own),
            last_seen=self._now,
            may_pass=kind.cause in _MAY_PASS,
        )

    def of_server(self, by_kind: dict[Kind, Affected]) -> Iterator[ProblemSummary]:
        """One for each fault, however many queues it stops, and even if it has stopped none."""
        servers = [queue.facts.server for queue in self._survey.queues]
        servers += [
            each.analysis.snapshot.facts.of(each.job)[0].server
            for kind, affected in by_kind.items()
            if kind.cause == "server"
            for each in affected.own[:1]
        ]
        for fault, server in {each.fault: each for each in servers if each and each.fault}.items():
            affected = by_kind.get(Kind("server", "", fault), Affected())
            queues = {each.job.queue for each in affected.own}
            yield self._of_jobs(
                "server",
                "stuck",
                affected,
                server_words(fault, server),
                id=f"server:{fault}",
                queue=queues.pop() if len(queues) == 1 else None,
                first_seen=held_since("server", affected.own),
                last_seen=self._now,
            )

    def of_schedulers(self) -> Iterator[ProblemSummary]:
        broken = (each for each in self._survey.schedulers if each.problem)
        for queue, schedulers in grouped(broken, lambda each: each.queue).items():
            first, *others = schedulers
            blocker = first.problem
            assert blocker
            names = listed([one_line(each.id, 60) for each in others])
            more = f"Also affected in this queue: {names}."
            yield ProblemSummary(
                id=f"scheduler:{queue}",
                cause="scheduler",
                status="stuck",
                queue=queue,
                headline=blocker.message,
                detail=sentences(blocker.explanation, more if others else ""),
                remedies=blocker.remedies,
                evidence=blocker.evidence,
                count=len(schedulers),
                captured_at=self._now,
                first_seen=min((each.since for each in schedulers if each.since), default=None),
                last_seen=self._now,
                may_pass=all(each.may_pass for each in schedulers),
                schedulers=tuple(schedulers),
            )

    def _count(self, affected: Affected) -> int:
        keys = {each.job.key for each in affected.every}
        return len(keys) + sum(self._unread[key] for key in self._unread.keys() & keys)

    def _of_jobs(
        self, cause: Cause, status: Status, affected: Affected, words: Words, **fields: Any
    ) -> ProblemSummary:
        every = affected.every
        flows = {each.analysis.snapshot.root: each.analysis for each in every if each.in_flow}
        deletions = (flow.verdict.expires_at for flow in flows.values())
        return ProblemSummary(
            cause=cause,
            status=status,
            **words._asdict(),
            count=self._count(affected),
            captured_at=self._now,
            expires_at=min(filter(None, deletions), default=None),
            members=tuple({each.job.key: each.job for each in every}.values()),
            roots=tuple(flows),
            **fields,
        )
