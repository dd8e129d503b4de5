"""The verdict as Markdown, short enough for a ticket or a chat."""

from collections.abc import Iterable, Iterator, Sequence, Sized

from bqflow_widget.actions.record import ActionEntry
from bqflow_widget.export.contents import action_entries, contents
from bqflow_widget.export.markdown_text import block, code, prose
from bqflow_widget.export.steps import steps_for
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.masking import mask_credentials
from bqflow_widget.flow.snapshot import Snapshot
from bqflow_widget.flow.verdict.values import Blocker
from bqflow_widget.flow.wording import clock, count, tally

_MOST = 5
_MOST_ACTIONS = 20
_ERROR_LINES, _ERROR_LENGTH = 8, 1000


def markdown(analysis: Analysis, actions: Iterable[ActionEntry]) -> str:
    """It has no tables or headings, which chats do not draw."""
    entries = action_entries(actions)
    snapshot, verdict = analysis.snapshot, analysis.verdict
    source, expiry = snapshot.source, verdict.expires_at
    faults = [finding for finding in analysis.findings if finding.severity != "info"]
    paragraphs = [
        f"**{verdict.status.upper()}**: {prose(verdict.headline)}",
        prose(verdict.detail, 1200),
        verdict.hint and f"**What to do**: {prose(verdict.hint)}",
        f"Flow {code(snapshot.root, 1100)} on {prose(source.kind, 40)} at {code(source.address)}, "
        f"as of {clock(snapshot.captured_at)}: {tally(verdict.counts) or 'no jobs'}."
        + (f" The broker starts to delete blocked jobs at {clock(expiry)}." if expiry else ""),
        *[
            part
            for number, blocker in enumerate(verdict.blockers[:_MOST])
            for part in _blocker(blocker, snapshot, verdict.hint, is_first=not number)
        ],
        *_rest(verdict.blockers, _MOST, "blocker"),
        *_section("Tolerated failures", [prose(one.words) for one in verdict.tolerated[:_MOST]]),
        *_rest(verdict.tolerated, _MOST, "tolerated error"),
        *_section("Notes", [prose(one.message) for one in faults[:_MOST]]),
        *_rest(faults, _MOST, "note"),
        *_section("What was done", [_action(entry) for entry in entries[:_MOST_ACTIONS]]),
        *_rest(entries, _MOST_ACTIONS, "action"),
        f"_Made with bqflow. {contents(snapshot, logs=False, actions=bool(entries))}_",
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _blocker(blocker: Blocker, snapshot: Snapshot, hint: str, *, is_first: bool) -> Iterator[str]:
    if not is_first:  # The headline and the detail are about the first.
        yield f"**Also**: {prose(blocker.message)}"
        yield prose(blocker.explanation, 1200)
    keys = ", ".join(code(key, 1100) for key in blocker.keys[:_MOST])
    if len(blocker.keys) > _MOST:
        keys += f" and {len(blocker.keys) - _MOST:,} more"
    facts = [f"{'Jobs' if blocker.keys[1:] else 'Job'}: {keys}", *map(prose, blocker.evidence)]
    job = snapshot.jobs.get(blocker.keys[0])
    if job and job.trace_id:
        whose = " of the first job" if blocker.keys[1:] else ""
        facts.append(f"Trace id{whose}: {code(job.trace_id)}")
    yield "\n".join(f"- {fact}" for fact in facts)
    if job and (error := _error(job)).strip() and error not in blocker.message:
        yield block(error)
    if (steps := steps_for(blocker)) and steps != [hint]:
        yield "Steps:"
        yield "\n".join(f"{n}. {prose(step)}" for n, step in enumerate(steps[:_MOST], 1))
        yield from _rest(steps, _MOST, "step")


def _error(job: Job) -> str:
    in_stack = job.stack and (job.error or "") in job.stack[0]
    lines = job.stack if in_stack else [job.error or "", *job.stack]
    whole = mask_credentials("\n".join(lines)).strip()
    start = "\n".join(whole[:_ERROR_LENGTH].split("\n")[:_ERROR_LINES])
    return start if start == whole else f"{start} …"


def _action(entry: ActionEntry) -> str:
    what = f"{code(entry.call, 60)} on {code(entry.target, 60)}"
    return f"{clock(entry.at)}, {what}, {entry.outcome}: {prose(entry.message)}"


def _section(title: str, lines: Sequence[str]) -> list[str]:
    return [f"**{title}**", "\n".join(f"- {line}" for line in lines)] if lines else []


def _rest(items: Sized, shown: int, noun: str) -> list[str]:
    return [f"And {count(len(items) - shown, f'more {noun}')}."] if len(items) > shown else []
