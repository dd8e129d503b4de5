"""One pending job is judged for all that are like it."""

from datetime import UTC, datetime, timedelta
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.job import PENDING, Job
from bqflow_widget.flow.snapshot import Facts, JobFacts, QueueFacts, Rules, Snapshot, Source, Worker

NOW = datetime(2026, 1, 1, tzinfo=UTC)
TIMES = st.none() | st.sampled_from([NOW + timedelta(minutes=n) for n in (-5, 5, 500)])
LEAVES = st.fixed_dictionaries(
    {
        "state": st.sampled_from([*sorted(PENDING), "delayed", "delayed"]),
        "queue": st.sampled_from("aab"),
        "attempts": st.integers(0, 1),
        "due_at": TIMES,
        "retry_at": st.none() | TIMES,
        "heartbeat_at": TIMES,
    }
)
OWN = st.none() | st.sampled_from(
    [JobFacts(ahead=3), JobFacts(lost=True), JobFacts(group_paused=True), JobFacts(lease_lost=True)]
)
QUEUES = st.builds(
    QueueFacts,
    paused=st.sampled_from([False, False, True, None]),
    workers=st.sampled_from([(Worker(id="w"),), (), None]),
    stall_after=st.just(timedelta(seconds=30)),
)


@given(st.lists(st.tuples(LEAVES, OWN), min_size=8, max_size=16), QUEUES, QUEUES)
def test_the_verdict_is_that_of_judging_each_job(leaves, a, b):
    keys = tuple(f"j{n}" for n in range(len(leaves)))
    links = {"children": keys, "depends_on": keys}
    jobs = {"P": Job(key="P", id="P", state="waiting-children", created_at=NOW, **links)}
    known = {}
    for key, (fields, own) in zip(keys, leaves, strict=True):
        jobs[key] = Job(key=key, id=key, parent="P", **fields)
        known.update({key: own} if own else {})
    snapshot = Snapshot(
        source=Source(kind="Test", address="", rules=Rules(blocked_lifetime=timedelta(hours=1))),
        captured_at=NOW,
        root="P",
        start="P",
        jobs=jobs,
        facts=Facts(queues={"a": a, "b": b}, jobs=known),
    )
    with patch("bqflow_widget.flow.verdict.pending_blockers.evidence_key", lambda _, job: job.key):
        singly = Analysis(snapshot).verdict
    assert Analysis(snapshot).verdict == singly
