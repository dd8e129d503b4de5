"""The public face of a history. It loads without the extra, so that it can say what to install."""

import re
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import takewhile
from os import PathLike
from typing import TYPE_CHECKING

from platformdirs import user_data_path

from bqflow_widget.api.comparison import Comparison
from bqflow_widget.api.door import HasDoor, door_of
from bqflow_widget.api.flow import Flow, analysis_of
from bqflow_widget.api.flow_list import FlowFilter, FlowList
from bqflow_widget.api.pasted import (
    Seconds,
    clean_id,
    clean_paths,
    clean_text,
    seconds,
    whole_number,
)
from bqflow_widget.errors import HistoryError, InvalidInput, JobNotFound
from bqflow_widget.export.disk import as_path
from bqflow_widget.export.optional import require
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.snapshot import Finding, Snapshot
from bqflow_widget.flow.summary import reworded, worst_first
from bqflow_widget.flow.verdict.values import Status
from bqflow_widget.flow.wording import clock, one_line, span
from bqflow_widget.histories.earlier_runs import with_earlier_runs
from bqflow_widget.histories.entries import KeptFlow
from bqflow_widget.protocols.task import OnProgress, Task
from bqflow_widget.reading.load import LARGEST_MAX_JOBS

if TYPE_CHECKING:
    from bqflow_widget.histories.queries import Queries

SCAN_LIMIT = 50_000
_PASS_HOLDS_FOR = timedelta(minutes=15)
_LONGEST_RETENTION = timedelta(days=36_500)
# As a file's name, a database's login would be printed, and left on the disk.
_LOGIN = re.compile(r"^postgres[\w+]*:|^[\w.-]+:[^/\\]+@|(?:^|\s)password\s*=", re.IGNORECASE)
_PATH_OR_URL = "A history is the path of a file, or a postgresql:// URL."


class History:
    """Flows as they were, kept after the broker has deleted them. Get one from `bq.history`.

    Where an id is in several queues, or on several brokers, `queue` and `broker` choose.
    """

    def __init__(self, queries: "Queries") -> None:
        self._queries = queries

    @property
    def location(self) -> str:
        """The file, or the URL without credentials."""
        return self._queries.database.location

    @property
    def keep(self) -> timedelta:
        """How long a flow is kept after it has left the broker."""
        from bqflow_widget.histories.database import KEEP

        return self._queries.retention() if self._queries.database.open_if_started() else KEEP

    @property
    def data(self) -> tuple[str, ...]:
        """The paths that are kept of each job's data."""
        return self._queries.data_paths() if self._queries.database.open_if_started() else ()

    def capture(
        self,
        broker: HasDoor,
        *,
        payloads: bool = False,
        limit: int = SCAN_LIMIT,
        progress: OnProgress | None = None,
        cancel: threading.Event | None = None,
    ) -> FlowList:
        """One pass over up to `limit` jobs of the broker. Gives the flows that had changed.

        Results, logs and data beyond the paths in `data` are stored only with `payloads=True`.
        """
        from bqflow_widget.histories.capture import Capture

        if not isinstance(broker, HasDoor):
            raise InvalidInput("capture() takes a broker. Get one from bq.connect(url).")
        if not isinstance(payloads, bool):
            raise InvalidInput("payloads must be True or False.")
        most = whole_number(limit, "limit", LARGEST_MAX_JOBS)
        backend, task = door_of(broker).backend, Task(progress, cancel)
        capture = Capture(self._queries, backend, task, payloads=payloads)
        changed, notes = capture.everything(most)
        return kept_list(self._queries, self._queries.flows_by_id(changed), notes)

    def flows(
        self,
        status: Status | Collection[Status] | None = None,
        queue: str | None = None,
        name: str | None = None,
        older_than: Seconds | None = None,
        newer_than: Seconds | None = None,
        *,
        broker: HasDoor | str | None = None,
    ) -> FlowList:
        """Every run as last seen, worst first. The filters are those of `FlowList.filter`."""
        from bqflow_widget.histories.damage import damage_notes
        from bqflow_widget.histories.missed import notes_on
        from bqflow_widget.histories.pass_listing import without_backlog_gaps

        wanted, address = FlowFilter(status, queue, name, older_than, newer_than), _address(broker)
        only_trouble = wanted.statuses and set(wanted.statuses) <= {"stuck", "failed"}
        kept, notes = self._queries.flows(address), []
        for each, (passed_at, missed) in self._queries.passes().items():
            if address in (None, each):
                notes.append(_last_pass(each, passed_at))
                missed = [note for note in missed if note.code != ReadGap.MISSED]
                notes += without_backlog_gaps(missed) if only_trouble else missed
        if not notes:
            message = (
                f"This history has no record of {one_line(address or 'any broker')}. Check the "
                "spelling, or run `bqflow monitor`."
            )
            notes.append(ReadGap.NO_PASS.note(message))
        since = None if wanted.newer_than is None else datetime.now(UTC) - wanted.newer_than
        only_failed = bool(wanted.statuses) and "done" not in wanted.statuses
        notes += notes_on(self._queries.database, address, since, only_failed=only_failed)
        notes += damage_notes(self._queries.database)
        return wanted.apply(kept_list(self._queries, kept, notes))

    def flow(
        self,
        job_id: str | int | KeptFlow,
        at: datetime | str | None = None,
        *,
        queue: str | None = None,
        broker: HasDoor | str | None = None,
    ) -> Flow:
        """The flow of any member as it was last seen, or as it was `at` a time.

        If it then vanished, it has the finding `vanished`. A time with no zone is local.
        """
        from bqflow_widget.histories.damage import damage_notes
        from bqflow_widget.histories.orphans import has_moved, vanishing_note

        moment = None if at is None else _moment(at)
        flow, key = self._locate(job_id, queue, broker, moment)
        versions = self._queries.versions(flow)
        fitting = [v for v in versions if (v.at <= moment if moment else not v.vanished)]
        newest_first = (s for v in reversed(fitting) for s in self._queries.snapshots(flow, v.at))
        # A job that was removed from its flow is in the earlier versions only.
        found = next((s for s in newest_first if moment or key is None or key in s.jobs), None)
        damaged = damage_notes(self._queries.database, flow)
        if found is None and damaged:
            raise JobNotFound(damaged[0].message)
        if found is None:
            raise JobNotFound(
                "The history no longer has that job: its records were older than the retention "
                "period."
            )
        is_gone = versions[-1].vanished and not moment
        orphans = self._queries.last_orphans([flow]).get(flow) if is_gone else None
        if orphans and has_moved(orphans, found) and (key is None or key in orphans.jobs):
            found = orphans
        snapshot = with_earlier_runs(found, self._queries)
        snapshot = snapshot.model_copy(update={"notes": (*snapshot.notes, *damaged)})
        if is_gone:
            *_, first = takewhile(lambda version: version.vanished, reversed(versions))
            is_current = orphans and orphans.captured_at == versions[-1].at
            note = vanishing_note(first.at, orphans if is_current else None)
            snapshot = snapshot.model_copy(update={"notes": (*snapshot.notes, note)})
        return _opened_at(snapshot, key)

    def versions(
        self,
        job_id: str | int | KeptFlow,
        *,
        queue: str | None = None,
        broker: HasDoor | str | None = None,
    ) -> list[Flow]:
        """The flow at each recorded change, oldest first."""
        flow, key = self._locate(job_id, queue, broker, None)
        snapshots = self._queries.snapshots(flow)
        runs = {"earlier_runs": self._queries.earlier_runs(snapshots[0])} if snapshots else {}
        return [_opened_at(snapshot.model_copy(update=runs), key) for snapshot in snapshots]

    def compare(self, flow: Flow | KeptFlow | str | int) -> Comparison:
        """Each stage of a flow against its latest earlier runs that completed, worst first."""
        snapshot = analysis_of(flow if isinstance(flow, Flow) else self.flow(flow)).snapshot
        runs = self._queries.earlier_runs(snapshot)
        return Comparison(Analysis(snapshot.model_copy(update={"earlier_runs": runs})))

    def __repr__(self) -> str:
        return f"<History at {self.location}>"

    def _locate(
        self, job_id: object, queue: str | None, broker: object, at: datetime | None
    ) -> tuple[int, str | None]:
        name = job_id.run if isinstance(job_id, KeptFlow) else clean_id(job_id)
        queue = None if queue is None else clean_text(queue, "The queue")
        return self._queries.locate(name, queue, _address(broker), at)


def history(
    location: str | PathLike[str] | None = None,
    *,
    keep: Seconds | None = None,
    data: str | Iterable[str] | None = None,
) -> History:
    """Opens a history: a SQLite file, or a `postgresql://` URL for a team.

    A new history is made by the first `capture`, or by `keep` or `data`, and never by reading.
    By default it is in the user's data folder. `keep` sets the history's own retention, which is
    30 days at first. `data` sets the paths that it keeps of each job's data, such as "tenant".
    Needs the extra `history`, and for PostgreSQL `postgres` too.
    """
    kept = unopened_history(location)
    from bqflow_widget.histories.writing import set_data_paths, set_retention

    paths = None if data is None else clean_paths(data)
    if keep is not None:
        keep = timedelta(seconds=seconds(keep, "keep", most=10**10))
        if keep > _LONGEST_RETENTION:
            raise InvalidInput("keep must be at most 100 years, such as timedelta(days=90).")
    database = queries_of(kept).database
    database.open_if_started()
    if keep is not None:
        set_retention(database, keep)
    if paths is not None:
        set_data_paths(database, paths)
    return kept


def unopened_history(location: str | PathLike[str] | None) -> History:
    """It is opened when it is first used, so one that is down stops nothing else."""
    require("sqlalchemy", extra="history", needed_by="A history")
    from bqflow_widget.histories.database import Database
    from bqflow_widget.histories.queries import Queries

    if isinstance(location, str):
        location = clean_text(location, "The history's path")
    if isinstance(location, str) and "://" in location:
        if not location.lower().startswith(("postgres://", "postgresql://", "postgresql+psycopg:")):
            raise InvalidInput(_PATH_OR_URL)
        require("psycopg", extra="postgres", needed_by="A history on PostgreSQL")
        database = Database(location)
    else:
        path = user_data_path("bqflow") / "history.db" if location is None else as_path(location)
        if _LOGIN.search(str(path)):
            raise InvalidInput(_PATH_OR_URL)
        database = Database(path.absolute())
    return History(Queries(database))


@contextmanager
def looking_for(missing: JobNotFound) -> Iterator[None]:
    """Around a look in a history for a job that the broker lacks, which stays the news."""
    try:
        yield
    except JobNotFound:
        pass
    except HistoryError as error:
        raise JobNotFound(missing.plain + " " + error.message) from None


def queries_of(kept: History) -> "Queries":
    """What is behind the face, for the rest of this package."""
    return kept._queries


def kept_list(queries: "Queries", flows: Sequence[KeptFlow], notes: Sequence[Finding]) -> FlowList:
    from bqflow_widget.api.kept_jobs import kept_jobs

    def labelled(flow: KeptFlow) -> KeptFlow:
        detail = f"{flow.detail} (deleted)" if flow.detail else "vanished"
        return flow.model_copy(update={"detail": detail}) if flow.vanished else flow

    listed = worst_first([labelled(flow) for flow in reworded(flows)])
    return FlowList(listed, notes, partial(kept_jobs, queries))


def _last_pass(address: str, at: datetime) -> Finding:
    message, age = f"{one_line(address)} was last read at {clock(at)}", datetime.now(UTC) - at
    if age <= _PASS_HOLDS_FOR:
        return Finding(code="last-pass", severity="info", message=f"{message}.")
    message += f", {span(age)} ago, so what has happened since is missing."
    return ReadGap.OLD_PASS.note(message)


def _opened_at(snapshot: Snapshot, key: str | None) -> Flow:
    return Flow(snapshot.model_copy(update={"start": key}) if key in snapshot.jobs else snapshot)


def _address(broker: object) -> str | None:
    if broker is None:
        return None
    return clean_text(getattr(broker, "address", broker), "The broker's address")


def _moment(at: object) -> datetime:
    try:
        moment = at if isinstance(at, datetime) else datetime.fromisoformat(_iso(at))
        return moment.astimezone(UTC)
    except (ValueError, OverflowError):
        raise InvalidInput(
            'at must be a datetime, or text such as "2026-03-01 03:00 UTC".'
        ) from None


def _iso(at: object) -> str:
    return clean_text(at, "at").replace(" UTC", "Z")
