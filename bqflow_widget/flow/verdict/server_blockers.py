"""What the state of the broker's server adds to the blockers of a flow."""

from collections.abc import Iterator, Sequence

from bqflow_widget.flow.snapshot import Finding, ServerFacts, ServerFault, Snapshot
from bqflow_widget.flow.verdict.server_wording import (
    FAULT_WORDS,
    NO_EVICTION,
    at_risk_of_eviction,
    eviction_words,
)
from bqflow_widget.flow.verdict.tracing import DependencyTrace
from bqflow_widget.flow.verdict.values import Blocker, Remedy
from bqflow_widget.flow.wording import one_line, sentences

_LIKE_AN_EVICTION = ("missing", "lost", "stranded", "stalled")


def fault_remedies(fault: ServerFault) -> list[Remedy]:
    texts = FAULT_WORDS[fault].remedies
    return [Remedy(text=text, alternative=place > 0) for place, text in enumerate(texts)]


def with_server_state(trace: DependencyTrace, blockers: Sequence[Blocker]) -> list[Blocker]:
    """Names evictions, and casts doubt on a flow that a fault has not stopped yet."""
    snapshot = trace.graph.snapshot
    known = [_with_evictions(blocker, snapshot) for blocker in blockers]
    if any(blocker.needs_person for blocker in known):
        return known
    for key, server in _servers(trace):
        if server.fault:
            words = FAULT_WORDS[server.fault]
            doubt = Blocker(
                cause="unknown",
                keys=(key,),
                message=words.headline,
                explanation=sentences(words.effect, "This flow has not stopped yet, but it may."),
                needs_person=False,
                evidence=(one_line(server.evidence, 400),) if server.evidence else (),
                remedies=tuple(fault_remedies(server.fault)),
                prevention=words.prevention,
            )
            return [doubt, *known]
    return known


def server_warnings(trace: DependencyTrace, blockers: Sequence[Blocker]) -> Iterator[Finding]:
    """What no blocker says already."""
    if not blockers:
        return
    servers = [server for _, server in _servers(trace)]
    said = {blocker.message for blocker in blockers}
    for fault in dict.fromkeys(server.fault for server in servers if server.fault):
        if (words := FAULT_WORDS[fault]).headline not in said:
            message = sentences(f"{words.headline}.", words.effect, words.remedies[0])
            yield Finding(code="server-fault", severity="warning", message=message)
    if any(NO_EVICTION in blocker.prevention for blocker in blockers):
        return
    for server in servers:
        if server.evicted_keys and (policy := server.eviction_policy or "") != "noeviction":
            risk = f"It can delete {at_risk_of_eviction(policy)}."
            message = sentences(eviction_words(server), risk, "Set the policy to noeviction.")
            yield Finding(code="keys-evicted", severity="warning", message=message)
            return


def _servers(trace: DependencyTrace) -> Iterator[tuple[str, ServerFacts]]:
    """Those with something to tell, each with an unfinished job that it holds."""
    snapshot = trace.graph.snapshot
    queues, seen = snapshot.facts.queues, set()
    if not any(q.server and (q.server.fault or q.server.evicted_keys) for q in queues.values()):
        return
    for job in (*trace.ends, *(snapshot.jobs[key] for key in trace.waiter)):
        if job.queue not in seen and (server := snapshot.facts.of(job)[0].server):
            seen.add(job.queue)
            yield job.key, server


def _with_evictions(blocker: Blocker, snapshot: Snapshot) -> Blocker:
    if blocker.cause not in _LIKE_AN_EVICTION:
        return blocker
    job = snapshot.jobs[blocker.keys[0]]
    # A flow's queues are on one server, and a job that is gone may have left no queue's name.
    relatives = (job, snapshot.jobs.get(job.parent or "", job), snapshot.jobs[snapshot.root])
    server = next(filter(None, (snapshot.facts.of(each)[0].server for each in relatives)), None)
    if not (server and (evicted := eviction_words(server))):
        return blocker
    if blocker.cause != "stalled" and (server.eviction_policy or "").startswith("volatile"):
        return blocker  # Such a policy spares every key of a job but its lock.
    update = {
        "explanation": sentences(blocker.explanation, evicted),
        "prevention": tuple(dict.fromkeys([*blocker.prevention, NO_EVICTION])),
    }
    return blocker.model_copy(update=update)
