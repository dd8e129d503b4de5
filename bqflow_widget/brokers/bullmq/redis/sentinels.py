"""Asks Sentinels which node is the primary."""

import ssl
import threading
import time
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any, NamedTuple

from bqflow_widget.brokers.bullmq.redis.address import Node, Service, host_and_port
from bqflow_widget.brokers.bullmq.redis.connection import (
    NodeConnection,
    NotRun,
    Refusal,
    first_refusal,
    node_pool,
)
from bqflow_widget.errors import (
    AuthError,
    BqflowError,
    BrokerUnavailable,
    InvalidInput,
    MalformedReply,
)
from bqflow_widget.flow.wording import listed, one_line
from bqflow_widget.protocols.task import CANCEL_CHECK_SECONDS, Task, in_background

# An old primary that is still alive learns of a failover last, and answers reads until then.
_TRUSTED_SECONDS = 1.0
_STRAGGLER_SECONDS = 0.5
_POLL_SECONDS = 0.1
_QUESTIONS = ("MASTER", "SENTINELS", "GET-MASTER-ADDR-BY-NAME")
_FAILING_OVER = frozenset({"o_down", "failover_in_progress"})


class Opinion(NamedTuple):
    """What one Sentinel says."""

    epoch: int
    """Each failover raises it."""
    primary: Node
    failing_over: bool
    """A failover has begun, and has not promoted a replica yet."""
    seems_down: bool
    """It gets no answer from the primary. If enough agree, a failover follows."""
    replicas: int
    has_majority: bool
    """It is in touch with most Sentinels, so it would have heard of a failover."""


Opinions = dict[Node, Opinion | BqflowError]


class Sentinels:
    """Threads may share it."""

    def __init__(self, service: Service, timeout: float, tls: ssl.SSLContext | None) -> None:
        self.service = service
        self._timeout = timeout
        self._pool = node_pool(service.login, timeout, tls)
        self._known: tuple[Node, float] | None = None
        self._late: dict[Node, Future[Opinion]] = {}
        self._lock = threading.Lock()

    def primary(self, task: Task) -> Node:
        """For reads, which may follow a failover a moment late."""
        if (known := self._known) and time.monotonic() < known[1]:
            return known[0]
        return self._ask(task)[0].primary

    def settled_primary(self, task: Task) -> Node:
        """For writes: asks afresh, and waits while a failover may be under way."""
        deadline = time.monotonic() + self._timeout
        while doubt := doubt_in(newest := self._ask(task)):
            if time.monotonic() > deadline:
                raise NotRun(f"The primary of {self._name} is in doubt: {doubt}.")
            task.sleep(_POLL_SECONDS)
        return newest[0].primary

    def successor(self, task: Task) -> Node:
        """After the primary could not be reached. Waits for a failover that has begun."""
        deadline = time.monotonic() + self._timeout
        while (opinion := self._ask(task)[0]).failing_over and time.monotonic() < deadline:
            task.sleep(_POLL_SECONDS)
        return opinion.primary

    def forget(self) -> None:
        self._known = None

    def opinions(self, task: Task) -> Opinions:
        """Asks all at once. One that is silent is waited for briefly, and only once."""
        with self._lock:
            self._late = {node: late for node, late in self._late.items() if not late.done()}
            silent = self._late if len(self._late) < len(self.service.sentinels) else {}
            asked = {
                node: in_background(partial(self._consult, node))
                for node in self.service.sentinels
                if node not in silent
            }
        pending = set(asked.values())
        while pending and not any(f.done() and not f.exception() for f in asked.values()):
            task.check()
            pending = wait(pending, CANCEL_CHECK_SECONDS, FIRST_COMPLETED).not_done
        wait(pending, _STRAGGLER_SECONDS)
        return {node: self._outcome(node, asked.get(node)) for node in self.service.sentinels}

    def close(self) -> None:
        self.forget()
        self._pool.close()

    @property
    def _name(self) -> str:
        return f'"{one_line(self.service.name, 60)}"'

    def _ask(self, task: Task) -> list[Opinion]:
        newest = newest_of(self.opinions(task))
        self._known = newest[0].primary, time.monotonic() + _TRUSTED_SECONDS
        return newest

    def _outcome(self, node: Node, future: Future[Opinion] | None) -> Opinion | BqflowError:
        if future and future.done():
            error = future.exception()
            return error if isinstance(error, BqflowError) else future.result()
        if future:
            with self._lock:
                self._late[node] = future
        return BrokerUnavailable(f"Sentinel at {host_and_port(node)} is slow to answer.")

    def _consult(self, sentinel: Node) -> Opinion:
        with self._pool.lend(sentinel, Task()) as connection:
            return self._opinion(connection)

    def _opinion(self, connection: NodeConnection) -> Opinion:
        questions = [("SENTINEL", about, self.service.name) for about in _QUESTIONS]
        primary, others, address = connection.ask(questions)
        if refusal := first_refusal([primary, others]):
            raise self._refused(connection, refusal)
        try:
            fields = _fields(primary)
            out_of_touch = [each for each in others if "s_down" in _fields(each)["flags"]]
            node, flags = (fields["ip"], int(fields["port"])), fields["flags"].split(",")
            # The address changes at the promotion. MASTER describes the old primary until every
            # replica has followed, which can take minutes.
            if isinstance(address, list) and (promoted := (address[0], int(address[1]))) != node:
                node, flags = promoted, []
            return Opinion(
                epoch=int(fields["config-epoch"]),
                primary=node,
                failing_over=not _FAILING_OVER.isdisjoint(flags),
                seems_down="s_down" in flags,
                replicas=int(fields["num-slaves"]),
                has_majority=2 * len(out_of_touch) < len(others) + 1,
            )
        except (LookupError, TypeError, ValueError, AttributeError):
            raise MalformedReply(f"{connection.name} does not answer as a Sentinel does.") from None

    def _refused(self, connection: NodeConnection, refusal: Refusal) -> BqflowError:
        if refusal.code == "NOPERM":
            return AuthError(
                f"{connection.name} does not let this user ask for the primary. "
                "Allow it +sentinel|master +sentinel|sentinels +sentinel|get-master-addr-by-name."
            )
        (watched,) = connection.ask([("SENTINEL", "MASTERS")])
        if not isinstance(watched, list):
            return InvalidInput(f"{connection.name} said of {self._name}: {one_line(str(refusal))}")
        names = listed([one_line(str(_fields(each).get("name")), 60) for each in watched], 10)
        return InvalidInput(
            f"{connection.name} watches no primary named {self._name}. It watches "
            f"{names or 'none'}: put the name after the hosts in the URL."
        )


def newest_of(opinions: Opinions) -> list[Opinion]:
    """Those that know of the latest failover. Raises if no Sentinel has answered."""
    heard = [each for each in opinions.values() if isinstance(each, Opinion)]
    if heard:
        epoch = max(opinion.epoch for opinion in heard)
        # The one that leads a failover is the last to name the new primary.
        return sorted((each for each in heard if each.epoch == epoch), key=lambda o: o.failing_over)
    errors = [each for each in opinions.values() if isinstance(each, BqflowError)]
    # A wrong password or name says more than a Sentinel that is down.
    telling = [error for error in errors if not isinstance(error, BrokerUnavailable)]
    if telling or len(errors) == 1:
        raise (telling or errors)[0]
    raise BrokerUnavailable(f"None of the {len(errors)} Sentinels could be asked. {errors[0]}")


def doubt_in(newest: list[Opinion]) -> str | None:
    """Why a write to the primary that they name might be undone."""
    if any(opinion.failing_over for opinion in newest):
        return "a failover is under way. Try again when it is over"
    if 2 * sum(opinion.seems_down for opinion in newest) > len(newest):
        return "most Sentinels cannot reach it, so a failover may follow. Try again shortly"
    if len({opinion.primary for opinion in newest}) > 1:
        return "the Sentinels name different nodes. Check that they are of one group"
    if not any(opinion.has_majority for opinion in newest):
        return (
            "the Sentinels that answer are cut off from the majority, which may have chosen "
            "another. Bring the others back, or connect to the primary's own address"
        )
    return None


def _fields(flat: Any) -> dict[str, str]:
    return dict(zip(flat[::2], flat[1::2], strict=False))
