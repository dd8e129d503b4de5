"""Finds out what became of the jobs that have left an alarm's problem."""

from collections.abc import Mapping, Sequence

from bqflow_widget.flow.child_failure import failed_child
from bqflow_widget.flow.gaps import ReadGap, gaps_in
from bqflow_widget.flow.grouping import slices
from bqflow_widget.flow.job import BLOCKED, PRESENT, Job
from bqflow_widget.histories.alarms.conditions import scheduler_key
from bqflow_widget.histories.alarms.recent_events import RecentEvents
from bqflow_widget.histories.alarms.values import Alarm, Condition, Fate, Followed
from bqflow_widget.histories.monitor import PassOverview
from bqflow_widget.protocols.reading import Ending, Reader
from bqflow_widget.reading.replays import replays_if_readable

_BATCH, _MOST_READ = 100, 5000


class FateFinder:
    def __init__(self, reader: Reader, overview: PassOverview, events: RecentEvents) -> None:
        self._reader, self._overview, self._events = reader, overview, events
        self._gaps = gaps_in(overview.survey.notes)
        self._rules = overview.survey.source.rules

    def fates(
        self, alarms: Mapping[str, Alarm], conditions: Sequence[Condition]
    ) -> dict[str, Fate]:
        present = {each.id: each.jobs for each in conditions}
        failed = {key for each in conditions for key in each.failed_at}
        # A failed parent is still to be retried, whichever of its children is blamed now.
        parents = {
            key
            for each in self._overview.survey.flows
            for key, job in each.snapshot.jobs.items()
            if failed_child(job) and key not in each.tolerated and job.state in PRESENT
        }
        found: dict[str, Fate] = {}
        for name, alarm in alarms.items():
            left = {k: job for k, job in alarm.jobs.items() if k not in present.get(name, ())}
            found |= self._of_schedulers([key for key in left if key.startswith("\0")])
            found |= {key: "succeeded" for key in left if self._events.has_succeeded(key)}
            found |= dict.fromkeys(left.keys() & failed, "moved")
            unknown = [k for k in left if not (k in found or k in parents or k.startswith("\0"))]
            for batch in slices(unknown[:_MOST_READ], _BATCH):
                found |= self._read({key: left[key] for key in batch})
                # The alarm cannot end yet, so a long backlog need not be read on every pass.
                if not any(key in found for key in batch):
                    break
        return found

    def _of_schedulers(self, keys: Sequence[str]) -> dict[str, Fate]:
        listed = {scheduler_key(each): each for each in self._overview.survey.schedulers}
        return {
            key: "succeeded" if key in listed else "deleted"
            for key in keys
            if (not listed[key].problem if key in listed else ReadGap.UNREADABLE not in self._gaps)
        }

    def _read(self, followed: Mapping[str, Followed]) -> dict[str, Fate]:
        jobs = self._reader.read(dict.fromkeys(followed))
        unfinished = [job for job in jobs.values() if job.state in PRESENT and not job.succeeded]
        found: dict[str, Fate] = {job.key: "failed" for job in unfinished if self._is_let_go(job)}
        found |= dict.fromkeys(replays_if_readable(unfinished, self._reader), "replayed")
        found |= {key: "succeeded" for key, job in jobs.items() if job.succeeded}
        gone = [job for key, job in jobs.items() if job.state == "missing" and key not in found]
        return found | self._of_missing(gone, followed)

    def _is_let_go(self, job: Job) -> bool:
        """Whether it has failed for good, and the survey saw that and found no problem."""
        is_settled = job.state == "failed" and job.retry_at is None and self._overview.complete
        return is_settled and (job.finished_at is None or job.finished_at < self._overview.began_at)

    def _of_missing(self, gone: Sequence[Job], followed: Mapping[str, Followed]) -> dict[str, Fate]:
        endings = self._events.endings(gone, self._reader)
        succeeded = {key for key, ending in endings.items() if ending.succeeded}
        above = {job.key: followed[job.key].parent for job in gone if job.key not in succeeded}
        read = self._read_jobs(dict.fromkeys(filter(None, above.values())))
        parents = {key: read[up] for key, up in above.items() if up and read[up].state != "missing"}
        # A parent keeps the result of a child that was removed when it completed.
        again = self._read_jobs({k: job for k, job in parents.items() if job.state in PRESENT})
        return {
            job.key: self._fate(again.get(job.key, job), endings.get(job.key), parents.get(job.key))
            for job in gone
            if job.key not in parents or (job.key in again and again[job.key].state == "missing")
        }

    def _read_jobs(self, wanted: Mapping[str, Job | None]) -> dict[str, Job]:
        return self._reader.read(wanted) if wanted else {}

    def _fate(self, job: Job, ending: Ending | None, parent: Job | None) -> Fate:
        if job.succeeded or (ending and ending.succeeded):
            return "succeeded"
        if ending is None and (parent is None or self._rules.removal_hides_success):
            return "gone"
        return "left-out" if parent and parent.state not in (BLOCKED, "failed") else "deleted"
