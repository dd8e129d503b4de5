"""Causes for a queue whose handler calls rateLimit() and gives its job back, again and again."""

from datetime import timedelta

from bqflow_widget.flow.verdict.evidence import Evidence
from bqflow_widget.flow.verdict.pending_causes.causes import Causes, Explanation
from bqflow_widget.flow.verdict.queue_wording import PendingGroup
from bqflow_widget.flow.verdict.values import Remedy
from bqflow_widget.flow.wording import capitalised, count, span

CAUSES = Causes()

_LOOP = 3
# Nobody sets a limit this short, so a job that is taken sooner was taken in spite of the limit.
_AT_ONCE = timedelta(seconds=0.25)
_LIMITER = (
    "the option limiter, such as { max: 100, duration: 1000 }. "
    "BullMQ enforces rateLimit() only for a worker that has a limiter."
)


def _give_backs(seen: Evidence) -> int:
    activity = seen.facts.activity
    return activity.give_backs if activity and seen.movement.may_give_jobs_back else 0


def _ignores_limit(seen: Evidence) -> bool:
    limit, activity = seen.facts.rate_limit, seen.facts.activity
    if not (_give_backs(seen) and limit and activity and activity.retaken_after is not None):
        return False
    return activity.retaken_after < min(_AT_ONCE, limit.period)


@CAUSES.add(
    "rate-limited", lambda seen: _ignores_limit(seen) and _give_backs(seen) >= _LOOP, stuck=True
)
@CAUSES.add("unknown", lambda seen: _ignores_limit(seen) and _give_backs(seen) < _LOOP)
def _no_limiter(group: PendingGroup) -> Explanation:
    return Explanation(
        f"A worker of {group.queue} ignores rateLimit(), probably because it has no limiter",
        "A handler called rateLimit() and gave its job back, but a worker took a job again at "
        "once. Such a job can loop, or stay active until it stalls.",
        [_rounds(group), group.rate_limit, group.load, group.workers],
        [Remedy(text=f"Give every worker of {group.queue} {_LIMITER}")],
    )


@CAUSES.add("unknown", lambda seen: _give_backs(seen) >= _LOOP - 1)
def _limited_again(group: PendingGroup) -> Explanation:
    return Explanation(
        f"{capitalised(group.queue)} is rate-limited again and again, and finishes no job",
        "Its handler keeps calling rateLimit() and giving the job back. Either a worker has no "
        "limiter, or the service that the handler calls still refuses it.",
        [_rounds(group), group.rate_limit, group.load, group.workers],
        [
            Remedy(text=f"Check that every worker of {group.queue} has {_LIMITER}"),
            Remedy(text="Check the quota of the service that the handler calls."),
        ],
    )


def _rounds(group: PendingGroup) -> str:
    activity = group.facts.activity
    after = span((activity and activity.retaken_after) or timedelta())
    return (
        f"No job has finished in the last {count(_give_backs(group) + 1, 'attempt')}. "
        f"The latest began {after} after a job was given back."
    )
