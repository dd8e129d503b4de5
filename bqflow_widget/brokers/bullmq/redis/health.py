"""Whether a Redis node refuses the writes that workers need, found out without writing."""

from collections.abc import Mapping
from typing import NamedTuple

from bqflow_widget.brokers.bullmq.redis.connection import NodeConnection, Refusal
from bqflow_widget.brokers.bullmq.redis.replication import info_fields
from bqflow_widget.flow.snapshot import ServerFacts, ServerFault
from bqflow_widget.flow.wording import count, one_line

Fields = Mapping[str, str]
"""Of INFO, and empty if that is refused."""

_SAVES = ("rdb_last_bgsave_status", "aof_last_write_status")


class _Fault(NamedTuple):
    kind: ServerFault
    evidence: str
    stops_all: bool = False


class Health(NamedTuple):
    server: ServerFacts
    is_replica: bool
    info: Fields


def read_health(connection: NodeConnection) -> Health:
    info = info_fields(connection.ask_with_hello([("INFO",)])[0])
    return Health(_server_facts(connection, info), connection.is_replica, info)


def _server_facts(connection: NodeConnection, info: Fields) -> ServerFacts:
    """It asks more only where `info` is missing, or hints at a fault."""
    found = None
    if not connection.is_replica:
        found = (
            _failed_save(connection, info)
            or _too_few_replicas(connection, info)
            or _full_memory(connection, info)
        )
    fault, evidence, stops_all = found or (None, "", False)
    return ServerFacts(
        fault=fault,
        stops_all=stops_all,
        evidence=evidence,
        evicted_keys=number(info, "evicted_keys"),
        eviction_policy=one_line(info.get("maxmemory_policy", ""), 40) or None,
    )


def for_workers_on_replica(health: Health) -> ServerFacts:
    """While it follows a primary, other workers may be serving the queue there."""
    server, _, info = health
    if info.get("slave_read_only") == "0":
        return server
    is_cut_off = info.get("master_link_status") == "down"
    primary = one_line(f"{info.get('master_host')}:{info.get('master_port')}", 100)
    link = ", and its link to that primary is down" if is_cut_off else ""
    evidence = f"This Redis is a replica of {primary}{link}." if "master_host" in info else ""
    update = {"fault": "replica", "stops_all": is_cut_off, "evidence": evidence}
    return server.model_copy(update=update)


def number(fields: Fields, name: str) -> int | None:
    text = fields.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 20 else None


def _failed_save(connection: NodeConnection, info: Fields) -> _Fault | None:
    failed = [name for name in _SAVES if info.get(name) == "err"]
    if info and not failed:
        return None
    # Settings decide whether a failed save stops writes. If it does, Redis refuses PING too.
    (reply,) = connection.ask([("PING",)])
    if not isinstance(reply, Refusal):
        return None
    evidence = f"{failed[0]} is err." if failed else "Redis answers with MISCONF."
    if reply.code == "MISCONF":
        return _Fault("save-failed", evidence, stops_all=True)
    # This user may not PING. Others have been refused, though the settings may have changed since.
    return _Fault("save-failed", evidence) if "errorstat_MISCONF" in info else None


def _too_few_replicas(connection: NodeConnection, info: Fields) -> _Fault | None:
    good = number(info, "min_slaves_good_slaves")  # INFO has it only if a minimum is set.
    # Before version 7, scripts ignore the minimum, and workers write only through scripts.
    if good is None or info.get("redis_version", "").startswith("6."):
        return None
    (reply,) = connection.ask([("CONFIG", "GET", "min-replicas-to-write")])
    setting = dict([reply]) if isinstance(reply, list) and len(reply) == 2 else {}
    wanted = number(setting, "min-replicas-to-write")
    if good >= (wanted or 1):
        return None
    return _Fault(
        "too-few-replicas",
        f"Redis has {count(good, 'good replica')}, and min-replicas-to-write is "
        f"{wanted or 'at least 1'}.",
        stops_all=True,
    )


def _full_memory(connection: NodeConnection, info: Fields) -> _Fault | None:
    if not info:
        # Up to version 7.0, a full Redis queues no command in a transaction, not even a read.
        replies = connection.ask([("MULTI",), ("PING",), ("EXEC",)])
        is_full = any(isinstance(reply, Refusal) and reply.code == "OOM" for reply in replies)
        return _Fault("memory-full", "Redis answers with OOM.") if is_full else None
    used = (number(info, "used_memory") or 0) - (number(info, "mem_not_counted_for_evict") or 0)
    if not (limit := number(info, "maxmemory")) or used <= limit or _can_evict(info):
        return None
    return _Fault(
        "memory-full",
        f"Redis uses {used / 2**20:,.1f} MiB, and its maxmemory is {limit / 2**20:,.1f} MiB.",
    )


def _can_evict(info: Fields) -> bool:
    policy = info.get("maxmemory_policy", "")
    if policy.startswith("volatile"):
        databases = [keys for name, keys in info.items() if name.removeprefix("db").isdecimal()]
        return any("expires=0," not in keys for keys in databases)
    return policy.startswith("allkeys")
