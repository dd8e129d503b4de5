"""The fields of a job's snapshot in Bunqueue 2.8 and 2.9, with their types.

Listings are decoded straight into these, which is several times as fast as into dicts. One that
does not fit, and any single job, is first decoded as plain data, and goes through `stored_job`.
"""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, ValidationError, convert, field

from bqflow_widget.flow.wording import one_line

Raw = dict[str, Any]

STATES = ("waiting-children", "delayed", "prioritized", "waiting", "active", "failed", "completed")
"""In the order that jobs pass through them."""

_Id = Annotated[str, Meta(min_length=1)]
_LINKS = ("parentId", "childrenIds", "dependsOn")
_OPTIONS = """
    backoff backoffConfig continueParentOnFailure customId debounceId debounceTtl
    deduplicationExtend deduplicationReplace deduplicationTtl durable failParentOnFailure groupId
    ignoreDependencyOnFailure keepLogs lifo maxAttempts priority removeDependencyOnFailure
    removeOnComplete removeOnFail repeat sizeLimit stackTraceLimit stallTimeout tags timeout ttl
    uniqueKey
"""
KNOWN_OPTIONS = frozenset(_OPTIONS.split())


class TimelineEntry(Struct, frozen=True, gc=False):
    state: str
    timestamp: float
    # Over TCP these may be JavaScript's `undefined`.
    error: Any = None
    attempt: Any = None
    worker: Any = None


class StoredJob(Struct, rename="camel", kw_only=True, forbid_unknown_fields=True, gc=False):
    """In the order of a listing on SQLite, since msgspec looks first at the next field.

    The links have no default: an absent one must never pass for "no links".
    """

    id: str
    queue: str
    name: str = ""
    data: Any = None
    priority: int = 0
    created_at: float
    run_at: float = 0
    started_at: float | None = None
    completed_at: float | None = None
    attempts: int = 0
    max_attempts: int = 1
    backoff: Any = 1000
    backoff_config: Any = None
    ttl: Any = None
    timeout: Any = None
    unique_key: Any = None
    custom_id: Any = None
    depends_on: tuple[_Id, ...]
    parent_id: _Id | None
    children_ids: tuple[_Id, ...]
    children_completed: Any = None
    tags: Any = []
    lifo: Any = False
    group_id: Any = None
    progress: float | None = None
    progress_message: str | None = None
    remove_on_complete: Any = False
    remove_on_fail: Any = False
    repeat: Any = None
    last_heartbeat: float | None = None
    stall_timeout: Any = None
    stall_count: int = 0
    stack_trace_limit: Any = 10
    keep_logs: Any = None
    size_limit: Any = None
    fail_parent_on_failure: bool = False
    remove_dependency_on_failure: bool = False
    continue_parent_on_failure: bool = False
    ignore_dependency_on_failure: bool = False
    deduplication_ttl: Any = None
    deduplication_extend: Any = None
    deduplication_replace: Any = None
    debounce_id: Any = None
    debounce_ttl: Any = None
    durable: Any = False
    timeline: tuple[TimelineEntry, ...] = ()
    stacktrace: tuple[str, ...] | None = None
    state: str
    returnvalue: Any = UNSET
    failed_reason: Any = None
    state_in_storage: Any = field(default=None, name="_state")


class IrregularJob(StoredJob, kw_only=True, gc=False):
    """It has a `fault`, and then little else is known of it, or options of a later broker."""

    fault: str = ""
    may_have_links: bool = False
    unknown_options: Raw = {}


class Page(Struct, rename="camel"):
    ok: Literal[True]
    jobs: list[StoredJob]
    req_id: Any = None


KNOWN_FIELDS = frozenset(StoredJob.__struct_encode_fields__)


def stored_job(raw: Any) -> StoredJob:
    if isinstance(raw, StoredJob):
        return raw
    if not isinstance(raw, dict):
        return _malformed({}, "it is not an object")
    if fault := _fault(raw):
        return _malformed(raw, fault)
    fields = {"createdAt": 0} | {
        name: value
        for name, value in raw.items()
        if name in KNOWN_FIELDS and (value is not None or name in ("parentId", "returnvalue"))
    }
    unknown = {name: raw[name] for name in raw.keys() - KNOWN_FIELDS if raw[name]}
    try:
        if unknown:
            return convert(fields | {"unknownOptions": unknown}, IrregularJob, strict=False)
        return convert(fields, StoredJob, strict=False)
    except ValidationError as error:
        return _malformed(raw, f"a field has the wrong type ({one_line(str(error))})")


def _fault(raw: Raw) -> str | None:
    """Says more plainly than msgspec what is wrong with the links."""
    for name in (*_LINKS, "queue", "state"):
        if name not in raw:
            return f"it has no {name}"
    parent = raw["parentId"]
    if parent is not None and not (isinstance(parent, str) and parent):
        return "parentId is neither an id nor null"
    for name in ("childrenIds", "dependsOn"):
        ids = raw[name]
        if type(ids) is not list or "" in ids or not {str}.issuperset(map(type, ids)):
            return f"{name} is not a list of ids"
    return None


def _malformed(raw: Raw, fault: str) -> IrregularJob:
    """With what a search needs in order to come upon the job, and report it."""
    parent, needs = raw.get("parentId"), raw.get("dependsOn")
    return IrregularJob(
        id=raw.get("id", ""),
        queue=str(raw.get("queue")),
        state=str(raw.get("state")),
        created_at=raw.get("createdAt", 0),
        parent_id=parent if isinstance(parent, str) else None,
        children_ids=(),
        depends_on=tuple(k for k in needs if isinstance(k, str)) if type(needs) is list else (),
        name=str(raw.get("name")),
        data=raw.get("data"),
        fault=fault,
        may_have_links=any(raw.get(name, True) for name in _LINKS),
    )
