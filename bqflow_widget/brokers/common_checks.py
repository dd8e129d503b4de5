"""The checks that read the same on every broker."""

from collections.abc import Sequence
from datetime import timedelta

from bqflow_widget.flow.snapshot import ServerFacts
from bqflow_widget.flow.verdict.server_wording import FAULT_WORDS
from bqflow_widget.flow.wording import count, listed, one_line, sentences, span
from bqflow_widget.protocols.checks import Check, checked

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_TOLERABLE_SKEW = timedelta(seconds=5)


def encryption_check(plain_hosts: Sequence[str], has_credentials: bool, cure: str) -> Check:
    """`plain_hosts` are those that are spoken to without TLS."""
    if not plain_hosts:
        return checked("encryption", "ok", "The connection uses TLS.")
    if all(host in _LOOPBACK for host in plain_hosts):
        return checked(
            "encryption", "ok", "The connection has no TLS, but does not leave this machine."
        )
    exposed = "Credentials and job data cross" if has_credentials else "Job data crosses"
    message = f"{exposed} the network in clear text."
    return checked("encryption", "warning" if has_credentials else "limited", message, cure)


def fault_check(server: ServerFacts) -> Check | None:
    """In the verdict's words, if the server refuses writes that workers need."""
    if server.fault is None:
        return None
    words = FAULT_WORDS[server.fault]
    message = sentences(f"{words.headline}.", words.effect, server.evidence)
    return checked("server", "warning", message, sentences(*words.remedies))


def clock_check(broker_ahead: timedelta) -> Check:
    if abs(broker_ahead) <= _TOLERABLE_SKEW:
        return checked("clock", "ok", "The broker's clock agrees with this machine's.")
    side = "ahead of" if broker_ahead > timedelta() else "behind"
    message = f"The broker's clock is {span(abs(broker_ahead))} {side} this machine's."
    advice = (
        "Synchronise the clocks. bqflow uses the broker's clock for ages, but a producer may "
        "use its own clock for delays."
    )
    return checked("clock", "warning", message, advice)


def some_queues(names: Sequence[str]) -> str:
    shown = listed([one_line(name, 40) for name in sorted(names)], 5)
    return f"{count(len(names), 'queue')} ({shown})"
