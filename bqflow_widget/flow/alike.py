"""Small flows that differ only in their ids and times, so that a few can be judged for all.

A broker often holds thousands. The verdict reads their times and places in line only against
thresholds, so where the flows at the extremes get the same verdict, those between them do too.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from bqflow_widget.flow.job import FIRST_TIME, QUEUED, UNSTARTED, Job
from bqflow_widget.flow.repeated_adds import ONE_ADD
from bqflow_widget.flow.snapshot import JobFacts, Snapshot
from bqflow_widget.flow.wording import title_of

T = TypeVar("T")

# A larger flow may hold enough completed jobs to set the usual duration of its queue's.
_MOST_JOBS = 5
_FEWEST_IN_A_GROUP = 8
_HALF_AN_ADD = ONE_ADD / 2


class _Member(NamedTuple):
    measures: list[Any]
    """The times and places in line, in the same order in every member of a group."""
    flow: Snapshot


class AlikeFlows:
    def __init__(self, members: list[_Member]) -> None:
        self._members = members
        self.flows = [flow for _, flow in members]

    def extremes(self) -> list[Snapshot]:
        """The flows with the least and the most of each measure."""
        columns = zip(*(measures for measures, _ in self._members), strict=True)
        places = {column.index(end(column)) for column in columns for end in (min, max)}
        return [self.flows[place] for place in sorted(places)]

    def halves(self) -> tuple["AlikeFlows", "AlikeFlows"]:
        ordered = sorted(self._members, key=lambda member: member.measures)
        middle = len(ordered) // 2
        return AlikeFlows(ordered[:middle]), AlikeFlows(ordered[middle:])

    @property
    def is_worth_sampling(self) -> bool:
        return len(self.flows) >= _FEWEST_IN_A_GROUP


def sort_alike(flows: Iterable[Snapshot]) -> tuple[list[AlikeFlows], list[Snapshot]]:
    """The groups, and the flows that must each be judged."""
    by_shape: defaultdict[Hashable, list[_Member]] = defaultdict(list)
    others = []
    for flow in flows:
        if described := _describe(flow):
            by_shape[described[0]].append(_Member(described[1], flow))
        else:
            others.append(flow)
    groups = [AlikeFlows(members) for members in by_shape.values()]
    others += [flow for group in groups if not group.is_worth_sampling for flow in group.flows]
    return [group for group in groups if group.is_worth_sampling], others


def shared_answers(
    flows: Iterable[Snapshot], ask: Callable[[list[Snapshot]], T | None]
) -> tuple[list[tuple[Snapshot, T]], list[Snapshot]]:
    """The flows that have their group's answer, and the flows that must each be judged.

    `ask` is given the extremes of a group, and gives None unless they agree.
    """
    groups, others = sort_alike(flows)
    answered = []
    for group in groups:
        if not group.is_worth_sampling:
            others += group.flows
        elif (shared := ask(group.extremes())) is not None:
            answered += [(flow, shared) for flow in group.flows]
        else:
            groups += group.halves()
    return answered, others


def _describe(flow: Snapshot) -> tuple[Hashable, list[Any]] | None:
    """The flow's shape and its measures, if its jobs have only waited or succeeded."""
    jobs = flow.jobs
    has_caveat = flow.notes or flow.open_ended or flow.unsettled
    has_history = flow.replays or flow.dropped_adds or flow.earlier_runs
    if len(jobs) > _MOST_JOBS or has_caveat or has_history:
        return None
    root, keys = jobs[flow.root], list(jobs)
    shape: list[Hashable] = [
        id(flow.facts),
        id(flow.source),
        flow.captured_at,
        keys.index(root.key),
    ]
    places: list[int] = []
    times: list[datetime] = []
    for job in jobs.values():
        created = job.created_at or root.created_at
        if not (created and root.created_at and abs(created - root.created_at) <= _HALF_AN_ADD):
            return None
        if job.error or job.pending_failure or job.deferrals:
            return None
        if not (job.succeeded or (job.state in UNSTARTED and not job.started_at)):
            return None
        shape.append(_links(job, keys))
        if job.state in QUEUED:
            own = flow.facts.jobs.get(job.key)
            shape.append(_in_line(job, own))
            places += [own.ahead] if own and own.ahead is not None else []
        times.append(job.finished_at or job.due_at or _last_move(job) or created)
    return tuple(shape), [*places, *times, max(times), root.created_at or FIRST_TIME]


def _links(job: Job, keys: list[str]) -> Hashable:
    linked = job.parent, *job.children, None, *job.depends_on
    links = [keys.index(key) if key in keys else -1 if key else -2 for key in linked]
    return job.state, job.queue, job.policies, job.options.get("ttl") is None or job.key, *links


def _in_line(job: Job, own: JobFacts | None) -> Hashable:
    options: Mapping[str, Any] = job.options
    facts = own and (own.ahead is None, own.lost, own.beyond_search)
    group = own and (own.group_paused, own.group_limited)
    delay = job.due_at and job.created_at and (job.due_at - job.created_at) // ONE_ADD
    turn = job.priority, bool(options.get("lifo")), repr(options.get("groupId"))
    return (
        job.name,
        title_of(job),
        job.attempts,
        delay,
        repr(options.get("delay")),
        turn,
        facts,
        group,
    )


def _last_move(job: Job) -> datetime | None:
    return job.timeline[-1].at if job.timeline else None
