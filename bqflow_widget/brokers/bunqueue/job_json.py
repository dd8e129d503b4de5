"""A job snapshot in the forms that the official client's `toJSON` and `asJSON` give."""

from typing import Any

from bqflow_widget.actions.js_json import stringify
from bqflow_widget.brokers.bunqueue.job_fields import Raw

_REPEAT_FIELDS = (
    *("every", "limit", "pattern", "count", "startDate", "endDate"),
    *("tz", "immediately", "prevMillis", "offset", "jobId"),
)


def to_json(raw: Raw, *, with_group: bool) -> dict[str, Any]:
    data = raw.get("data")
    if isinstance(data, dict):
        data = {key: value for key, value in data.items() if not key.startswith("__")}
    parent = (
        raw["parentId"] and f"{_links(raw).get('__parentQueue') or 'unknown'}:{raw['parentId']}"
    )
    return {
        "id": raw["id"],
        "name": raw["name"],
        "data": data,
        "opts": _options(raw, with_group),
        "progress": raw["progress"],
        "delay": _delay(raw),
        "timestamp": raw["createdAt"],
        "attemptsMade": raw["attempts"],
        "stacktrace": raw.get("stacktrace"),
        **_set_ones(finishedOn=raw.get("completedAt"), processedOn=raw.get("startedAt")),
        "queueQualifiedName": f"bull:{raw['queue']}",
        **_set_ones(parentKey=parent),
    }


def as_json(plain: dict[str, Any]) -> dict[str, Any]:
    """From what `to_json` gave."""

    def kept_as_it_is(name: str, value: Any) -> bool:
        return name in ("id", "name", "parentKey") or (name == "stacktrace" and value is None)

    return {
        name: value if kept_as_it_is(name, value) else stringify(value)
        for name, value in plain.items()
        if name != "queueQualifiedName"
    }


def _options(raw: Raw, with_group: bool) -> dict[str, Any]:
    """In the official order, which shows in `asJSON`."""
    get = raw.get
    backoff, repeat = get("backoffConfig"), get("repeat")
    parent = {"id": raw["parentId"] or _links(raw).get("__parentId")}
    parent["queue"] = _links(raw).get("__parentQueue")
    deduplication = _set_ones(
        id=get("uniqueKey"),
        ttl=get("deduplicationTtl"),
        extend=get("deduplicationExtend"),
        replace=get("deduplicationReplace"),
    )
    debounce = {"id": get("debounceId"), "ttl": get("debounceTtl")}
    return _set_ones(
        priority=get("priority"),
        delay=_delay(raw),
        attempts=get("maxAttempts"),
        backoff={"type": backoff["type"], "delay": backoff["delay"]} if backoff else get("backoff"),
        timeout=get("timeout"),
        jobId=get("customId"),
        removeOnComplete=get("removeOnComplete"),
        removeOnFail=get("removeOnFail"),
        stallTimeout=get("stallTimeout"),
        repeat=repeat and {name: repeat[name] for name in _REPEAT_FIELDS if name in repeat},
        parent=parent if all(parent.values()) else None,
        lifo=get("lifo"),
        stackTraceLimit=get("stackTraceLimit"),
        keepLogs=get("keepLogs"),
        sizeLimit=get("sizeLimit"),
        failParentOnFailure=get("failParentOnFailure"),
        removeDependencyOnFailure=get("removeDependencyOnFailure"),
        continueParentOnFailure=get("continueParentOnFailure"),
        ignoreDependencyOnFailure=get("ignoreDependencyOnFailure"),
        durable=bool(get("durable")),
        deduplication=deduplication if "id" in deduplication else None,
        debounce=debounce if debounce["id"] and debounce["ttl"] is not None else None,
        group={"id": raw["groupId"]} if with_group and get("groupId") else None,
    )


def _links(raw: Raw) -> Raw:
    data = raw.get("data")
    return data if isinstance(data, dict) else {}


def _delay(raw: Raw) -> Any:
    return max(0, raw["runAt"] - raw["createdAt"])


def _set_ones(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
