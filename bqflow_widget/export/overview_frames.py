"""The parts of an overview as pandas tables. Each has its columns even when it has no rows."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from bqflow_widget.export.data_columns import TEXT
from bqflow_widget.export.table import LENGTH, TIME, pandas_module
from bqflow_widget.flow.overview.queues import COUNTED_STATES

if TYPE_CHECKING:
    import pandas

PROBLEM_COLUMNS = {
    **dict.fromkeys(["id", "status", "cause", "queue", "error", "error_group"], TEXT),
    **dict.fromkeys(["count", "flows"], "int64"),
    **dict.fromkeys(["at_least", "ongoing"], "bool"),
    **dict.fromkeys(["first_seen", "last_seen", "expires_at"], TIME),
    **dict.fromkeys(["headline", "detail", "hint"], TEXT),
}
QUEUE_COLUMNS = {
    "name": TEXT,
    **dict.fromkeys([state.replace("-", "_") for state in COUNTED_STATES], "Int64"),
    "workers": "Int64",
    "paused": "boolean",
    "limits": TEXT,
    "oldest_ready": LENGTH,
    **dict.fromkeys(["added_per_minute", "finished_per_minute"], "Float64"),
}
SCHEDULER_COLUMNS = {
    **dict.fromkeys(["id", "queue", "status", "schedule"], TEXT),
    "next_run": TIME,
    "overdue": LENGTH,
    "last_outcome": TEXT,
    "last_ended_at": TIME,
    **dict.fromkeys(["last_error", "job_name"], TEXT),
    "runs": "Int64",
}


def frame_of(rows: Iterable[Mapping[str, Any]], columns: Mapping[str, str]) -> "pandas.DataFrame":
    pd, rows = pandas_module(), list(rows)
    frame: pandas.DataFrame = pd.DataFrame(
        {name: pd.Series([row[name] for row in rows], dtype=kind) for name, kind in columns.items()}
    )
    return frame
