"""Keeps an action on a replayed flow from repeating the work of its copy."""

from collections.abc import Sequence

from bqflow_widget.actions.running import Promote, Retry
from bqflow_widget.errors import ActionRefused
from bqflow_widget.flow.replays import replayed_as
from bqflow_widget.flow.wording import named
from bqflow_widget.protocols.action import ActionPlan
from bqflow_widget.protocols.reading import Reader


def refusals_for_replays(plans: Sequence[ActionPlan], reader: Reader) -> list[ActionRefused | None]:
    """A retry is refused. A plan that hastens or releases a job gets a warning."""
    running = [p for p in plans if isinstance(p.action, Retry | Promote) or p.releases]
    found = reader.replays([plan.job for plan in running]) if running else {}
    refusals = {}
    for plan in running:
        if replays := found.get(plan.job.key):
            said = f"The flow of {named(plan.job)} was {replayed_as(replays)}."
            if isinstance(plan.action, Retry):
                refusals[id(plan)] = ActionRefused(
                    f"{said} A retry would repeat the new flow's work: repair that flow instead."
                )
            else:
                plan.warnings.append(f"{said} What runs in the old flow is done twice.")
    return [refusals.get(id(plan)) for plan in plans]
