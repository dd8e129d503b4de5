"""An investigation's answers without job data, results, logs and, if asked, error texts.

Text stays only where a rule here says so. An answer with any other text, or of any other type,
is withheld whole, so that a call or a field that is added later cannot leak.
"""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import Any

from bqflow_widget import errors
from bqflow_widget.actions.preview import Preview
from bqflow_widget.actions.record import ActionEntry
from bqflow_widget.actions.repair.values import Skipped
from bqflow_widget.api.stored_types import CODEC
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.masking import mask_credentials, mask_payload
from bqflow_widget.flow.query import CHILD_ERROR, Match
from bqflow_widget.flow.redaction import Redactor
from bqflow_widget.flow.snapshot import Snapshot
from bqflow_widget.flow.verdict.values import ErrorGroup

REMOVED = "(removed)"

_STEP = "key action name queue flow after"
# The fields of each type that hold only ids, names, or words of ours that quote no job.
_KEPT_FIELDS = {
    name: frozenset(fields.split())
    for name, fields in {
        "Flow": "",
        "Analysis": "",
        "Snapshot": "root start unsettled departed",
        "Source": "kind address",
        "Rules": "priority_order loses_jobs_by strands_jobs_by",
        "Facts": "",
        "QueueFacts": "",
        "ServerFacts": "fault evidence eviction_policy",
        "Survey": "queue",
        "UnreadJobs": "queue like",
        "QueueOverview": "name counts",
        "Scheduler": "id queue kind job_name pattern timezone",
        "ScheduledRun": "key state",
        "JobFacts": "",
        "Retention": "",
        "Worker": "id name",
        "NearMiss": "queue prefix",
        "Activity": "",
        "Arrivals": "",
        "Tally": "",
        "ActiveJob": "name",
        "UsualDuration": "",
        "Gap": "kind error",
        "RateLimit": "limiter",
        "EarlierRun": "",
        "StageTimes": "queue name",
        "Replacement": "key",
        "DroppedAdds": "key by",
        "Finding": "code severity message keys",
        "Coverage": "",
        "Found": "",
        "ComparedJobs": "",
        "FlowNode": "",
        "JobDetails": "",
        "Update": "changed problem",
        "Event": "kind key",
        "Check": "name status message advice",
        "Preview": "action key title effects warnings releases removes refusal",
        "PreviewedEffects": "removes releases warnings",
        "ActionPlan": "action warnings",
        "PlannedStep": "",
        "RepairPlan": "releases frees warnings retry_erases obstacle",
        "RepairStep": _STEP,
        "StepResult": f"{_STEP} outcome message",
        "RepairSettings": "reason",
        "FinishedRun": "stopped_by last_jobs",
        "RepairOutcome": "succeeded failed_again pending unknown "
        "flows flows_finished flows_pending flows_unknown",
        "RemovedFlow": "removed kept",
        "ReplaySource": "gone",
        "Created": "method roots deduplicated origins",
        "CreatedJob": "key id name queue children",
        "DlqPage": "",
        "DlqEntry": "key name parent reason",
        "DlqAttempt": "reason",
        "DlqStats": "by_reason",
        "DlqConfig": "",
        "QueueSummary": "name counts",
        "QueueCounts": "",
        "QueueLimits": "",
        "StallConfig": "",
        "Storage": "error",
        "Health": "status version jobs connections memory",
        "WorkerInfo": "id name queues status hostname current_job",
        "Cron": "name queue job_name schedule timezone",
        "Webhook": "id url events queue",
    }.items()
}
# Those that `Redactor` has been written for. Any other is left at its default.
_JOB_FIELDS = (
    *("key", "id", "state", "queue", "name", "parent", "children", "depends_on", "policies"),
    *("data", "result", "has_result", "has_payloads", "error", "stack", "earlier_stacks"),
    *("gave_up", "pending_failure", "attempts", "max_attempts", "deferrals", "worker", "priority"),
    *("progress", "options", "created_at", "due_at", "retry_at", "started_at", "finished_at"),
    *("heartbeat_at", "timeline", "timeline_complete", "reason", "problem"),
    *("completed_before_removal", "failed_before_removal"),
)
_DICTS_BY_NAME = {"Snapshot.jobs", "Facts.queues", "Facts.jobs", "Activity.runs", "Activity.usual"}
_DICTS_BY_NAME |= {"RepairPlan.last_jobs", "FinishedRun.jobs"}
_EMPTIED: dict[str, Any] = {
    "Snapshot.logs": {},
    "JobDetails.logs": (),
    "JobDetails.raw": None,
    "Preview.changes": (),
    "Created.notes": (),
    "ActiveJob.progress_mark": None,
}
_ERROR_TEXTS = {"Event.error", "DlqEntry.error", "DlqAttempt.error", "FinishedRun.stopped"}
_ERROR_TEXTS |= {"RepairStep.error", "StepResult.error", "ScheduledRun.error"}

_CALLS_WITH_NO_JOB_TEXT = {"is_paused", "ping", "promote_jobs", "add_job", "add_jobs"}
_CALLS_WITH_NO_JOB_TEXT |= {"job.remove_deduplication_key"}
_JSON_FIELDS = {"id", "name", "queueQualifiedName", "parentKey", "attemptsMade", "delay"}
_JSON_FIELDS |= {"timestamp", "processedOn", "finishedOn", "priority"}
_OWN_ARGUMENTS = {"repair", "replay", "change_delay", "change_priority", "clear_logs"}
_OWN_MESSAGES = errors.JobNotFound, errors.ActionRefused, errors.OutcomeUnknown, errors.NotRecorded


class _Unknown(Exception):
    """No rule says that this may stay."""


class AnswerRedactor:
    def __init__(self, keep: str | Iterable[str], keep_errors: bool) -> None:
        self._jobs = Redactor(keep, keep_errors)
        self.keep_errors = keep_errors

    def answer(self, call: str, answer: Any) -> Any:
        """What cannot be redacted becomes an error that says so."""
        try:
            return self._answer(call, answer)
        except _Unknown:
            return errors.NotRecorded(f"The answer to {call}() was withheld from this copy.")

    def action(self, action: ActionEntry) -> ActionEntry:
        """The arguments of a write such as `log` are job text."""
        is_kept = action.action in _OWN_ARGUMENTS or not action.arguments
        return action if is_kept else action.model_copy(update={"arguments": "…"})

    def _answer(self, call: str, answer: Any) -> Any:
        if isinstance(answer, errors.BqflowError):
            return self._error(answer)
        match answer:
            case (result, Job() as seen, Job() as with_data, dict(previews)) if "job." in call:
                effects = {name: self._value(each) for name, each in previews.items()}
                return self._answer(call, result), *self._value((seen, with_data)), effects
            case (root, str(why_not_found)) if call == "get_flow":
                return self._value(root), why_not_found
        payload = self._jobs.payload
        match call:
            case "job.wait_until_finished" | "job.get_parent_result":
                return payload(answer)
            case "job.get_children_values" | "job.get_parent_results":
                return _each(payload, answer)
            case "job.get_failed_children_values" | "job.get_ignored_children_failures":
                return _each(self._error_text, answer)
            case "job.get_dependencies":
                return {kind: self._children(kind, each) for kind, each in answer.items()}
            case "job.to_json" | "job.as_json":
                return {name: self._json_field(name, each) for name, each in answer.items()}
            case "job.get_logs":
                return ()
        return answer if call in _CALLS_WITH_NO_JOB_TEXT else self._value(answer)

    def _children(self, kind: str, children: Any) -> Any:
        if not isinstance(children, dict):
            return children
        return _each(self._jobs.payload if kind == "processed" else self._error_text, children)

    def _json_field(self, name: str, value: Any) -> Any:
        if name == "failedReason":
            return self._error_text(value)
        if name in ("data", "returnvalue"):
            return self._jobs.payload(value)
        return value if name in _JSON_FIELDS else None

    def _value(self, value: Any, *, is_field: bool = False) -> Any:
        """A number is ours only as the field of a known type: on its own it may be a result."""
        match value:
            case None:
                return None
            case int() | float() | datetime() | timedelta() if is_field:
                return value
            case Job():
                job = self._jobs.job(value)
                return Job(**{name: getattr(job, name) for name in _JOB_FIELDS})
            case errors.BqflowError():
                return self._error(value)
            case ActionEntry():
                return self.action(value)
            case Match():
                return self._match(value)
            case Skipped():
                return self._skipped(value)
            case ErrorGroup():
                return self._error_group(value)
            case Preview():
                return self._object(self._preview(value))
            case Snapshot():
                return self._jobs.noted(self._object(value))
        if type(value) in (list, tuple, frozenset):
            return type(value)(self._value(each, is_field=is_field) for each in value)
        return self._object(value)

    def _object(self, value: Any) -> Any:
        name = CODEC.names.get(type(value), "")
        if name not in _KEPT_FIELDS:
            raise _Unknown
        stored = CODEC.types[name]
        fields = stored.to_fields(value).items()
        return stored.from_fields(**{key: self._field(name, key, each) for key, each in fields})

    def _field(self, kind: str, name: str, value: Any) -> Any:
        field = f"{kind}.{name}"
        if name in _KEPT_FIELDS[kind]:
            return value
        if field in _EMPTIED:
            return _EMPTIED[field]
        if field in _ERROR_TEXTS:
            return self._error_text(value)
        if field in _DICTS_BY_NAME:
            return _each(self._value, value)
        if field == "DlqEntry.data":
            return self._jobs.payload(value)
        return self._value(value, is_field=True)

    def _error_text(self, text: str | None) -> str | None:
        return text and (mask_credentials(text) if self.keep_errors else REMOVED)

    def _error_group(self, group: ErrorGroup) -> ErrorGroup:
        if self.keep_errors:
            message, example = mask_credentials(group.message), mask_credentials(group.example)
        else:
            message = example = self._jobs.label(group.id)
        return ErrorGroup(id=group.id, message=message, example=example, keys=group.keys)

    def _match(self, match: Match) -> Match:
        if match.field in ("id", "name", "state", "queue"):
            return match
        if match.field in ("error", CHILD_ERROR):
            return Match(match.field, self._error_text(match.excerpt) or "")
        # The names of fields may be data too, as in an object by email address.
        is_kept = match.field in [f"data.{name}" for name in self._jobs.kept_names]
        return match if is_kept else Match("data", REMOVED)

    def _skipped(self, skipped: Skipped) -> Skipped:
        """A blocker's words may quote a job's progress or log, besides its error."""
        may_quote = ["needs-person", *["not-chosen", "refused"] * (not self.keep_errors)]
        reason = f"{skipped.kind} (reason removed)" if skipped.kind in may_quote else skipped.reason
        return Skipped(key=skipped.key, kind=skipped.kind, reason=reason, detail=skipped.detail)

    def _preview(self, preview: Preview) -> Preview:
        """A repair's quotes blockers and errors, and a replay's warns about data."""
        if preview.action not in ("repair", "replay"):
            return preview
        effects = preview.effects if self.keep_errors or preview.action == "replay" else ()
        return preview.model_copy(update={"effects": effects, "warnings": ()})

    def _error(self, error: errors.BqflowError) -> Any:
        """It keeps its class, so that the notebook's `except` still catches it."""
        names = CODEC.names
        stored = CODEC.types[next(names[kind] for kind in type(error).__mro__ if kind in names)]
        fields = dict(stored.to_fields(error))
        texts = {name: each for name, each in fields.items() if isinstance(each, str)}
        others = {name: self._value(each) for name, each in fields.items() if name not in texts}
        if preview := others.get("preview"):
            texts = dict.fromkeys(texts, f"{preview}\nIt was not confirmed, so nothing was sent.")
        elif isinstance(error, errors.JobFailed) and self.keep_errors:
            texts = mask_payload(texts)
        elif not isinstance(error, _OWN_MESSAGES):
            texts = dict.fromkeys(texts, "Its message was removed from this copy.")
        return stored.from_fields(**texts, **others)


def _each(change: Callable[[Any], Any], values: dict[str, Any]) -> dict[str, Any]:
    return {key: change(value) for key, value in values.items()}
