"""Causes that lie in the broker's server, and that no worker can cure."""

from datetime import timedelta

from bqflow_widget.flow.verdict.evidence import Evidence
from bqflow_widget.flow.verdict.pending_causes.causes import Causes, Explanation
from bqflow_widget.flow.verdict.queue_wording import PendingGroup
from bqflow_widget.flow.verdict.server_blockers import fault_remedies
from bqflow_widget.flow.verdict.server_wording import FAULT_WORDS, NO_EVICTION, eviction_words
from bqflow_widget.flow.verdict.values import Remedy
from bqflow_widget.flow.wording import one_line, sentences

CAUSES = Causes()

# Memory can hover at the limit, and let a job through now and then.
_LATELY = timedelta(seconds=5)


def _is_stopped_by_server(seen: Evidence) -> bool:
    """A fault that lets some writes through is blamed only for a job that is going nowhere."""
    server, movement = seen.facts.server, seen.movement
    if not (server and server.fault) or seen.own.lost:
        return False
    if server.stops_all:
        return True
    # A full Redis lets a busy worker finish its job and take the next, but refuses a stall check.
    is_full = server.fault == "memory-full"
    if seen.active:
        return seen.silent and (is_full or not seen.will_be_taken_over())
    if seen.not_due or seen.paused:
        return False
    if is_full and movement.holds_no_lease:
        return not movement.moved_within(min(movement.patience, _LATELY))
    return movement.is_idle or seen.has_no_worker()


@CAUSES.add("server", _is_stopped_by_server, stuck=True)
def _refusing_writes(group: PendingGroup) -> Explanation:
    server = group.facts.server
    assert server
    assert server.fault
    words = FAULT_WORDS[server.fault]
    remedies = fault_remedies(server.fault)
    if group.facts.workers == ():
        remedies.append(Remedy(text=f"Then check that a worker for {group.queue} is running."))
    elif not server.stops_all and server.fault != "replica":
        remedies.append(Remedy(text="If jobs still do not start after that, restart the workers."))
    return Explanation(
        words.headline,
        sentences(words.effect, f"{group.they('is', 'are')} held up."),
        [one_line(server.evidence, 400), group.load, group.workers, group.last_move],
        remedies,
        words.prevention,
    )


def _may_have_lost_stall_check(seen: Evidence) -> bool:
    """The stall check's key has a time to live, as locks have, so Redis evicts them together."""
    evicted = seen.facts.server and seen.facts.server.evicted_keys
    may_have_worker = seen.facts.workers != ()
    return bool(evicted and seen.silent and seen.facts.checks_stalls is False and may_have_worker)


@CAUSES.add("unknown", _may_have_lost_stall_check)
def _lock_evicted(group: PendingGroup) -> Explanation:
    return Explanation(
        f"{group.they('has lost its lock', 'have lost their locks')}, and Redis has evicted keys",
        "If Redis evicted the lock, the next check for stalled jobs runs the job again with no "
        "help. The record of the last check is gone too, so it is not known whether one will come.",
        [eviction_words(group.facts.server), group.workers],
        [
            Remedy(text="Look again after the workers' stalledInterval, 30 s by default."),
            Remedy(
                text="If nothing has changed, restart the workers, or start one without "
                "skipStalledCheck."
            ),
        ],
        [NO_EVICTION],
    )
