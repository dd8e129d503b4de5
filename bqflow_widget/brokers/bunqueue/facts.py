"""Asks a broker why its queues may not be moving."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from bqflow_widget.brokers.bunqueue.activity import read_activity
from bqflow_widget.brokers.bunqueue.health import STORAGE
from bqflow_widget.brokers.bunqueue.listing import Listings, Window
from bqflow_widget.brokers.bunqueue.progress_log import ProgressLog
from bqflow_widget.brokers.bunqueue.request import Request, stall_interval
from bqflow_widget.brokers.bunqueue.requests import FAILED_READ, Requests
from bqflow_widget.brokers.bunqueue.rules import ACTIVE_LIFETIME
from bqflow_widget.brokers.queue_clues import NearNames, recent_restart
from bqflow_widget.errors import BqflowError, BrokerError
from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.job import READY, Job
from bqflow_widget.flow.snapshot import (
    PATIENCE,
    Activity,
    Facts,
    Gap,
    JobFacts,
    NearMiss,
    QueueFacts,
    RateLimit,
    Worker,
)

# On SQLite a page holds the broker up for longer the deeper it lies: about 0.2 s at this depth.
_LONGEST_LINE_SEARCHED = 20_000
_MOST_POSITIONS_SOUGHT = 3
_ACTIVE_ONLY_IN_STORAGE = "Job is not active (current state: active)"

_Fields = dict[str, Any]


class _Summary(NamedTuple):
    paused: bool
    counts: dict[str, int]


class FactFinder:
    def __init__(
        self,
        requests: Requests,
        listings: Listings,
        started_at: Callable[[], datetime | None],
        progress: ProgressLog,
    ) -> None:
        self._progress = progress
        self._requests = requests
        self._listings = listings
        self._started_at = started_at
        self._summaries: dict[str, _Summary] = {}
        self._positions_sought = 0
        self._activity: dict[str, Activity] = {}

    def gather(self, pending: Sequence[Job], later: Sequence[Job], now: datetime) -> Facts:
        by_queue, self._positions_sought = grouped(pending, lambda job: job.queue), 0
        if not (by_queue or later):
            return Facts()
        queues = self._in_bulk({*by_queue, *(job.queue for job in later)})
        ready = {
            queue: unstarted
            for queue, own in by_queue.items()
            if not queues[queue].get("paused")
            and (unstarted := [job for job in own if job.state != "active"])
        }
        served = [q for q in ready if queues[q]["workers"] or queues[q].get("active")]
        self._add_stall_limits(queues, {job.queue for job in pending if job.state == "active"})
        self._add_limits(queues, served)
        for queue, own in by_queue.items():
            if queues[queue]["workers"] == () and not queues[queue].get("paused"):
                queues[queue]["restarted_at"] = recent_restart(self._started_at(), now, own)
        jobs = {}
        for queue in served:
            jobs.update(self._first_in_line(queue, [j for j in ready[queue] if j.state in READY]))
        jobs.update(self._in_held_groups(queues, [job for own in ready.values() for job in own]))
        for job in pending:
            own_limit = job.options.get("stallTimeout")
            if job.state == "active" and isinstance(own_limit, int) and 0 < own_limit < 10**12:
                jobs[job.key] = JobFacts(stall_after=timedelta(milliseconds=own_limit))
        jobs.update(self._dropped(pending, now))
        return Facts(queues={name: QueueFacts(**own) for name, own in queues.items()}, jobs=jobs)

    def of_queues(
        self, names: Sequence[str]
    ) -> tuple[dict[str, QueueFacts], dict[str, dict[str, int]]]:
        """With the counts of those that the broker lists."""
        queues = self._in_bulk(names)
        counts = {name: self._summaries[name].counts for name in names if name in self._summaries}
        for name, own in counts.items():
            if any(own.values()):
                self._requests.select_transport_by_queue(name, max(own, key=own.__getitem__))
        self._add_limits(queues, names)
        return {name: QueueFacts(**own) for name, own in queues.items()}, counts

    def activity(
        self, pending: Sequence[Job], patience: timedelta, now: datetime
    ) -> dict[str, Activity | Gap]:
        found = self._activity_in(grouped(pending, lambda job: job.queue), patience, now)
        self._activity |= {
            queue: own
            for queue, own in found.items()
            # The patience decides how far back the listed jobs count toward the rates.
            if isinstance(own, Activity) and (own.tally or patience == PATIENCE)
        }
        return found

    def recent_activity(self, queues: Sequence[str], now: datetime) -> dict[str, Activity | Gap]:
        """What this operation has read already is not listed again."""
        known = {queue: self._activity[queue] for queue in queues if queue in self._activity}
        unread = {queue: () for queue in queues if queue not in known}
        return self._activity_in(unread, PATIENCE, now) | known

    def _activity_in(
        self, by_queue: Mapping[str, Sequence[Job]], patience: timedelta, now: datetime
    ) -> dict[str, Activity | Gap]:
        counts = {queue: summary.counts for queue, summary in self._summaries.items()}
        return read_activity(
            self._requests,
            by_queue,
            counts,
            patience,
            now,
            self._progress,
        )

    def _in_bulk(self, names: Iterable[str]) -> dict[str, _Fields]:
        """What three requests tell of every queue."""
        unseen, workers, self._summaries = [], None, {}
        try:
            workers = self._requests.ask(Request("/workers", _workers_by_queue))
        except FAILED_READ as error:
            unseen.append(Gap(kind="workers-failed", error=error.message))
        try:
            self._summaries = self._requests.ask(Request("/queues/summary", _summary_by_queue))
        except FAILED_READ as error:
            unseen.append(Gap(kind="queues-failed", error=error.message))
        server = None
        with suppress(*FAILED_READ):  # A proxy may pass on only some routes.
            server = self._requests.ask(STORAGE)
        near = NearNames(workers or ())
        queues = {}
        for name in sorted(names):
            fields: _Fields = {"workers": None, "unseen": list(unseen), "server": server}
            if workers is not None:
                fields["workers"] = workers.get(name, ())
            if fields["workers"] == ():
                fields["near_misses"] = [NearMiss(queue=other) for other in near.of(name)]
            if summary := self._summaries.get(name):
                counts = summary.counts
                fields["paused"], fields["active"] = summary.paused, counts["active"]
                fields["ready"] = counts["waiting"] + counts["prioritized"] + counts["paused"]
                # A stall, or a child's failure, fails a job with no worker's help.
                fields["finished"] = counts["completed"]
            queues[name] = fields
        return queues

    def _add_stall_limits(self, queues: Mapping[str, _Fields], names: Iterable[str]) -> None:
        for name, limit in self._requests.ask_all({q: stall_interval(q) for q in names}).items():
            if isinstance(limit, BqflowError):
                queues[name]["unseen"].append(
                    Gap(kind="stall-settings-failed", error=limit.message)
                )
            elif limit is None:
                queues[name]["unseen"].append(Gap(kind="stall-detection-off"))
            else:
                queues[name]["stall_after"] = limit

    def _add_limits(self, queues: Mapping[str, _Fields], names: Sequence[str]) -> None:
        asked = {q: Request(None, _limits, "GetQueueLimits", queue=q) for q in names}
        answers = self._requests.ask_all(asked)
        for name in names:
            if (limits := answers.get(name)) is None:
                queues[name]["unseen"].append(Gap(kind="limits-need-tcp"))
            elif isinstance(limits, BqflowError):
                queues[name]["unseen"].append(Gap(kind="limits-failed", error=limits.message))
            else:
                queues[name].update(limits)

    def _in_held_groups(
        self, queues: Mapping[str, _Fields], ready: Sequence[Job]
    ) -> dict[str, JobFacts]:
        groups = {
            j.key: (j.queue, str(j.options["groupId"])) for j in ready if "groupId" in j.options
        }
        with suppress(*FAILED_READ):
            if groups and self._requests.is_version_2_8:
                return {}  # It cannot pause or limit a group.
        asked = {
            (queue, group, fact): Request(None, pick, command, queue=queue, groupId=group)
            for queue, group in groups.values()
            for fact, command, pick in (
                ("group_paused", "IsGroupPaused", _is_paused),
                ("group_limited", "GetGroupRateLimitTtl", _has_open_window),
            )
        }
        answers = self._requests.ask_all(asked)
        gaps = {}
        held: defaultdict[tuple[str, str], _Fields] = defaultdict(dict)
        for queue, group, fact in asked:
            if (answer := answers.get((queue, group, fact))) is None:
                gaps[queue] = Gap(kind="groups-need-tcp")
            elif isinstance(answer, BqflowError):
                gaps[queue] = Gap(kind="group-failed", error=answer.message)
            elif answer:
                held[queue, group][fact] = True
        for queue, gap in gaps.items():
            queues[queue]["unseen"].append(gap)
        return {key: JobFacts(**held[group]) for key, group in groups.items() if group in held}

    def _dropped(self, pending: Sequence[Job], now: datetime) -> dict[str, JobFacts]:
        """SQLite keeps such a job as active. Only its progress is asked of the broker's memory."""
        # Early, since a proxy may date the replies by another clock than the broker's.
        started_before = now - ACTIVE_LIFETIME / 2
        asked = {
            job.key: Request("/jobs/{id}/progress", bool, "GetProgress", id=job.key)
            for job in pending
            if job.state == "active" and job.started_at and job.started_at < started_before
        }
        return {
            key: JobFacts(lost=True)
            for key, answer in self._requests.ask_all(asked).items()
            if isinstance(answer, BrokerError) and answer.reason == _ACTIVE_ONLY_IN_STORAGE
        }

    def _first_in_line(self, queue: str, ready: Sequence[Job]) -> dict[str, JobFacts]:
        """Workers take jobs by priority, and then by when they came due. Listings go by age."""
        counts = self._summaries[queue].counts if queue in self._summaries else defaultdict(int)
        waiting, prioritized = counts["waiting"], counts["prioritized"]
        plain = [job for job in ready if not job.priority and not job.options.get("lifo")]
        if not plain:
            return {}
        first = min(plain, key=lambda job: job.due_at or job.created_at or 0)
        if len(plain) == waiting:
            return {first.key: JobFacts(ahead=prioritized)}
        if first.due_at:
            ahead = self._created_by(queue, first.due_at, waiting)
            own = sum(bool(job.created_at and job.created_at <= first.due_at) for job in plain)
            return {first.key: JobFacts(ahead=max(0, ahead - own) + prioritized)} if ahead else {}
        positions = self._listings.positions
        if first.key not in positions and first.created_at:
            self._created_by(queue, first.created_at, waiting)
        return {
            job.key: JobFacts(ahead=positions[job.key] + prioritized)
            for job in [first, *plain[:1000]]
            if job.key in positions and not job.due_at
        }

    def _created_by(self, queue: str, moment: datetime, waiting: int) -> int | None:
        """How many waiting jobs are that old, if a short search tells."""
        self._positions_sought += 1
        window = Window.around([moment])
        if not window or self._positions_sought > _MOST_POSITIONS_SOUGHT:
            return None
        long = waiting > _LONGEST_LINE_SEARCHED
        with suppress(StopIteration):
            scan = self._listings.scan(
                queue, "waiting", waiting, Window() if long else window, most=1
            )
            page = next(scan)
            older = [stored.id for stored in page if stored.created_at <= window.last]
            if older and not (long and len(older) == len(page)):
                return self._listings.positions[older[-1]] + 1
        return None


def _workers_by_queue(reply: Any) -> dict[str, tuple[Worker, ...]]:
    by_queue: dict[str, tuple[Worker, ...]] = {}
    for entry in reply["data"]["workers"]:
        if entry["status"] == "active":
            worker = Worker(
                id=entry["id"],
                name=entry["name"],
                last_seen=entry["lastSeen"],
                connected_at=entry.get("registeredAt"),
            )
            for queue in map(str, entry["queues"]):
                by_queue[queue] = (*by_queue.get(queue, ()), worker)
    return by_queue


def _summary_by_queue(reply: Any) -> dict[str, _Summary]:
    by_queue = {}
    for entry in reply:
        counts = defaultdict(int, {state: int(n) for state, n in entry["counts"].items()})
        counts.update({state: int(entry["counts"][state]) for state in ("waiting", "active")})
        by_queue[entry["name"]] = _Summary(bool(entry["paused"]), counts)
    return by_queue


def _is_paused(reply: Any) -> bool:
    return bool(reply["data"]["paused"])


def _has_open_window(reply: Any) -> bool:
    return float(reply["data"]["ttl"]) > 0


def _limits(reply: Any) -> _Fields:
    limits = reply["data"]["limits"]
    facts: _Fields = {}
    if limits.get("concurrencyLimit") is not None:
        facts["concurrency"] = int(limits["concurrencyLimit"])
    if rate := limits.get("rateLimit"):
        period = timedelta(milliseconds=rate["duration"])
        facts["rate_limit"] = RateLimit(
            limiter="token-bucket", jobs=int(rate["max"]), period=period
        )
        facts["rate_limited"] = (limits.get("rateLimitTtl") or 0) > 0
    return facts
