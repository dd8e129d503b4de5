"""What the inspector says about one job. Long texts are cut, to keep the page fast."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import asdict

from bqflow_widget.api.advice import for_the_widget
from bqflow_widget.api.details import JobDetails
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.job import ABSENT, Job, LogLine, ResultStatus
from bqflow_widget.flow.links import tolerates_failure
from bqflow_widget.flow.verdict.deleted_failures import is_deleted_failure
from bqflow_widget.flow.verdict.error_groups import error_text
from bqflow_widget.flow.verdict.failure_blockers import example_of
from bqflow_widget.flow.verdict.values import Blocker, Verdict
from bqflow_widget.flow.wording import (
    called,
    clock,
    count,
    named,
    one_line,
    printable,
    span,
    title_of,
)
from bqflow_widget.view.styles import STATES, shown_state
from bqflow_widget.widget.banner import hint_is_a_button
from bqflow_widget.widget.graph_search import job_row, matching
from bqflow_widget.widget.markup import MOST_CHARACTERS, clipped, json_text
from bqflow_widget.widget.messages import Advice, Inspector, Section, Why

_MOST_ITEMS = 8
_MOST_FACTS = 60
_LONGEST_FACT = 600
_LONGEST_LOG_LINE = 2000
_NO_RESULT: dict[ResultStatus, tuple[str, str]] = {
    "no-result": ("none", "The job finished, and the broker holds no result for it."),
    "not-finished": ("not finished", "The job has not finished."),
    "not-stored": ("no longer stored", "The broker no longer stores this job or its result."),
    "not-captured": ("not read", "This was not read with the flow."),
}


def inspector_model(
    analysis: Analysis,
    job: Job,
    details: JobDetails | None,
    why_no_details: str,
    recorded: str = "",
) -> Inspector:
    look = STATES[shown_state(job)]
    logs = details.logs if details else analysis.snapshot.logs.get(job.key)
    error, sections = _own_error(analysis.verdict, job), [*_links(analysis, job)]
    if job.state not in ABSENT or (job.failed_before_removal and job.created_at):
        known = {name: value for name, value in asdict(job).items() if value != ()}
        raw = details.raw if details else known
        sections = [
            *_failures(job),
            *_stack(job),
            _section("Details", _attempts(job), facts=_details(job), is_open=not error),
            _data(job),
            _result(job),
            _logs(logs, why_no_details),
            *sections,
            _timeline(job),
            _options(job),
            _section("Raw JSON", "" if details else "as stored with the flow", code=json_text(raw)),
        ]
    elif job.state == "missing":
        sections.insert(0, _result(job))
    return {
        "key": job.key,
        "name": one_line(title_of(job), 120),
        "state": f"{look.symbol} {look.word}",
        "tone": look.tone,
        "subtitle": _subtitle(job),
        "error": _safe(error),
        "recorded": recorded,
        "why": _why(analysis, job),
        "advice": _advice(analysis, job),
        "sections": sections,
    }


def departed_model(job: Job) -> Inspector:
    cause = "This job was removed, or detached from its parent. Select another job."
    return {
        "key": job.key,
        "name": one_line(title_of(job), 120),
        "state": "left this flow",
        "tone": "grey",
        "subtitle": _subtitle(job),
        "error": "",
        "recorded": "",
        "why": {"title": "What is known", "cause": cause, "evidence": []},
        "advice": None,
        "sections": [],
    }


def _subtitle(job: Job) -> str:
    other = job.name if title_of(job) == job.queue else job.queue
    return one_line(" · ".join(filter(None, [other, job.id])), 200)


def _section(
    title: str,
    hint: str = "",
    *,
    note: str = "",
    code: str = "",
    facts: Iterable[tuple[str, object]] = (),
    jobs: Sequence[Job] = (),
    is_open: bool = False,
) -> Section:
    stated = [(name, value) for name, value in facts if value not in (None, "")][:_MOST_FACTS]
    return {
        "title": title,
        "hint": one_line(hint, 60),
        "note": one_line(note, _LONGEST_FACT),
        "code": _safe(code),
        "facts": [(one_line(name), one_line(str(value), _LONGEST_FACT)) for name, value in stated],
        "jobs": [job_row(job) for job in jobs],
        "open": is_open,
    }


def _safe(text: str) -> str:
    return printable(clipped(text))


def _own_error(verdict: Verdict, job: Job) -> str:
    """Left out where the banner is about this job alone, and has its whole error."""
    error = job.error or job.pending_failure or error_text(job)
    is_the_subject = bool(verdict.blockers) and verdict.blockers[0].keys == (job.key,)
    return "" if is_the_subject and error in f"{verdict.headline} {verdict.detail}" else error


def _blocker_of(analysis: Analysis, job: Job) -> Blocker | None:
    if job.key in analysis.tolerated:
        return None
    return next((one for one in analysis.verdict.blockers if job.key in one.keys), None)


def _why(analysis: Analysis, job: Job) -> Why | None:
    evidence = [job.reason[0].upper() + job.reason[1:].rstrip(".") + "."] if job.reason else []
    title, cause = "What is known", ""
    if job.key in analysis.tolerated:
        title, cause = "Why the flow does not wait for it", _tolerance(analysis, job)
    elif is_deleted_failure(job, analysis.graph):
        title, evidence = "Why the flow does not wait for it", []
        cause = "The job failed and was then deleted. A parent stops waiting for a deleted child."
    elif blocker := _blocker_of(analysis, job):
        if blocker is not analysis.verdict.blockers[0]:  # The banner explains the first.
            title = "Why the flow waits for it"
            # A failed job's error is already shown.
            message = "" if blocker.cause == "failed" else blocker.message.rstrip(".") + "."
            cause = f"{message} {blocker.explanation}"
        evidence += [fact for fact in blocker.evidence if f"{fact.rstrip('.')}." not in evidence]
        if blocker.error and job.error:  # The job shows its own error.
            evidence = [fact for fact in evidence if fact != example_of(blocker.error)]
    if not (cause.strip() or evidence):
        return None
    return {"title": title, "cause": one_line(cause, _LONGEST_FACT), "evidence": _lines(evidence)}


def _advice(analysis: Analysis, job: Job) -> Advice | None:
    if (blocker := _blocker_of(analysis, job)) is None:
        return None
    # Among jobs that share a cause, the remedy for a neighbour is not this job's.
    others = set(blocker.keys) - {job.key}
    remedies = [remedy for remedy in blocker.remedies if remedy.key not in others]
    if not any(remedy.action for remedy in remedies):
        remedies = list(blocker.remedies)
    title = "What to do"
    if remedies and remedies[0] in analysis.verdict.blockers[0].remedies[:1]:
        if all(remedy.alternative for remedy in remedies[1:]):
            title, remedies = "What else to do", remedies[1:]
        # Later steps make no sense alone, so the first stays unless the banner spells it out.
        elif not hint_is_a_button(analysis.verdict):
            title, remedies = "What to do next", remedies[1:]
    steps = _lines([remedy.text for remedy in remedies])
    if steps and steps[0].startswith("Or "):  # What it follows is in the banner.
        steps[0] = steps[0][3].upper() + steps[0][4:]
    return {
        "title": title,
        "steps": steps,
        "next_time": _lines(blocker.prevention),
    }


def _lines(messages: Sequence[str]) -> list[str]:
    return [one_line(for_the_widget(each), _LONGEST_FACT) for each in messages[:_MOST_ITEMS]]


def _tolerance(analysis: Analysis, job: Job) -> str:
    parent = analysis.graph.jobs.get(job.parent or "")
    if parent and tolerates_failure(job):
        policy = " and ".join(job.policies)
        return f"This job has {policy}, so {called(parent)} runs without its result."
    return "The job failed, but no other job is waiting for it."


def _failures(job: Job) -> Iterator[Section]:
    """Left out where it would only repeat the error."""
    failures = job.failures
    if len(failures) > bool(job.error or job.stack):
        facts = [
            (
                f"Attempt {each.attempt}" if each.attempt else "Earlier",
                " · ".join(filter(None, [each.error or "no reason recorded", each.worker])),
            )
            for each in failures[-_MOST_FACTS:]
        ]
        yield _section("Failed attempts", f"{len(failures):,}", facts=facts)


def _stack(job: Job) -> Iterator[Section]:
    if job.stack:
        lines = "\n".join(job.stack)
        yield _section("Stack", count(lines.count("\n") + 1, "line"), code=lines)


def _attempts(job: Job) -> str:
    if job.attempts:
        return f"{job.attempts} of {count(job.max_attempts, 'attempt')} failed"
    # A manual retry starts the count again.
    earlier = len(job.failures)
    return f"{earlier} failed before a retry" if earlier and job.state != "failed" else ""


def _details(job: Job) -> list[tuple[str, object]]:
    progress = [f"{job.progress:g}%" if job.progress else "", job.progress_message]
    return [
        ("Attempts", _attempts(job) or f"0 of {job.max_attempts} failed"),
        ("Delayed itself", count(job.deferrals, "time") if job.deferrals else None),
        ("Worker", job.worker),
        ("Trace id", job.trace_id),
        ("Progress", " · ".join(filter(None, progress))),
        ("Created", _when(job.created_at)),
        ("Due", _when(job.due_at)),
        ("Started", _when(job.started_at)),
        ("Finished", _when(job.ended_at)),
        (
            "Last step ran" if job.deferrals else "Ran for",
            None if job.duration is None else span(job.duration),
        ),
        ("Heartbeat", _when(job.heartbeat_at) if job.state == "active" else None),
    ]


def _when(moment: datetime | None) -> str | None:
    return clock(moment.astimezone(UTC)) if moment else None


def _time(moment: datetime) -> str:
    return moment.astimezone(UTC).time().isoformat("milliseconds")


def _payload(title: str, value: Any) -> Section:
    text = json_text(value)
    whole = f"All of it is in explorer.flow.jobs[explorer.selected].{title.lower()}."
    return _section(title, text, code=text, note=whole if len(text) > MOST_CHARACTERS else "")


def _data(job: Job) -> Section:
    if job.has_payloads or job.data is not None:
        return _payload("Data", job.data)
    hint, note = _NO_RESULT["not-captured"]
    return _section("Data", hint, note=note)


def _result(job: Job) -> Section:
    if job.result_status == "returned" or job.result is not None:
        return _payload("Result", job.result)
    hint, note = _NO_RESULT[job.result_status]
    return _section("Result", hint, note=note)


def _logs(logs: Sequence[LogLine] | None, why_no_details: str) -> Section:
    if logs is None:
        return _section("Logs", note=why_no_details)
    if not logs:
        return _section("Logs", "none", note="The job has logged nothing.")
    lines, room = [], MOST_CHARACTERS
    for log in reversed(logs):
        level = log.level if log.level != "info" else None
        line = " ".join(filter(None, [_time(log.at) if log.at else "", level, log.message]))
        line = line if len(line) <= _LONGEST_LOG_LINE else line[:_LONGEST_LOG_LINE] + "…"
        if (room := room - len(line) - 1) < 0:
            break
        lines.append(line)
    note = f"The last {len(lines):,} are shown." if len(lines) < len(logs) else ""
    return _section("Logs", count(len(logs), "line"), code="\n".join(reversed(lines)), note=note)


def _links(analysis: Analysis, job: Job) -> Iterator[Section]:
    graph = analysis.graph
    for title, linked in (("Runs after", graph.before), ("Runs before", graph.after)):
        if keys := linked(job.key):
            jobs = matching((graph.jobs[key] for key in keys), "")
            rest = len(jobs[_MOST_ITEMS:])
            yield _section(
                title,
                named(jobs[0]) if len(jobs) == 1 else count(len(jobs), "job"),
                jobs=jobs[:_MOST_ITEMS],
                note=f"and {rest:,} more" if rest else "",
            )


def _timeline(job: Job) -> Section:
    facts = []
    for step in job.timeline[-_MOST_FACTS:]:
        attempt = f"attempt {step.attempt}" if step.attempt else ""
        state = STATES[step.state].word if step.state in STATES else step.state
        said = [state, attempt, step.worker, step.error and one_line(step.error)]
        facts.append((_time(step.at), " · ".join(filter(None, said))))
    cut = not job.timeline_complete or len(facts) < len(job.timeline)
    note = "Times are in UTC." + " Some steps were not recorded." * cut
    hint = count(len(job.timeline), "step") if job.timeline else "not recorded"
    return _section(
        "Timeline", hint, facts=facts, note=note if facts else "The broker recorded no steps."
    )


def _options(job: Job) -> Section:
    facts: list[tuple[str, object]] = [
        ("attempts", job.max_attempts),
        ("priority", job.priority or None),
        *[(policy, "true") for policy in job.policies],
        *[(name, json_text(value)) for name, value in job.options.items()],
    ]
    return _section("Options", ", ".join(job.policies), facts=facts)
