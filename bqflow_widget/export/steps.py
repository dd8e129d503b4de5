"""A blocker's remedies as a list to read, where no button needs one for each job."""

from bqflow_widget.flow.verdict.values import Blocker


def steps_for(blocker: Blocker) -> list[str]:
    """Its hint stands for the same action on each of its jobs."""
    if not (blocker.hint and blocker.remedies):
        return [remedy.text for remedy in blocker.remedies]
    first, *others = blocker.remedies
    keys = set(blocker.keys)
    rest = [r.text for r in others if not (r.action and r.action == first.action and r.key in keys)]
    return [blocker.hint, *rest]
