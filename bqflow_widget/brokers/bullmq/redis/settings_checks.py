"""What makes Redis refuse or lose jobs. Managed servers refuse CONFIG, and some INFO too."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from bqflow_widget.brokers.bullmq.redis.address import Node, host_and_port
from bqflow_widget.brokers.bullmq.redis.connection import NodeConnection
from bqflow_widget.brokers.bullmq.redis.health import Fields, number, read_health
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.brokers.common_checks import fault_check
from bqflow_widget.flow.snapshot import ServerFacts
from bqflow_widget.flow.verdict.server_wording import at_risk_of_eviction
from bqflow_widget.flow.wording import count, one_line
from bqflow_widget.protocols.checks import Check, checked

_SETTINGS = ("maxmemory-policy", "maxmemory", "appendonly", "save", "min-replicas-to-write")
_NEARLY_FULL = 0.9


class NodeState(NamedTuple):
    fields: Fields
    """Of INFO and CONFIG."""
    server: ServerFacts


def read_nodes(caller: Caller) -> dict[Node, NodeState]:
    nodes = caller.primaries() or [caller.server.entry]
    return {node: caller.run(node, _state) for node in nodes}


def fault_checks(nodes: Mapping[Node, NodeState]) -> list[Check]:
    """One for each node that refuses the workers' writes."""
    checks = {node: fault_check(state.server) for node, state in nodes.items()}
    return [_naming(node, check) for node, check in checks.items() if check]


def settings_checks(nodes: Mapping[Node, NodeState], has_sentinels: bool) -> Iterator[Check]:
    """Where the primaries of a cluster differ, each check names its node."""
    for test in [_eviction, _memory, _persistence, *[_isolation] * has_sentinels]:
        results = {node: test(state.fields) for node, state in nodes.items()}
        if len(distinct := set(results.values())) == 1:
            yield from distinct
        else:
            yield from (_naming(node, check) for node, check in results.items())


def _naming(node: Node, check: Check) -> Check:
    return check.model_copy(update={"message": f"{host_and_port(node)}: {check.message}"})


def _state(connection: NodeConnection) -> NodeState:
    settings = connection.ask([("CONFIG", "GET", name) for name in _SETTINGS])
    given = [pair for pair in settings if isinstance(pair, list) and len(pair) == 2]
    server, _, info = read_health(connection)
    fields = {name.replace("-", "_"): value for name, value in given} | dict(info)
    return NodeState(fields, server)


def _eviction(fields: Fields) -> Check:
    policy, evicted = fields.get("maxmemory_policy"), number(fields, "evicted_keys")
    cure = "Set maxmemory-policy to noeviction."
    past = f" It has evicted {count(evicted, 'key')} since it started." if evicted else ""
    if policy is None:
        message = "Neither INFO nor CONFIG shows whether Redis evicts keys."
        advice = "Allow +info, or check with your provider that maxmemory-policy is noeviction."
        return checked("eviction", "unknown", message, advice)
    if policy == "noeviction" and not evicted:
        return checked("eviction", "ok", "Redis evicts no keys.")
    if policy == "noeviction":
        advice = "Look for flows with missing jobs."
        return checked("eviction", "warning", f"Redis is set to evict no keys.{past}", advice)
    loss = at_risk_of_eviction(policy)
    when = "once a maxmemory is set and reached"
    when = when if number(fields, "maxmemory") == 0 else "when its memory is full"
    message = f"The policy is {one_line(policy, 40)}: {when}, Redis deletes {loss}.{past}"
    return checked("eviction", "warning", message, cure)


def _memory(fields: Fields) -> Check:
    used, most = number(fields, "used_memory"), number(fields, "maxmemory")
    if used is None or most is None:
        return checked(
            "memory", "unknown", "Redis does not show how much memory it uses.", "Allow +info."
        )
    if not most:
        return checked("memory", "ok", "Redis has no memory limit.")
    message = f"Redis uses {used / most:.0%} of its {most / 2**20:,.0f} MiB."
    if used < most * _NEARLY_FULL:
        return checked("memory", "ok", message)
    advice = "Raise maxmemory, or keep fewer finished jobs, with removeOnComplete."
    return checked("memory", "warning", f"{message} When it is full, it takes no new job.", advice)


def _persistence(fields: Fields) -> Check:
    if "err" in (fields.get("rdb_last_bgsave_status"), fields.get("aof_last_write_status")):
        message = "The last write to disk failed, so Redis may refuse jobs or lose them."
        return checked("persistence", "warning", message, "Check its disk and its log.")
    log, snapshots = fields.get("aof_enabled") or fields.get("appendonly"), fields.get("save")
    if log is None:
        message = "Neither INFO nor CONFIG shows whether jobs survive a restart."
        return checked("persistence", "unknown", message, "Allow +info, or ask your provider.")
    if log in ("1", "yes"):
        return checked("persistence", "ok", "The append-only file keeps jobs through a restart.")
    if snapshots is None:
        message = "A crash loses every change since the last snapshot, if Redis takes any."
    elif snapshots:
        message = "A crash loses every change since the last snapshot."
    else:
        message = "Redis keeps nothing on disk, so a restart loses every job."
    return checked("persistence", "warning", message, "Set appendonly to yes.")


def _isolation(fields: Fields) -> Check:
    replicas = number(fields, "min_replicas_to_write")
    if replicas or "min_slaves_good_slaves" in fields:  # INFO has that only if it is set.
        return checked("isolation", "ok", "A primary that is cut off stops taking jobs.")
    if replicas is None and "connected_slaves" not in fields:
        message = "Redis does not show whether a primary that is cut off stops taking jobs."
        return checked("isolation", "unknown", message, "Allow +info.")
    message = "A primary that is cut off goes on taking jobs, which a failover then discards."
    advice = "With two replicas or more, set min-replicas-to-write to 1 on every node."
    return checked("isolation", "warning", message, advice)
