"""The verdict on a flow that a replay has taken the place of."""

from bqflow_widget.flow.job import PENDING
from bqflow_widget.flow.replays import replayed_as
from bqflow_widget.flow.snapshot import Snapshot
from bqflow_widget.flow.verdict.values import Blocker, Remedy, Verdict
from bqflow_widget.flow.wording import one_line, some_jobs, tally


def with_replays(verdict: Verdict, snapshot: Snapshot) -> Verdict:
    """The status stays true of the old flow, but nothing is advised that would finish it."""
    replays, name = snapshot.replays, one_line(snapshot.jobs[snapshot.root].label, 60)
    replayed = replayed_as(replays)
    if verdict.status in ("done", "running"):
        twice = ", so its work is done twice" * (verdict.status == "running")
        summary = f"{verdict.summary} It was {replayed}{twice}."
        blockers = tuple(each.model_copy(update={"remedies": ()}) for each in verdict.blockers)
        return verdict.model_copy(
            update={"replays": replays, "summary": summary, "blockers": blockers}
        )
    evidence = [f"What stopped it: {verdict.blockers[0].message}"]
    remedies = [Remedy(text=f"Follow the new flow, {one_line(replays[-1].key, 200)}.")]
    if moving := [job for job in snapshot.jobs.values() if job.state in PENDING or job.retry_at]:
        evidence.append(f"The old flow may still run {some_jobs(moving)}.")
        remedies.append(Remedy(text="Remove the old flow, so that no work is done twice."))
    blocker = Blocker(
        cause="replaced",
        keys=tuple(dict.fromkeys(key for each in verdict.blockers for key in each.keys)),
        message=f"The flow was {replayed}",
        needs_person=False,
        evidence=tuple(evidence),
        remedies=tuple(remedies),
    )
    headline = f"{name} was {replayed}"
    return verdict.model_copy(
        update={
            "replays": replays,
            "headline": headline,
            "summary": f"{headline}. {tally(verdict.counts) or 'No job is left'}.",
            "blockers": (blocker,),
            "warnings": (),
            "expires_at": None,
        }
    )
