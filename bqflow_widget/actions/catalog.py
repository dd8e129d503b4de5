"""Every action, by the name of its method, which are valid for a job, and what is left out."""

import inspect
from collections.abc import Mapping
from typing import Any

from bqflow_widget.actions import editing, removal, retrying
from bqflow_widget.creation.problems import closest, described
from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.job import ABSENT, Job
from bqflow_widget.flow.wording import state_word
from bqflow_widget.protocols.action import Action, NeverOffered, WriteRules

ACTIONS: Mapping[str, type[Action]] = {
    kind.name: kind
    for module in (retrying, removal, editing)
    for kind in vars(module).values()
    if kind in Action.__subclasses__()
}

NEVER_OFFERED = (
    NeverOffered(
        "Bulk or queue-wide retry (retryDlq, retryJobs)",
        "It would run parents before their children, and jobs that nobody has looked at. "
        "Retry one job at a time, from the leaves up.",
    ),
    NeverOffered(
        "Requeue of completed jobs (retryCompleted)",
        "The jobs that waited for the first result are not run again, so the flow's order is lost.",
    ),
    NeverOffered(
        "drain, clean, obliterate, purgeDlq",
        "They delete jobs that other jobs wait for. The waiting jobs then wait forever, or run "
        "without a result.",
    ),
    NeverOffered(
        "extendLock, moveToCompleted, moveToFailed, moveToWait, moveToDelayed, "
        "moveToWaitingChildren",
        "Only the worker that holds the job's lock may call them, in its processor.",
    ),
    NeverOffered(
        "discard",
        "Only the job's worker may call it. It fails the job and ignores its failure policy.",
    ),
)


def action_named(name: object) -> type[Action]:
    if isinstance(name, str) and name in ACTIONS:
        return ACTIONS[name]
    meant = closest(name, ACTIONS) if isinstance(name, str) else None
    hint = f"Did you mean {meant}?" if meant else f"The actions are {', '.join(ACTIONS)}."
    raise InvalidInput(f"Expected the name of an action, got {described(name)}. {hint}")


def make_action(name: object, arguments: Mapping[str, Any]) -> Action:
    kind = action_named(name)
    signature = inspect.signature(kind)
    try:
        signature.bind(**arguments)
    except TypeError as error:
        takes = ", ".join(signature.parameters) or "no arguments"
        raise InvalidInput(f"{name} takes {takes}: {error}.") from None
    return kind(**arguments)


def why_invalid(kind: type[Action], job: Job, rules: WriteRules) -> str | None:
    """The one decision for buttons and for Python. Reads nothing."""
    if job.state in ABSENT:
        return f"The job is {job.state}: {job.reason}."
    if job.state == "active" and kind.moves_job:
        return "The job is active: a worker is running it. Wait for that attempt to end."
    if (why := why_not_in_state(kind, job, rules)) is not None:
        return f"The job is {state_word(job)}. {why}"
    return kind.why_not(job)


def why_not_in_state(kind: type[Action], job: Job, rules: WriteRules) -> str | None:
    allowed = rules.allowed_states.get(kind, kind.allowed_states)
    if job.state in allowed.states:
        return None
    return allowed.by_state.get(job.state, allowed.otherwise)
