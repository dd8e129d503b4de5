"""What a connection to Redis can see and do. Nothing here changes a key."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from bqflow_widget.brokers.bullmq.redis.address import host_and_port
from bqflow_widget.brokers.bullmq.redis.connection import (
    Command,
    NodeConnection,
    Refusal,
    first_refusal,
)
from bqflow_widget.brokers.bullmq.redis.discovery import find_queues
from bqflow_widget.brokers.bullmq.redis.lookup import no_queues_note
from bqflow_widget.brokers.bullmq.redis.permissions import (
    READS,
    REFUSED_AMONG,
    WRITES,
    as_rules,
    on_key,
)
from bqflow_widget.brokers.bullmq.redis.replication import NOTES, Role, role_of
from bqflow_widget.brokers.bullmq.redis.sentinels import Opinion, Sentinels, doubt_in, newest_of
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.brokers.bullmq.redis.settings_checks import (
    fault_checks,
    read_nodes,
    settings_checks,
)
from bqflow_widget.brokers.bullmq.redis.workers import WorkerList
from bqflow_widget.brokers.common_checks import clock_check, encryption_check, some_queues
from bqflow_widget.flow.wording import count, one_line
from bqflow_widget.protocols.checks import Check, checked
from bqflow_widget.protocols.task import Task

_ASK_ACL = f"{REFUSED_AMONG}return refused_among(ARGV, KEYS[1])"


class RedisChecks:
    def __init__(self, caller: Caller, prefix: str) -> None:
        self._caller = caller
        self._server = caller.server
        self._prefix = prefix
        self._queues: list[str] = []
        """The keys of those that this user may read."""

    def __iter__(self) -> Iterator[Check]:
        if self._server.sentinels:
            yield _sentinels(self._server.sentinels, self._caller.task)
        server, role = self._caller.run_anywhere(_server_and_role)
        nodes = read_nodes(self._caller)
        yield from fault_checks(nodes) or [server]
        if role is Role.CUT_OFF:
            yield checked("replica", "warning", NOTES[role].message, "Mend its link.")
        elif role is not Role.PRIMARY:
            yield checked("replica", "limited", NOTES[role].message, "Connect to the primary.")
        yield self._encryption()
        yield from self._find_queues()
        yield (reading := self._reading())
        if reading.status == "error" and not self._queues:
            return  # The keys may be why every other command is refused.
        yield from self._optional_commands()
        yield self._workers()
        yield self._clock()
        yield self._writing(role)
        if self._server.sentinels:
            yield self._failover()
        yield from settings_checks(nodes, self._server.sentinels is not None)

    @property
    def _key(self) -> str:
        """No job has it, and any rule that allows a queue's keys allows it."""
        return f"{self._queues[0] if self._queues else self._prefix}:bqflow:doctor"

    def _ask(self, *commands: Command) -> list[Any]:
        return self._caller.ask(self._key, commands)

    def _encryption(self) -> Check:
        address = self._server.address
        node = self._caller.run_anywhere(lambda connection: connection.node)
        plain = [] if address.tls else [node]
        if address.service and not address.service.login.tls:
            plain += address.service.sentinels
        cure = "Enable TLS on the server, and begin the URL with rediss."
        return encryption_check([host for host, _ in plain], address.has_credentials, cure)

    def _find_queues(self) -> Iterator[Check]:
        found = find_queues(self._caller)
        ours = found.under(self._prefix)
        replies = self._caller.ask_each([("EXISTS", f"{queue}:meta") for queue in ours])
        self._queues = [queue for queue, n in zip(ours, replies, strict=True) if isinstance(n, int)]
        if found.gap:
            advice = "Name each job by its queue or key. A search needs +scan, and on a cluster "
            yield checked("search", "limited", found.gap, f"{advice}+cluster|slots.")
        elif not ours:
            yield checked("queues", "warning", no_queues_note(self._caller, found).message)
        if hidden := set(ours) - set(self._queues):
            message = f"This user may not read {some_queues(self._names(sorted(hidden)))}."
            advice = f"Allow the keys ~{one_line(self._prefix)}:*."
            yield checked("queues", "limited", message, advice)
        elif ours:
            message = f'The prefix "{one_line(self._prefix)}" has {some_queues(self._names(ours))}.'
            yield checked("queues", "ok", message)

    def _names(self, queues: list[str]) -> list[str]:
        return [queue.removeprefix(f"{self._prefix}:") for queue in queues]

    def _reading(self) -> Check:
        replies = self._ask(*[on_key(name, self._key) for name in READS])
        refused = [n for n, reply in zip(READS, replies, strict=True) if isinstance(reply, Refusal)]
        if not refused:
            return checked("reading", "ok", "Jobs, their links and their logs can be read.")
        if len(refused) == len(READS):
            advice = f"Allow +@read and the keys ~{one_line(self._prefix)}:*."
            return checked("reading", "error", "This user may not read any job.", advice)
        message = f"Redis refuses {count(len(refused), 'command')} needed to read jobs."
        return checked("reading", "error", message, f"Allow {as_rules(refused)}.")

    def _optional_commands(self) -> Iterator[Check]:
        script, events = self._ask(
            ("EVAL_RO", "return 1", 1, self._key), ("XREAD", "STREAMS", self._key, "0")
        )
        transaction = self._caller.run_for_key(self._key, _try_transaction)
        yield _optional(
            "scripts",
            script,
            "Jobs are read in bulk, by read-only scripts.",
            "Without scripts, jobs are read with pipelines, which is slower.",
            "Allow +eval_ro, which Redis has from version 7.",
        )
        yield _optional(
            "transactions",
            transaction,
            "A job's fields and its state are read at one instant.",
            "Without transactions, a job's fields and its state may be read an instant apart.",
            "Allow +multi +exec.",
        )
        yield _optional(
            "events",
            events,
            "Live updates use the broker's events.",
            "Events cannot be read, so live updates poll instead.",
            "Allow +xread.",
        )

    def _workers(self) -> Check:
        def listing(connection: NodeConnection) -> WorkerList:
            return WorkerList(connection, self._server.address.db, datetime.now(UTC))

        nodes = {self._server.node_for(key) for key in self._queues or [self._key]}
        lists = [self._caller.run(node, listing) for node in nodes]
        unknown = (
            "Workers cannot be listed, so a flow that waits for a worker may get the status "
            "unknown."
        )
        if gap := next((each.unseen for each in lists if each.unseen), None):
            on_replica = gap.kind == "workers-on-primary"
            advice = "Connect to the primary." if on_replica else "Allow +client|list."
            return checked("workers", "limited", unknown, advice)
        if any(each.has_unnamed for each in lists):
            message = "Some workers' connections have no name, so their queues are not known."
            advice = (
                "Let workers run CLIENT SETNAME, and give them names with no space. "
                "In Python, use bullmq 2.26 or later."
            )
            return checked("workers", "limited", message, advice)
        names = self._names(self._queues)
        idle = [name for name in names if not any(each.of(self._prefix, name) for each in lists)]
        none = f" No worker is connected to {some_queues(idle)}." if idle else ""
        return checked("workers", "ok", f"Workers can be listed.{none}")

    def _clock(self) -> Check:
        time = self._caller.keyless("TIME")
        if isinstance(time, Refusal):
            message = "Redis refuses TIME, so ages are by this machine's clock."
            return checked("clock", "limited", message, "Allow +time.")
        return clock_check(datetime.fromtimestamp(int(time[0]), UTC) - datetime.now(UTC))

    def _failover(self) -> Check:
        needed = {"INFO": ("INFO", "replication"), "WAIT": ("WAIT", 0, 1)}
        refused = [n for n, asked in needed.items() if isinstance(self._ask(asked)[0], Refusal)]
        if refused:
            message = (
                "Without these commands, only the Sentinels can show that a failover undid a write."
            )
            return checked("failover", "limited", message, f"To write, allow {as_rules(refused)}.")
        return checked("failover", "ok", "A write can be checked against the primary's replicas.")

    def _writing(self, role: Role) -> Check:
        if role is not Role.PRIMARY:
            message = "Nothing is written to a replica."
            return checked("writing", "limited", message, "Connect to the primary.")
        commands = ["EVAL 0 1 KEY", *[f"{name} {words}" for name, words in WRITES.items()]]
        for runner in ("EVAL_RO", "EVAL"):
            (refused,) = self._ask((runner, _ASK_ACL, 1, self._key, *commands))
            if not isinstance(refused, Refusal):
                break
        else:
            message = "Redis refuses scripts, and every write is one of BullMQ's scripts."
            return checked("writing", "limited", message, "To write, allow +eval.")
        if refused is None:
            message = "Before version 7, Redis cannot say whether this user may write."
            return checked("writing", "unknown", message)
        if refused:
            advice = f"To write, allow {as_rules(refused)} on the queues' keys."
            return checked(
                "writing", "limited", "This user lacks permission for some actions.", advice
            )
        return checked("writing", "ok", "This user has permission for every action.")


def _server_and_role(connection: NodeConnection) -> tuple[Check, Role]:
    connection.ask_with_hello([])
    hello, place = connection.hello, host_and_port(connection.node)
    if "version" not in hello:
        message = f"The server at {place} refuses HELLO, so its version and role are not known."
        return checked("server", "unknown", message), Role.PRIMARY
    product = one_line(f"{str(hello.get('server', 'redis')).capitalize()} {hello['version']}", 60)
    kind = "a replica" if connection.is_replica else "a primary"
    kind = "a node of a cluster" if hello.get("mode") == "cluster" else kind
    return checked("server", "ok", f"{product} at {place}, {kind}."), role_of(connection)


def _sentinels(sentinels: Sentinels, task: Task) -> Check:
    opinions = sentinels.opinions(task)
    newest = newest_of(opinions)
    failures = [each for each in opinions.values() if not isinstance(each, Opinion)]
    heard = f"{len(opinions) - len(failures)} of {count(len(opinions), 'Sentinel')} answered."
    if doubt := doubt_in(newest):
        return checked("sentinels", "warning", f"{heard} Writes are refused, since {doubt}.")
    if failures:
        return checked("sentinels", "warning", heard, str(failures[0]))
    if not newest[0].replicas:
        message = f"{heard} The primary has no replica to fail over to."
        return checked("sentinels", "warning", message, "Add a replica.")
    if len(opinions) == 1:
        message = "The URL names one Sentinel, and nothing works while that is down."
        return checked(
            "sentinels", "limited", message, "Name every Sentinel in the URL, separated by commas."
        )
    return checked("sentinels", "ok", f"{heard} They know {count(newest[0].replicas, 'replica')}.")


def _try_transaction(connection: NodeConnection) -> Any:
    replies = connection.ask([("MULTI",), ("EXEC",)])
    return first_refusal(replies)


def _optional(name: str, reply: Any, granted: str, refused: str, advice: str) -> Check:
    if isinstance(reply, Refusal):
        return checked(name, "limited", refused, advice)
    return checked(name, "ok", granted)
