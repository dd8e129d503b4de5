"""Random flows on a real broker, which is the judge of verdicts and of writes."""

import random
from collections import Counter
from functools import partial
from itertools import count

import pytest

import bqflow_widget as bq
from tests.support.bullmq import node
from tests.support.bunqueue import eventually

QUEUES = ["a", "b", "c"]
POLICIES = [
    "failParentOnFailure",
    "continueParentOnFailure",
    "ignoreDependencyOnFailure",
    "removeDependencyOnFailure",
]
SETTLED = ("done", "failed")


def random_flows(rng, number, delay):
    """Gives the trees, and the errors of the jobs that are to fail."""
    ids, errors = count(), {}

    def tree(depth):
        job_id, options = f"j{next(ids)}", {}
        if depth and rng.random() < 0.5:
            options[rng.choice(POLICIES)] = True
        for name, value in [("priority", 2), ("attempts", 2), ("delay", delay)]:
            if rng.random() < 0.15:
                options[name] = value
        if depth and rng.random() < 0.1:
            options[rng.choice(["removeOnComplete", "removeOnFail"])] = True
        if rng.random() < 0.2:
            errors[job_id] = "boom"
        width = rng.randint(0 if depth else 1, 3) if depth < 2 else 0
        children = [tree(depth + 1) for _ in range(width)]
        return node(job_id, *children, queue=rng.choice(QUEUES), **options)

    return [tree(0) for _ in range(number)], errors


def key_of(bull, tree):
    return bull.key(tree["opts"]["jobId"], tree["queueName"])


def run_to_rest(bull, queues):
    bull.work(*queues, concurrency=10)
    eventually(lambda: not bull.has_pending(queues), 60)
    bull.stop_workers(force=False)


def root_state(bull, tree):
    return bull.state(tree["opts"]["jobId"], tree["queueName"])


@pytest.mark.parametrize("seed", [0, 5, 7])
def test_verdict_against_version_5(bull5, seed):
    """The trials in benchmarks/ run version 6."""
    bull = bull5
    rng = random.Random(seed)
    trees, errors = random_flows(rng, 40, delay=1)
    bull.add(*trees)
    for _ in range(8):
        bull.drain(rng.choice(QUEUES), errors, most=rng.randint(5, 40))
    served = QUEUES[: 3 if seed % 3 == 0 else 2]
    if seed % 3 == 2:
        bull.on_queue("c", "pause")
    for queue in served:
        bull.idle_worker(queue)
    broker = bull.connect(writable=True)
    flows = [broker.flow(key_of(bull, tree)) for tree in trees]
    assert not [f for flow in flows for f in flow.findings if f.severity == "error"]
    statuses = [flow.why().status for flow in flows]
    assert {"stuck", "running"} <= set(statuses) <= {"stuck", "running", *SETTLED}

    # Nothing fails from here on, so only what the verdict could see decides.
    run_to_rest(bull, served)
    for tree, flow, status in zip(trees, flows, statuses, strict=True):
        state = root_state(bull, tree)
        if status == "stuck":
            assert state != "completed", flow.why()
        elif status == "running":
            blockers = [flow.jobs[key] for blocker in flow.why().blockers for key in blocker.keys]
            states = {bull.state(job.id, job.queue) for job in blockers}
            assert states <= {"completed", "failed", "unknown"}, flow.why()
            assert state == "completed" or has_trouble_ahead(flow, served), flow.why()
        else:
            assert state == {"done": "completed", "failed": "failed"}[status]

    # The remedies, followed in order, finish every flow for which they name an action.
    if seed % 3 == 2:
        bull.on_queue("c", "resume")
    for _ in range(8):
        run_to_rest(bull, QUEUES)
        remedies = [first_action(broker.flow(key_of(bull, tree))) for tree in trees]
        for remedy in filter(None, remedies):
            getattr(broker.job(remedy.key), remedy.action)(confirm=True)
        if not any(remedies):
            break
    assert Counter(root_state(bull, tree) for tree in trees)["completed"] >= 38


def first_action(flow):
    remedies = [remedy for blocker in flow.why().blockers for remedy in blocker.remedies]
    return next((remedy for remedy in remedies if remedy.action and remedy.ready), None)


def has_trouble_ahead(flow, served):
    """A later step has no worker, or a parent that was released early may outrun its children."""
    return any(
        job.queue not in served
        if job.state == "waiting-children"
        else "continueParentOnFailure" in job.policies and (job.error or job.pending_failure)
        for job in flow.jobs.values()
    ) or any(job.state == "missing" and job.error for job in flow.jobs.values())


ACTIONS = {
    "retry": {"confirm": True},
    "remove": {"confirm": True},
    "remove_child_dependency": {"confirm": True},
    "remove_unprocessed_children": {"confirm": True},
    "promote": {},
    "change_priority": {"priority": 0},
    "change_delay": {"delay": 1},
    "resume_queue": {},
}


def reuse_an_id(bull, rng, turn):
    """Now and then removes a completed child, and gives its id to a job of a new flow."""
    if turn % 10 != 5:
        return
    if done := sorted(bull.delivered()):
        queue, job_id = (key := rng.choice(done)).split(":")[-2:]
        if bull.state(job_id, queue) == "completed" and not bull.has_children(key):
            bull.on_queue(queue, "remove", job_id)
            bull.add(node(f"j-new-{turn}", node(job_id, queue=queue), queue=queue))


@pytest.mark.parametrize("seed", range(2))
def test_no_action_strands_or_loses_a_job(bull, seed):
    rng = random.Random(seed)
    trees, errors = random_flows(rng, 25, delay=600_000)
    bull.add(*trees)
    broker = bull.connect(writable=True)
    done = Counter()
    for turn in range(250):
        queue = rng.choice(QUEUES)
        if turn % 25 == 0:
            bull.drain(queue, errors, most=12)
        if turn % 40 == 20:
            bull.on_queue(queue, "resume" if bull.on_queue(queue, "isPaused") else "pause")
        reuse_an_id(bull, rng, turn)
        before = bull.job_keys()
        job = broker.job(rng.choice(sorted(before)))
        action = rng.choice([name for name in ACTIONS if not job.why_not(name)])
        arguments = {name: v for name, v in ACTIONS[action].items() if name != "confirm"}
        preview = job.preview(action, **arguments)
        try:
            getattr(job, action)(**ACTIONS[action])
        except bq.ActionRefused:
            assert (preview.allowed, bull.job_keys()) == (False, before)
            continue
        done[action] += 1
        assert before - bull.job_keys() == set(preview.removes)
        # On PostgreSQL, a parent that is released keeps its own delay.
        released = {broker.job(key).seen.state for key in preview.releases}
        assert released <= {"waiting", *["prioritized", "delayed"] * (bull.storage == "postgres")}
    assert len(done) >= 6
    assert_nobody_is_stranded(bull)


def test_a_removal_from_a_stale_reading_takes_only_what_was_shown(latest_bull):
    bull, rng = latest_bull, random.Random(0)
    trees, errors = random_flows(rng, 30, delay=600_000)
    bull.add(*trees)
    for queue in QUEUES[:2]:
        bull.drain(queue, errors | {f"j{n}": "boom" for n in range(0, 200, 3)})
    looking, acting = bull.connect(writable=True), bull.connect(writable=True)
    removals = []
    for tree in trees:
        flow = looking.flow(key_of(bull, tree))
        if action := rng.choice([None, "remove", "remove_unprocessed_children"]):
            job = looking.job(flow.root)
            removals.append((getattr(job, action), job.preview(action)))
        else:
            with pytest.raises(bq.ConfirmationRequired) as asked:
                looking.remove_flow(flow)
            removals.append((partial(looking.remove_flow, flow), asked.value.preview))
    for key in sorted(bull.job_keys()):
        job = acting.job(key)
        if job.preview("retry").allowed:
            job.retry(confirm=True)
        elif job.seen.state == "waiting-children" and rng.random() < 0.3:
            parent = {"id": job.seen.id, "queue": bull.qualified(job.seen.queue)}
            bull.on_queue("a", "add", "late", {}, {"parent": parent})
    outcomes = Counter()
    for removal, preview in [each for each in removals if each[1].allowed]:
        before, shown = bull.job_keys(), preview.removes
        try:
            removal(confirm=True)
            outcomes["done"] += 1
        except bq.ActionRefused as refusal:
            outcomes[type(refusal).__name__] += 1
            shown = ()
        assert before - bull.job_keys() <= set(shown)
    assert outcomes["done"], outcomes
    assert outcomes["ConfirmationRequired"], outcomes
    assert_nobody_is_stranded(bull)


def assert_nobody_is_stranded(bull):
    for queue in QUEUES:
        if bull.on_queue(queue, "isPaused"):
            bull.on_queue(queue, "resume")
    while any(delayed_or_ready(bull, queue) for queue in QUEUES):
        for queue in QUEUES:
            bull.on_queue(queue, "promoteJobs")
            bull.drain(queue)
    for key in bull.job_keys():
        queue, job_id = key.split(":")[-2:]
        state = bull.state(job_id, queue)
        assert state in ("completed", "failed", "waiting-children"), key
        if state == "waiting-children":
            awaited = bull.call(job_id, "getDependencies", queue=queue)["unprocessed"]
            assert awaited, key
            for *_, below, child in (child.split(":") for child in awaited):
                assert bull.state(child, below) in ("failed", "waiting-children"), key


def delayed_or_ready(bull, queue):
    return bull.on_queue(queue, "getJobCountByTypes", "waiting", "prioritized", "delayed")
