"""What an entry of an investigation read or wrote, as text."""

from collections.abc import Iterable

from pydantic_core import to_jsonable_python

from bqflow_widget.actions.preview import Preview
from bqflow_widget.actions.record import ActionEntry
from bqflow_widget.actions.repair.planning import RepairPlan
from bqflow_widget.api import flow_list, job_list
from bqflow_widget.api.details import JobDetails
from bqflow_widget.api.flow import Flow
from bqflow_widget.api.in_common import factors_of
from bqflow_widget.api.overview import Overview
from bqflow_widget.api.repair_outcome import RepairOutcome
from bqflow_widget.errors import BqflowError
from bqflow_widget.flow.job import Job, LogLine
from bqflow_widget.flow.like_jobs import ComparedJobs
from bqflow_widget.flow.wording import count, named, printable
from bqflow_widget.investigations.entries import Entry
from bqflow_widget.protocols.checks import Check
from bqflow_widget.reading.tree import FlowNode
from bqflow_widget.widget.markup import clipped, json_text
from bqflow_widget.widget.runner import explain


def entry_words(entry: Entry, answer: object) -> str:
    # A write that raised or was cut short may still have changed some jobs.
    said = [_words(answer)] if isinstance(answer, BqflowError) or not entry.actions else []
    return printable(clipped(_lines(dict.fromkeys([*said, *map(_words, entry.actions)]))))


def _words(answer: object) -> str:
    match answer:
        case BqflowError():
            return explain(answer)
        case Flow():
            return _lines([f"Verdict: {answer.why().status}", answer.why().headline])
        case flow_list.FlowList():
            return flow_list.totals(answer)
        case Overview():
            return _lines([answer.headline, *(problem.headline for problem in answer.problems)])
        case job_list.JobList():
            return job_list.totals(answer)
        case JobDetails(job=job, logs=logs):
            return _lines([_words(job), *(map(_words, logs) if logs else ["The log is empty."])])
        case Job():
            return _lines([f"{named(answer)}: {answer.state}", answer.error or ""])
        case ActionEntry():
            return f"{answer.call}: {answer.message}"
        case Preview() | RepairOutcome():
            return str(answer)
        case RepairPlan():
            return f"Planned a repair of {count(len(answer.steps), 'job')}."
    return _plain_words(answer)


def _plain_words(answer: object) -> str:
    match answer:
        case ComparedJobs():
            return repr(factors_of(answer))
        case [Job(), *_]:
            return _lines(map(_words, answer))
        case LogLine():
            return answer.message
        case Check():
            return f"{answer.status}: {answer.message}"
        case (FlowNode() as root, str()):
            return _lines("  " * depth + _words(node.job) for depth, node in root.walk())
        case [LogLine() | Check(), *_]:
            return _lines(map(_words, answer))
        case (result, Job(), Job(), dict()):  # A job's method, with what its handle had seen.
            return _words(result)
        case (Preview() | RepairPlan() as first, *_):
            return _words(first)
    return json_text(to_jsonable_python(answer, fallback=str, bytes_mode="hex"))


def _lines(lines: Iterable[str]) -> str:
    return "\n".join(filter(None, lines))
