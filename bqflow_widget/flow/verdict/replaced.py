"""The verdict on a flow that a replay has taken the place of."""

from bqflow_widget.flow.job import PENDING
from bqflow_widget.flow.replays import replayed_as
from bqflow_widget.flow.snapshot import Snapshot
from bqflow_widget.flow.verdict.headlines import summary_words
from bqflow_widget.flow.verdict.values import Blocker, Remedy, Verdict
from bqflow_widget.flow.wording import one_line, sentences, some_jobs, tally


def with_replays(verdict: Verdict, snapshot: Snapshot) -> Verdict:
    """The status stays true of the old flow, but nothing is advised that would finish it."""
    replays = snapshot.replays
    replayed = f"The flow was {replayed_as(replays)}"
    if verdict.status in ("done", "running"):
        said = f"{replayed}, so its work is done twice." if verdict.blockers else f"{replayed}."
        no_advice = {"remedies": (), "hint": ""}
        return verdict.model_copy(
            update={
                "replays": replays,
                "detail": sentences(verdict.detail, said),
                "hint": "",
                "summary": sentences(verdict.summary, said),
                "blockers": tuple(each.model_copy(update=no_advice) for each in verdict.blockers),
            }
        )
    evidence = [f"What stopped the old flow: {verdict.blockers[0].message}"]
    remedies = [Remedy(text=f"Open the new flow, {one_line(replays[-1].key, 200)}.")]
    if moving := [job for job in snapshot.jobs.values() if job.state in PENDING or job.retry_at]:
        evidence.append(f"The old flow may still run {some_jobs(moving)}.")
        remedies.append(Remedy(text="Remove the old flow, so that no work is done twice."))
    blocker = Blocker(
        cause="replaced",
        keys=tuple(dict.fromkeys(key for each in verdict.blockers for key in each.keys)),
        message=replayed,
        needs_person=False,
        evidence=tuple(evidence),
        remedies=tuple(remedies),
    )
    headline = "A replay has replaced this flow"
    counts = f"Jobs: {tally(verdict.counts)}." if verdict.counts else ""
    return verdict.model_copy(
        update={
            "replays": replays,
            "headline": headline,
            "detail": f"{replayed}.",
            "hint": remedies[0].text,
            "summary": summary_words(headline, f"{replayed}.", counts),
            "blockers": (blocker,),
            "warnings": (),
            "expires_at": None,
        }
    )
