"""Takes other people's data or credentials out of a snapshot, and leaves its verdict as it was."""

from collections.abc import Iterable, Sequence
from string import ascii_uppercase
from typing import Any

from msgspec.structs import replace

from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.child_failure import failed_child
from bqflow_widget.flow.job import Job, LogLine
from bqflow_widget.flow.masking import mask_credentials, mask_lines, mask_payload
from bqflow_widget.flow.snapshot import Finding, Snapshot
from bqflow_widget.flow.verdict.error_groups import (
    error_pattern,
    error_text,
    group_by_error,
    group_id,
    stand_in,
)
from bqflow_widget.flow.wording import listed, one_line

_CODE = "redacted"
_REMOVED = "error text removed"
_ERRORS_GONE = "error texts and stack traces (like errors share a letter)"
_ERRORS_STAY = "error texts and stack traces, which may quote data"
_ALWAYS_STAY = ("ids", "names", "queues", "links", "states", "times", "options", "worker names")
_TEXTS = ("error", "pending_failure", "progress_message")


def redact(analysis: Analysis, keep: str | Iterable[str], keep_errors: bool) -> Snapshot:
    redactor, snapshot = Redactor(keep, keep_errors), analysis.snapshot
    labels = {} if keep_errors else _error_labels(analysis)
    jobs = {key: redactor.labelled(job, labels.get(key)) for key, job in snapshot.jobs.items()}
    return redactor.noted(snapshot.model_copy(update={"jobs": jobs, "logs": {}}))


class Redactor:
    """Redacts many jobs alike, so that an error has one stand-in wherever it is met."""

    def __init__(self, keep: str | Iterable[str], keep_errors: bool) -> None:
        if not isinstance(keep_errors, bool):
            given = one_line(repr(keep_errors))
            raise InvalidInput(f"keep_errors must be True or False, not {given}.")
        self._kept, self._keep_errors = _KeptFields(keep), keep_errors
        self.kept_names = self._kept.names
        self._labels: dict[str, str] = {}

    def payload(self, payload: Any) -> Any:
        return mask_payload(self._kept.of(payload))

    def label(self, group: str) -> str:
        """It keeps the `ErrorGroup.id`, by which a notebook's later calls name the error."""
        return self._labels.setdefault(group, stand_in(_letters(len(self._labels)), group))

    def job(self, job: Job) -> Job:
        """What the broker wrote about a failed child still names that child."""
        if self._keep_errors or not error_text(job):
            return mask_job(self.labelled(job, None))
        label, child = self.label(group_id(error_pattern(job))), failed_child(job)
        if child and child.key in job.children:
            said = job.error or job.pending_failure or ""
            label = said.removesuffix(child.error) + label if child.error else said
        return mask_job(self.labelled(job, label))

    def labelled(self, job: Job, label: str | None) -> Job:
        """`label` stands in for its error, unless errors are kept."""
        update = {
            "data": self._kept.of(job.data),
            "result": self._kept.of(job.result),
            "has_payloads": False,
            "progress_message": None,
        }
        if not self._keep_errors:
            update |= _without_errors(job, label)
        return replace(_with_masked_texts(job), **update)

    def noted(self, snapshot: Snapshot) -> Snapshot:
        """A snapshot of redacted jobs, with a finding that says what remains."""
        errors_gone = snapshot.errors_redacted or not self._keep_errors
        note = Finding(code=_CODE, severity="info", message=_what_remains(self._kept, errors_gone))
        notes = (*[other for other in snapshot.notes if other.code != _CODE], note)
        return snapshot.model_copy(update={"notes": notes, "errors_redacted": errors_gone})


def mask_snapshot(snapshot: Snapshot) -> Snapshot:
    """With the credentials in its jobs and logs masked."""
    jobs = {key: mask_job(job) for key, job in snapshot.jobs.items()}
    logs = {key: mask_logs(lines) for key, lines in snapshot.logs.items()}
    return snapshot.model_copy(update={"jobs": jobs, "logs": logs})


def mask_job(job: Job) -> Job:
    """Data that was masked no longer counts as captured, so that no replay or edit sends it."""
    job = _with_masked_texts(job)
    if job.data is None and job.result is None:
        return job
    data, result = mask_payload(job.data), mask_payload(job.result)
    is_whole = job.has_payloads and data == job.data
    return replace(job, data=data, result=result, has_payloads=is_whole)


def mask_logs(lines: Iterable[LogLine]) -> tuple[LogLine, ...]:
    return tuple(
        line.model_copy(update={"message": mask_credentials(line.message)}) for line in lines
    )


def _with_masked_texts(job: Job) -> Job:
    update: dict[str, Any] = {
        name: mask_credentials(text) for name in _TEXTS if (text := getattr(job, name))
    }
    if job.stack or job.earlier_stacks:
        update["stack"] = mask_lines(job.stack)
        update["earlier_stacks"] = tuple(map(mask_lines, job.earlier_stacks))
    if any(entry.error for entry in job.timeline):
        update["timeline"] = tuple(
            entry._replace(error=entry.error and mask_credentials(entry.error))
            for entry in job.timeline
        )
    return replace(job, **update) if update else job


class _KeptFields:
    """Names count from the top of a payload. A dot goes into an object, and lists are entered."""

    def __init__(self, keep: str | Iterable[str]) -> None:
        names = list(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
        if not all(isinstance(name, str) and name.strip() for name in names):
            raise InvalidInput(
                'keep= takes the names of fields, as in keep=["orderId", "customer.country"].'
            )
        self.names = list(dict.fromkeys(str(name).strip() for name in names))
        self.found: set[str] = set()

    def of(self, payload: Any) -> Any:
        """A copy with only these fields, or None if it has none of them."""
        if not self.names:
            return None
        top: list[Any] = [None]
        # Each is a value, its path, and the container and the slot that its copy goes in.
        visits: list[tuple[Any, str, Any, Any]] = [(payload, "", top, 0)]
        for value, path, holder, slot in visits:
            if isinstance(value, list):
                holder[slot] = items = [None] * len(value)
                visits += [(v, path, items, n) for n, v in enumerate(value) if isinstance(v, dict)]
                continue
            fields: dict[Any, Any] = {}
            holder[slot] = fields
            for field, inner in value.items() if isinstance(value, dict) else ():
                name = f"{path}{field}"
                if is_kept := name in self.names:
                    self.found.add(name)
                    fields[field] = inner
                if any(wanted.startswith(f"{name}.") for wanted in self.names):
                    fields.setdefault(field, None)  # Keeps the order of the fields.
                    # A field that is kept whole is entered only to see which names are found.
                    visits.append((inner, f"{name}.", {} if is_kept else fields, field))
        # Drops the copies that stayed empty, the innermost first.
        for value, _, holder, slot in reversed(visits):
            if any(holder[slot]) if isinstance(value, list) else holder[slot]:
                continue
            if isinstance(holder, list):
                holder[slot] = None
            else:
                del holder[slot]
        return top[0]


def _error_labels(analysis: Analysis) -> dict[str, str]:
    """One stand-in for each group of like errors, so that the blockers group as they did."""
    jobs = analysis.graph.jobs
    blockers = analysis.verdict.blockers
    groups: list[Sequence[str]] = [
        blocker.keys for blocker in blockers if blocker.cause in ("failed", "will-fail")
    ]
    grouped = {key for keys in groups for key in keys}
    others = (job for key, job in jobs.items() if key not in grouped and error_text(job))
    groups += [[job.key for job in group] for group in group_by_error(others).values()]
    return {
        key: f"error {_letters(number)} (text removed)"
        for number, keys in enumerate(groups)
        for key in keys
        if error_text(jobs[key])
    }


def _letters(number: int) -> str:
    """A, B, … Z, AA. Not digits, since errors that differ only in a number count as alike."""
    letters = ""
    while number >= 0:
        rest, last = divmod(number, len(ascii_uppercase))
        letters, number = ascii_uppercase[last] + letters, rest - 1
    return letters


def _without_errors(job: Job, label: str | None) -> dict[str, Any]:
    timeline = tuple(
        entry._replace(error=_REMOVED) if entry.error else entry for entry in job.timeline
    )
    # A blank error gets no label, but must still show that there was one.
    return {
        "error": (label or " ") if job.error or (label and job.stack) else job.error,
        "pending_failure": job.pending_failure and (label or " "),
        "stack": (),
        "earlier_stacks": ((_REMOVED,),) * len(job.earlier_stacks),
        "timeline": timeline,
    }


def _what_remains(kept: _KeptFields, errors_gone: bool) -> str:
    gone = ["data", "results", "logs", "progress messages", *[_ERRORS_GONE] * errors_gone]
    stay = [*_ALWAYS_STAY, "the broker's address", *[_ERRORS_STAY] * (not errors_gone)]
    sentences = [f"Removed: {listed(gone, len(gone))}."]
    for words, names in (
        ("Fields kept in data and results", [name for name in kept.names if name in kept.found]),
        ("Named, but in no job", [name for name in kept.names if name not in kept.found]),
    ):
        if names:
            sentences.append(f"{words}: {one_line(', '.join(names), 2000)}.")
    return " ".join([*sentences, f"What remains: {listed(stay, len(stay))}."])
