"""What is wrong is found without reading what is healthy, and agrees with opening each flow."""

import random

import pytest
from click.testing import CliRunner

from bqflow_widget.api.flow import analysis_of
from bqflow_widget.cli import main
from bqflow_widget.flow.summary import summary_of
from bqflow_widget.protocols.task import Task
from bqflow_widget.reading.survey import survey
from tests.support import bunqueue
from tests.support.bullmq import node as bullmq_node
from tests.support.sites import Bunqueue

PATIENCE = 3600
FAR_OFF = 10.5 * 86_400_000
ALARMING = ("stuck", "failed")
POLICIES = [{}, {}, {"failParentOnFailure": True}, {"ignoreDependencyOnFailure": True}]


def serve(site, *queues):
    """Workers that take nothing, which within the patience is a healthy backlog."""
    if isinstance(site, Bunqueue):
        site.driver.register_worker(*queues)
    else:
        for queue in queues:
            site.driver.idle_worker(queue)


def pause(site, queue):
    if isinstance(site, Bunqueue):
        site.driver.send("Pause", queue=queue)
    else:
        site.driver.on_queue(queue, "pause")


def delete(site, job_id, queue):
    if isinstance(site, Bunqueue):
        site.driver.attempt("Cancel", id=job_id)  # On PostgreSQL, an awaited job is refused.
    else:
        site.driver.evict(site.key(job_id, queue))


def pairs(site, label, number, queue="q", parents="parents"):
    node = site.node
    return [
        node(f"{label}-{n}", node(f"{label}-{n}-a", queue=queue, name="a"), queue=parents)
        for n in range(number)
    ]


class Scenario:
    """Random flows and plain jobs in queues that are served, paused or without a worker."""

    SERVED = ("s1", "s2", "s3")
    QUEUES = (*SERVED, *SERVED, *SERVED, "paused", "unserved")

    def __init__(self, site, seed):
        self.site, self.random = site, random.Random(seed)
        self.queue_of, self.leaves, self.roots, self.plain = {}, [], [], []
        self._add(12)
        errors = {leaf: f"boom {len(leaf) % 2 * 'again'}" for leaf in self._some(self.leaves, 0.3)}
        for queue in self.random.sample(sorted(set(self.QUEUES)), 3):
            site.driver.drain(queue, errors)
        self.leaves.clear()
        self._add(12)
        site.add(*pairs(site, "early", 20, "s1", "s2"))
        for leaf in self._some([leaf for leaf in self.leaves if "-" in leaf], 0.15):
            delete(site, leaf, self.queue_of[leaf])
        site.add(*pairs(site, "late", 20, "s1", "s2"))
        self.roots += [
            site.key(f"{label}-{n}", "s2") for label in ("early", "late") for n in (0, 9)
        ]
        pause(site, "paused")
        serve(site, *self.SERVED, "paused")

    def _some(self, items, share):
        return [item for item in items if self.random.random() < share]

    def _add(self, number):
        for _ in range(number):
            name = f"j{len(self.queue_of)}"
            kind = self.random.choice(["plain", "tree", "tree", "tree", "chain"])
            if kind == "chain" and isinstance(self.site, Bunqueue):
                names = [name, f"{name}b", f"{name}c"]
                self.site.add(bunqueue.chain(*[self._job(each, 0) for each in names]))
            else:
                self.site.add(self._job(name, 0 if kind == "plain" else self.random.choice([1, 2])))
            keys = self.plain if kind == "plain" else self.roots
            keys.append(self.site.key(name, self.queue_of[name]))

    def _job(self, name, depth, **options):
        queue = self.queue_of[name] = self.random.choice(self.QUEUES)
        width = self.random.choice([1, 2]) if depth else 0
        children = [
            self._job(f"{name}-{n}", depth - 1, **self.random.choice(POLICIES))
            for n in range(width)
        ]
        if not children:
            self.leaves.append(name)
            options |= self.random.choice([{}, {}, {}, {"priority": 3}, {"delay": FAR_OFF}])
        return self.site.node(name, *children, queue=queue, **options)


def gist(flow):
    """A running flow's headline follows its queue's pace, which changes between readings."""
    return flow.status, flow.cause, flow.detail, flow.status == "running" or flow.headline


@pytest.mark.parametrize("seed", [1, 2])
def test_every_list_agrees_with_opening_each_flow(every_site, seed):
    made = Scenario(every_site, seed)
    broker = every_site.connect(patience=PATIENCE)

    def fresh(read, *arguments, **options):
        if isinstance(every_site, Bunqueue):  # It forgets a worker that sends no heartbeat.
            serve(every_site, *made.SERVED, "paused")
        return read(*arguments, **options)

    opened = {key: fresh(broker.flow, key) for key in (*made.roots, *made.plain)}
    truth = {key: gist(summary_of(analysis_of(opened[key]))) for key in made.roots}
    alarming = {key: said for key, said in truth.items() if said[0] in ALARMING}
    unknown = {key for key, said in truth.items() if said[0] == "unknown"}
    assert 2 < len(alarming) < len(truth) - 2

    def said(flows):
        return {flow.root: gist(flow) for flow in flows}

    assert truth.items() <= said(fresh(broker.flows)).items()
    found = fresh(broker.flows, ALARMING)
    assert said(found) == alarming
    assert {flow.root for flow in found.coverage.unjudged} == unknown
    assert found.complete == (not unknown)
    for queue in ("s3", "paused"):
        own = {key for key in truth if queue in {job.queue for job in opened[key].jobs.values()}}
        assert set(said(fresh(broker.flows, ALARMING, queue))) == own & set(alarming)
        present = {
            key
            for key in own
            if any(j.queue == queue and j.state != "missing" for j in opened[key].jobs.values())
        }
        listed = said(fresh(broker.flows, queue=queue))
        assert {key: truth[key] for key in present}.items() <= listed.items() <= truth.items()

    blocking = {
        (blocker.cause, key)
        for flow in opened.values()
        for blocker in flow.why().blockers
        for key in blocker.keys
        if blocker.needs_person
    }
    assert held_up(fresh(surveyed, broker)) == blocking

    overview = fresh(broker.overview)
    problems = [problem for problem in overview.problems if problem.cause != "unknown"]
    listed = {(problem.cause, key) for problem in problems for key in problem.keys}
    assert overview.complete
    assert {root for problem in problems for root in problem.roots} == set(alarming)
    # A parent that fails with its child is under the child's problem.
    assert {each for each in blocking if each[0] != "will-fail"} <= listed
    assert {each for each in listed if each[0] not in ("failed", "will-fail")} <= blocking


def surveyed(broker, **options):
    return survey(broker._backend, Task(), **options)


def held_up(found):
    return {
        (blocker.cause, key)
        for each in (*found.flows, *found.plain)
        for blocker in each.verdict.blockers
        for key in blocker.keys
        if blocker.needs_person
    }


def test_a_flow_that_is_stuck_behind_more_healthy_ones_than_the_limit_is_found(site):
    site.add(*pairs(site, "early", 60), *pairs(site, "odd", 1), *pairs(site, "late", 60))
    site.driver.fill("q", 200)
    delete(site, "odd-0-a", "q")
    serve(site, "q", "parents")
    broker = site.connect(patience=PATIENCE)
    stuck = broker.flows(ALARMING, limit=10)
    assert [(flow.root, flow.cause) for flow in stuck] == [
        (site.key("odd-0", "parents"), "missing")
    ]
    assert (stuck.complete, stuck.notes) == (True, ())
    everything = broker.flows(limit=10)
    assert (everything[0].root, everything.complete) == (stuck[0].root, False)
    found = surveyed(broker, limit=10)
    assert (len(found.flows), found.plain, found.notes) == (1, (), ())


def test_the_cron_check_passes_beside_more_healthy_plain_jobs_than_the_limit(site):
    site.driver.fill("q", 300)
    serve(site, "q")
    words = ["flows", site.driver.url, "--status=stuck,failed", "--limit=10", "--patience=3600"]
    assert CliRunner().invoke(main, words).exit_code == 0


def test_a_list_of_flows_points_to_problems_outside_them(site):
    site.add(site.node("mail-1", queue="mail"), site.node("fine", queue="served"))
    site.driver.drain("mail", {"mail-1": "boom"})
    site.driver.fill("thumbs", 3)
    serve(site, "served")
    broker = site.connect(patience=PATIENCE)
    for flows in (broker.flows(), broker.flows("stuck")):
        (note,) = flows.notes
        assert (len(flows), flows.complete, note.code) == (0, True, "outside-flows")
        assert [queue in note.message for queue in ("mail", "thumbs", "served")] == [1, 1, 0]
    assert broker.flows(queue="served").notes == broker.flows("stuck", "served").notes == ()


def test_a_queue_that_does_not_exist_is_not_called_healthy(site):
    site.add(*pairs(site, "flow", 1))
    for flows in (site.broker.flows(queue="tpyo"), site.broker.flows("stuck", "tpyo")):
        assert (flows.complete, [note.code for note in flows.notes]) == (False, ["no-queues"])


def test_old_failures_of_plain_jobs_do_not_hide_a_flows(site):
    site.add(*pairs(site, "flow", 1))
    site.driver.drain("q", {"flow-0-a": "boom"})
    site.add(*[site.node(f"plain-{n}") for n in range(30)])
    site.driver.drain("q", {f"plain-{n}": "bang" for n in range(30)})
    stuck, found = site.broker.flows("stuck", limit=5), surveyed(site.broker, limit=5)
    assert ([flow.root for flow in stuck], stuck.complete) == (
        [site.key("flow-0", "parents")],
        True,
    )
    assert (len(found.flows), [note.code for note in found.notes]) == (1, ["cap"])


def test_a_line_that_is_held_up_is_counted_past_the_limit(site):
    site.add(*pairs(site, "flow", 30))
    site.driver.fill("q", 100)
    previews = []
    found = surveyed(site.broker, limit=10, so_far=previews.append)
    assert found.notes == ()
    for each in (previews[-1], found):
        assert {cause for cause, _ in held_up(each)} == {"no-worker"}
        assert len(held_up(each)) + sum(unread.count for unread in each.unread) == 130
    assert [each.partial for each in (previews[-1], found)] == [True, False]
    stuck = site.broker.flows("stuck", limit=10)
    assert (10 <= len(stuck) < 30, stuck.complete) == (True, False)


def test_failures_are_shown_before_the_rest_is_read(site):
    site.add(site.node("mail-1", queue="mail"), *pairs(site, "flow", 1))
    site.driver.drain("mail", {"mail-1": "boom"})
    previews = []
    found = surveyed(site.broker, so_far=previews.append)
    assert held_up(previews[0]) == {("failed", site.key("mail-1", "mail"))}
    assert held_up(found) == held_up(previews[0]) | {("no-worker", site.key("flow-0-a"))}


def test_a_replayed_job_or_flow_is_no_longer_wrong(site):
    site.add(site.node("alone"), *pairs(site, "flow", 1))
    site.driver.drain("q", {"alone": "boom", "flow-0-a": "boom"})
    assert len(held_up(surveyed(site.broker))) == 2
    for key in (site.key("alone"), site.key("flow-0-a")):
        site.broker.replay(site.broker.flow(key), confirm=True)
    serve(site, "q", "parents")
    assert held_up(surveyed(site.connect(patience=PATIENCE))) == set()


def test_a_stalled_job_is_found_among_healthy_active_ones(latest_bull):
    latest_bull.add(
        *[bullmq_node(f"P{n}", bullmq_node(f"A{n}"), queue="parents") for n in range(3)]
    )
    taken = [latest_bull.take(skipStalledCheck=True) for _ in range(3)]
    latest_bull.unlock(latest_bull.key(taken[1]))
    stuck = latest_bull.connect().flows("stuck")
    assert [(flow.root[-1], flow.cause) for flow in stuck] == [(taken[1][-1], "stalled")]
    assert stuck.complete


def test_a_child_whose_parent_is_gone_leaves_the_answer_open(latest_bull):
    node = bullmq_node
    latest_bull.add(*[node(f"P{n}", node(f"A{n}"), queue="parents") for n in range(20)])
    latest_bull.evict(latest_bull.key("P10", "parents"))
    latest_bull.idle_worker()
    broker = latest_bull.connect(patience=PATIENCE)
    assert broker.why(latest_bull.key("A10")).status == "unknown"
    stuck = broker.flows("stuck")
    assert [flow.root for flow in stuck.coverage.unjudged] == [latest_bull.key("A10")]
    assert not stuck.complete
