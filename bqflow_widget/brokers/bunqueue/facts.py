"""Asks a broker why its queues may not be moving."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeVar

from bqflow_widget.brokers.bunqueue.ids import queue_path
from bqflow_widget.brokers.bunqueue.listing import Listings, Window
from bqflow_widget.brokers.bunqueue.requests import FAILED_READ, Requests
from bqflow_widget.flow.job import READY, Job
from bqflow_widget.flow.snapshot import Facts, Gap, GapKind, JobFacts, QueueFacts, RateLimit, Worker

T = TypeVar("T")

_MOST_QUEUES = 100
_MOST_GROUPS = 20
# On SQLite a page holds the broker up for longer the deeper it lies: about 0.2 s at this depth.
_LONGEST_LINE_SEARCHED = 20_000
_MOST_POSITIONS_SOUGHT = 3


class FactFinder:
    def __init__(self, requests: Requests, listings: Listings) -> None:
        self._requests = requests
        self._listings = listings
        self._unseen: list[Gap] = []
        self._positions_sought = 0

    def gather(self, pending: Sequence[Job]) -> Facts:
        by_queue: defaultdict[str, list[Job]] = defaultdict(list)
        for job in pending:
            by_queue[job.queue].append(job)
        if not by_queue:
            return Facts()
        get = self._requests.get
        workers = self._try("workers-failed", lambda: get("/workers", _workers_by_queue))
        summary = (
            self._try("queues-failed", lambda: get("/queues/summary", _summary_by_queue)) or {}
        )
        unseen_by_all = tuple(self._unseen)
        queues, jobs = {}, {}
        for queue, own in list(by_queue.items())[:_MOST_QUEUES]:
            self._unseen = list(unseen_by_all)
            fields = dict(summary.get(queue, {}))
            prioritized = fields.pop("prioritized", 0)
            fields["workers"] = None if workers is None else workers.get(queue, ())
            ready = [job for job in own if job.state in READY]
            if any(job.state == "active" for job in own):
                fields["stall_after"] = self._stall_after(queue)
            if ready and fields["workers"] and not fields.get("paused"):
                fields.update(self._limits(queue))
                waiting = fields.get("ready", 0) - prioritized
                jobs.update(self._first_in_line(ready, waiting, prioritized))
            if not fields.get("paused"):
                jobs.update(self._in_paused_groups(queue, ready))
            queues[queue] = QueueFacts(**fields, unseen=tuple(self._unseen))
        for job in pending:
            own_limit = job.options.get("stallTimeout")
            if job.state == "active" and isinstance(own_limit, int) and 0 < own_limit < 10**12:
                jobs[job.key] = JobFacts(stall_after=timedelta(milliseconds=own_limit))
        return Facts(queues=queues, jobs=jobs)

    def _try(self, gap: GapKind, read: Callable[[], T]) -> T | None:
        try:
            return read()
        except FAILED_READ as error:
            self._unseen.append(Gap(kind=gap, error=str(error)))
            return None

    def _stall_after(self, queue: str) -> timedelta | None:
        def interval(reply: Any) -> timedelta | None:
            config = reply["config"]
            if config["enabled"]:
                return timedelta(milliseconds=config["stallInterval"])
            self._unseen.append(Gap(kind="stall-detection-off"))
            return None

        get = self._requests.get
        return self._try(
            "stall-settings-failed", lambda: get(queue_path(queue, "/stall-config"), interval)
        )

    def _limits(self, queue: str) -> dict[str, Any]:
        if not self._requests.on_tcp:
            self._unseen.append(Gap(kind="limits-need-tcp"))
            return {}
        command = {"cmd": "GetQueueLimits", "queue": queue}
        return (
            self._try("limits-failed", lambda: self._requests.ask_tcp(command, _limit_facts)) or {}
        )

    def _in_paused_groups(self, queue: str, ready: Sequence[Job]) -> dict[str, JobFacts]:
        groups = {job.key: str(job.options["groupId"]) for job in ready if "groupId" in job.options}
        if groups and not self._requests.on_tcp:
            self._unseen.append(Gap(kind="groups-need-tcp"))

        def is_paused(group: str) -> bool | None:
            command = {"cmd": "IsGroupPaused", "queue": queue, "groupId": group}
            ask = self._requests.ask_tcp
            return self._try(
                "group-failed", lambda: ask(command, lambda r: bool(r["data"]["paused"]))
            )

        paused = set(filter(is_paused, list(dict.fromkeys(groups.values()))[:_MOST_GROUPS]))
        return {key: JobFacts(group_paused=True) for key in groups if groups[key] in paused}

    def _first_in_line(
        self, ready: Sequence[Job], waiting: int, prioritized: int
    ) -> dict[str, JobFacts]:
        """Places in line, where the listing's order is the order in which workers take jobs."""
        plain = [job for job in ready if not job.priority and not job.options.get("lifo")]
        positions = self._listings.positions
        if len(plain) == waiting > 0:
            return {plain[0].key: JobFacts(ahead=prioritized)}
        if plain and not any(job.key in positions for job in plain):
            self._locate(plain[0], waiting)
        return {
            job.key: JobFacts(ahead=positions[job.key] + prioritized)
            for job in plain[:1000]
            if job.key in positions
        }

    def _locate(self, job: Job, waiting: int) -> None:
        self._positions_sought += 1
        window = Window.around([job.created_at]) if waiting <= _LONGEST_LINE_SEARCHED else Window()
        if window and self._positions_sought <= _MOST_POSITIONS_SOUGHT:
            with suppress(StopIteration):
                next(self._listings.scan(job.queue, "waiting", waiting, window, most=1))


def _workers_by_queue(reply: Any) -> dict[str, tuple[Worker, ...]]:
    by_queue: dict[str, tuple[Worker, ...]] = {}
    for entry in reply["data"]["workers"]:
        if entry["status"] == "active":
            worker = Worker(id=entry["id"], name=entry["name"], last_seen=entry["lastSeen"])
            for queue in entry["queues"]:
                by_queue[queue] = (*by_queue.get(queue, ()), worker)
    return by_queue


def _summary_by_queue(reply: Any) -> dict[str, dict[str, Any]]:
    by_queue = {}
    for entry in reply:
        counts = {state: int(number) for state, number in entry["counts"].items()}
        prioritized = counts.get("prioritized", 0)
        by_queue[entry["name"]] = {
            "paused": bool(entry["paused"]),
            "ready": counts["waiting"] + prioritized + counts.get("paused", 0),
            "active": counts["active"],
            "prioritized": prioritized,
        }
    return by_queue


def _limit_facts(reply: Any) -> dict[str, Any]:
    limits = reply["data"]["limits"]
    facts: dict[str, Any] = {}
    if limits.get("concurrencyLimit") is not None:
        facts["concurrency"] = int(limits["concurrencyLimit"])
    if rate := limits.get("rateLimit"):
        period = timedelta(milliseconds=rate["duration"])
        facts["rate_limit"] = RateLimit(
            limiter="token-bucket", jobs=int(rate["max"]), period=period
        )
        facts["rate_limited"] = (limits.get("rateLimitTtl") or 0) > 0
    return facts
