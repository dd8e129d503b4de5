"""A replay repeats no finished work, and everyone sees that it was made."""

import os
import signal

import pytest

import bqflow_widget as bq
from bqflow_widget.api.broker import replayer
from bqflow_widget.api.replaying import checked_replay_options
from bqflow_widget.brokers.bullmq.addition import Addition
from bqflow_widget.brokers.bunqueue import creator as bunqueue_creator
from tests.actions.incidents.test_replay import by_name
from tests.support.bullmq import driving, node, redis_cluster
from tests.support.bunqueue import driven_bunqueue, eventually


def failed_order(site, **options):
    children = site.node("charge", **options), site.node("label")
    site.add(site.node("order", *children, queue="p", **options))
    site.driver.drain("q", {"charge": "card declined"})
    return site.broker.flow("order", "p")


def mend(site):
    site.broker.job("charge", "q").retry(confirm=True)
    site.work_until(lambda: site.state("charge") in ("completed", None), "q")
    eventually(lambda: site.state("order", "p") == "waiting")


def test_a_second_replay_is_refused_on_any_connection_and_from_a_file(every_site, tmp_path):
    site, other = every_site, every_site.connect()
    old = failed_order(site, removeOnComplete=True)
    saved = bq.load(old.save(tmp_path / "old.json"))
    first = site.broker.replay(old, confirm=True).root
    # The copy finishes, and its root goes.
    site.work_until(lambda: site.state(site.ids([first])[0], "p") is None, "qp")
    for flow in (old, saved, other.flow("order", "p")):
        with pytest.raises(bq.ActionRefused, match=f"(?s){first}.*again=True"):
            other.replay(flow, confirm=True)
    second = other.replay(saved, again=True, confirm=True)
    assert any(first in note for note in second.notes)
    now = site.broker.refresh(old)
    assert [each.key for each in now.why().replays] == [first, second.root]
    assert bq.load(now.redact().save(tmp_path / "now.json")).replaced_by == second.root
    assert now.jobs == old.jobs
    assert other.flow(second.root).replaced_by is None


def test_of_two_replays_at_once_one_is_made(every_site, monkeypatch):
    site, old, rival = every_site, failed_order(every_site), every_site.connect()
    create = site.broker._creator.create

    def overtaken(plan, write):
        rival.replay(old, confirm=True)
        return create(plan, write)

    monkeypatch.setattr(site.broker._creator, "create", overtaken)
    with pytest.raises(bq.ActionRefused, match="just replayed"):
        site.broker.replay(old, confirm=True)
    assert [flow.root for flow in rival.flows()] == [rival.refresh(old).replaced_by]


@pytest.mark.parametrize("options", [{}, {"removeOnComplete": True}], ids=["kept", "removed"])
def test_work_that_succeeded_after_the_reading_is_not_done_again(site, options):
    old, broker = failed_order(site, **options), site.broker
    previewed = replayer(broker, old, checked_replay_options(old, None, None, True, None))
    assert previewed.preview().allowed
    mend(site)
    with pytest.raises(bq.ActionRefused, match="charge succeeded"):
        previewed.send(True)
    for _ in range(2):
        with pytest.raises(bq.ActionRefused, match="charge succeeded"):
            broker.replay(old, unfinished_only=True, confirm=True)
    assert len(broker.flows()) == 1
    with pytest.raises(bq.ConfirmationRequired, match="may still run order"):
        broker.replay(old, unfinished_only=True)
    assert set(by_name(broker, broker.replay(old, unfinished_only=True, confirm=True))) == {"order"}


def test_a_flow_that_may_have_finished_and_removed_itself_is_not_replayed_unasked(site):
    old = failed_order(site, removeOnComplete=True)
    mend(site)
    site.work_until(lambda: site.state("order", "p") is None, "p")
    with pytest.raises(bq.ActionRefused, match=r"may mean success|succeeded"):
        site.broker.replay(old, unfinished_only=True, confirm=True)


def test_a_replaced_flow_needs_nobody_and_is_not_retried(site):
    old, broker = failed_order(site), site.connect()
    planned = broker.repair(old)
    created = site.broker.replay(old, confirm=True)
    site.work_until(lambda: site.state(site.ids([created.root])[0], "p") == "completed", "qp")

    def check():
        verdict = broker.why("charge", "q")
        assert (verdict.replaced_by, [b.cause for b in verdict.blockers]) == (
            created.root,
            ["replaced"],
        )
        assert not any(remedy.action or remedy.replay for remedy in verdict.blockers[0].remedies)
        assert [group.status for group in broker.flows().groups] == ["done"]
        paged = broker.flows(status=("stuck", "failed"))
        assert (len(paged), paged.complete) == (0, True)
        repair = broker.repair(broker.find(state="failed"))
        assert not repair.steps
        assert [each.kind for each in repair.skipped if created.root in each.reason] == ["replaced"]
        with pytest.raises(bq.ActionRefused, match=created.root):
            broker.job("charge", "q").retry(confirm=True)

    check()
    assert [step.outcome for step in planned.run(confirm=True).steps] == ["refused"]
    with pytest.raises(bq.FlowFailed):
        broker.wait_until_done(old)
    if broker.remove_flow(old, confirm=True).kept:
        check()
    with pytest.raises(bq.ActionRefused, match=created.root):
        broker.replay(old, confirm=True)


def test_a_later_flow_with_the_same_ids_is_not_taken_for_replayed(bull_site):
    broker, old = bull_site.broker, failed_order(bull_site)
    broker.remove_flow(broker.flow(broker.replay(old, confirm=True).root), confirm=True)
    broker.remove_flow(old, confirm=True)
    later = failed_order(bull_site)
    assert later.replaced_by is None
    assert broker.replay(later, confirm=True).root


def test_the_mark_outlasts_a_restart_and_is_not_among_the_jobs(tmp_path):
    def run(work):
        with (
            driven_bunqueue(flags=("--data-path", str(tmp_path / "jobs.db"))) as driver,
            bq.connect(driver.url, tcp=driver.tcp, writable=True) as broker,
        ):
            return work(broker)

    def replay(broker):
        job = {"name": "a", "queueName": "q", "opts": {"jobId": "a", "durable": True}}
        return broker.replay(broker.flow(broker.add(job).root), confirm=True).root

    copy = run(replay)
    assert run(lambda broker: (broker.flow("a").replaced_by, len(broker.find("a")))) == (copy, 2)


def test_on_a_cluster_the_mark_is_in_the_slot_of_its_queue():
    with redis_cluster() as servers, driving(servers[0], 6, prefix="plain", cluster=True) as bull:
        bull.add(node("P", node("A", queue="{a}work"), queue="{a}top"))
        broker = bull.connect(writable=True)
        old = broker.flow("P", "{a}top")
        assert broker.replay(old, confirm=True).root == broker.refresh(old).replaced_by


@pytest.mark.parametrize("moment", ["before the reply", "after the reply"])
def test_an_interrupt_leaves_a_true_record(site, monkeypatch, moment):
    old, (wire, broker) = failed_order(site), site.wired()

    def interrupt(*_):
        raise KeyboardInterrupt

    def on_request(data):
        if any(command in data for command in (b"PUSHF", b"addParentJob", b"add_flow")):
            os.kill(os.getpid(), signal.SIGINT)
            return "hang"
        return None

    if moment == "before the reply":
        wire.on_request = on_request
    else:
        monkeypatch.setattr(Addition, "_read_back", interrupt)
        monkeypatch.setattr(bunqueue_creator, "created_from", interrupt)
    with pytest.raises(KeyboardInterrupt):
        broker.replay(old, confirm=True)
    (entry,) = broker.record
    assert entry.outcome == "done"
    assert site.broker.refresh(old).replaced_by in entry.message


def test_a_repair_says_nothing_of_the_replayed_flows_that_its_list_left_out(site):
    site.broker.replay(failed_order(site), confirm=True)
    site.add(site.node("other", site.node("x", queue="elsewhere"), queue="p"))
    site.driver.drain("elsewhere", {"x": "ECONNRESET"})
    flows = site.broker.flows()
    assert [note.code for note in flows.notes] == ["replaced"]
    repair = site.broker.repair(flows.groups[0])
    assert (site.ids(step.key for step in repair.steps), repair.preview.warnings) == (["x"], ())
