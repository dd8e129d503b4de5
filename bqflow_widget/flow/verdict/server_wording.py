"""What is wrong with a broker's server, in the words that verdicts and `doctor` share."""

from typing import NamedTuple

from bqflow_widget.flow.snapshot import ServerFacts, ServerFault
from bqflow_widget.flow.wording import count, one_line

NO_EVICTION = "Run Redis with maxmemory-policy noeviction, so that it never evicts a job or a lock."


class FaultWords(NamedTuple):
    headline: str
    effect: str
    remedies: tuple[str, ...]
    """Each after the first is done instead of it."""
    prevention: tuple[str, ...] = ()


FAULT_WORDS: dict[ServerFault, FaultWords] = {
    "memory-full": FaultWords(
        "Redis is out of memory",
        "Redis refuses new jobs, and an idle worker cannot take a job.",
        (
            "Raise maxmemory, with CONFIG SET or at your provider. Do not turn on eviction: it "
            "deletes jobs.",
            "Or free memory: delete old completed jobs with queue.clean(), or keys that you no "
            "longer need.",
        ),
        ("Keep fewer finished jobs, with removeOnComplete, and alert on Redis's memory.",),
    ),
    "save-failed": FaultWords(
        "Redis cannot save to disk, and refuses writes",
        "No worker can take or finish a job (MISCONF).",
        (
            "Free space on Redis's disk, or correct the error in its log. Redis takes writes "
            "again after its next successful save.",
        ),
    ),
    "too-few-replicas": FaultWords(
        "Redis has too few replicas, and refuses writes",
        "No worker can take or finish a job (NOREPLICAS).",
        (
            "Bring the replicas back, or find out why they lag.",
            "Or lower min-replicas-to-write, if no other node has become the primary. A failover "
            "can then lose jobs.",
        ),
    ),
    "replica": FaultWords(
        "Workers are connected to a read-only replica",
        "They cannot take or finish a job there. This often follows a failover.",
        (
            "Point the workers at the primary, and restart them.",
            "Or promote this server, if the primary is gone for good.",
        ),
        ("Connect workers to an address that follows a failover.",),
    ),
    "read-only": FaultWords(
        "PostgreSQL is read-only for the workers",
        "A read-only connection cannot take or finish a job.",
        (
            "Check the disk first: providers make a full database read-only. Then turn "
            "default_transaction_read_only off, and restart the workers.",
        ),
    ),
    "no-standby": FaultWords(
        "PostgreSQL is waiting for a synchronous standby",
        "A worker's commit does not return until the standby confirms it.",
        (
            "Bring the standby back.",
            "Or clear synchronous_standby_names, if no other server has become the primary. A "
            "failover can then lose jobs.",
        ),
    ),
    "disk-full": FaultWords(
        "Bunqueue's disk is full",
        "The broker cannot store new jobs or results.",
        (
            "Free space on the broker's disk. Do not restart the broker first: it would lose "
            "what it has not stored.",
        ),
    ),
    "storage-failed": FaultWords(
        "Bunqueue reports an error from its database",
        "Workers cannot take or finish jobs while the database refuses writes.",
        (
            "Read the error in the broker's log, and check that its PostgreSQL is up, writable "
            "and not full.",
        ),
    ),
}


def eviction_words(server: ServerFacts | None) -> str:
    """Empty unless the server has evicted a key."""
    if not (server and server.evicted_keys):
        return ""
    policy = one_line(server.eviction_policy or "", 40)
    now = f", and its maxmemory-policy is {'now ' * (policy == 'noeviction')}{policy}"
    evicted = count(server.evicted_keys, "key")
    return f"Redis has evicted {evicted} since it started{now if policy else ''}."


def at_risk_of_eviction(policy: str) -> str:
    if policy.startswith("volatile"):
        return "the locks of active jobs, which then run twice"
    return "jobs and their links, with no trace"
