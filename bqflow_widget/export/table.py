"""A flow as a pandas table."""

from operator import attrgetter
from typing import TYPE_CHECKING, Any, get_args

from bqflow_widget.export.optional import require
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.job import ABSENT, State
from bqflow_widget.flow.timing.critical_path import find_critical_path, split
from bqflow_widget.flow.timing.phases import PHASES, Timing

if TYPE_CHECKING:
    import pandas

_TIME = "datetime64[us, UTC]"
_LENGTH = "timedelta64[us]"
# Kept in Python, because Arrow, which pandas prefers, refuses text with a lone surrogate.
_TEXT = "string[python]"
_COLUMNS = {
    **dict.fromkeys(["id", "queue", "name"], _TEXT),
    "state": "category",
    **dict.fromkeys(["parent", "error"], _TEXT),
    **dict.fromkeys(["attempts", "max_attempts", "priority"], "Int64"),
    "progress": "Float64",
    **dict.fromkeys(["created_at", "due_at", "started_at", "finished_at"], _TIME),
    "duration": _LENGTH,
    **dict.fromkeys(["children", "depends_on", "data", "result"], "object"),
}
_UNKNOWN_WHEN_ABSENT = {"attempts", "max_attempts", "priority", "progress"}


def data_frame(analysis: Analysis) -> "pandas.DataFrame":
    pd = require("pandas", extra="pandas", needed_by="to_pandas()")
    jobs = list(analysis.graph.jobs.values())
    index = pd.Index([job.key for job in jobs], dtype=_TEXT, name="key")
    columns: dict[str, Any] = {}

    def add(name: str, values: list[Any], dtype: Any) -> None:
        columns[name] = pd.Series(values, index=index, dtype=dtype)

    for name, dtype in _COLUMNS.items():
        value, unknown = attrgetter(name), ABSENT if name in _UNKNOWN_WHEN_ABSENT else ()
        values = [None if job.state in unknown else value(job) for job in jobs]
        add(name, values, pd.CategoricalDtype(get_args(State)) if name == "state" else dtype)

    timing = Timing(analysis.graph)
    splits = [split(segments) if segments else {} for segments in map(timing.segments, jobs)]
    for phase in PHASES:
        add(f"time_{phase}", [lengths.get(phase) for lengths in splits], _LENGTH)
    critical = {step.key for step in find_critical_path(analysis).steps}
    add("critical", [job.key in critical for job in jobs], "bool")
    causes = {key: each.cause for each in reversed(analysis.verdict.blockers) for key in each.keys}
    add("cause", [causes.get(job.key) for job in jobs], _TEXT)
    frame: pandas.DataFrame = pd.DataFrame(columns)
    return frame
