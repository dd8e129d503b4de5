"""What a job's options add to a preview, on any broker."""

from collections.abc import Container

from bqflow_widget.actions.editing import UpdateData
from bqflow_widget.actions.js_json import stringify
from bqflow_widget.actions.retrying import Retry
from bqflow_widget.flow.retention import keeps_none
from bqflow_widget.flow.wording import listed, one_line
from bqflow_widget.protocols.action import ActionPlan


def note_common_options(plan: ActionPlan, known: Container[str]) -> None:
    """`known` are the options whose bearing on each action has been tried on the broker."""
    options, action = plan.job.options, plan.action
    if unknown := [one_line(name, 40) for name in options if name not in known]:
        plan.warnings.append(
            f"bqflow does not know the option {listed(unknown, 10)}, so this preview may miss "
            "its effect."
        )
    if isinstance(action, Retry):
        for option, ends in (("removeOnComplete", "succeeds"), ("removeOnFail", "fails again")):
            if keeps_none(options.get(option)):
                plan.effects.append(f"If the job {ends}, the broker deletes it ({option}).")
    if isinstance(action, UpdateData) and isinstance(limit := options.get("sizeLimit"), int):
        size = len(stringify(action.data).encode())
        if 0 < limit < size:
            plan.warnings.append(
                f"The new data takes {size:,} bytes, over its sizeLimit of {limit:,}. "
                "The broker does not check that on an update."
            )
