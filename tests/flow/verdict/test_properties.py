"""Properties of findings and verdicts that need no broker."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from msgspec.structs import replace

from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.cycles import find_cycles
from bqflow_widget.flow.findings import find_faults
from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.verdict.diagnosis import diagnose
from bqflow_widget.flow.verdict.error_groups import group_by_error
from tests.support.shapes import graphs, snapshot_of, steps


def group_sizes(*errors):
    jobs = [Job(key=f"j{n}", id=f"j{n}", state="failed", error=e) for n, e in enumerate(errors)]
    return [len(group) for group in group_by_error(jobs).values()]


@pytest.mark.parametrize(
    "pair",
    [
        ("connect ETIMEDOUT 10.0.0.7:443", "connect ETIMEDOUT 10.0.3.19:443"),
        (
            "no row 0199a1b2-7c3d-7eff-8abc-def012345678",
            "no row abcdefab-cdef-4bcd-8fab-abcdefabcdef",
        ),
        ("cannot mail ann@example.com", "cannot mail bo.li@example.org"),
        ("user 'ann' is locked", "user 'bo' is locked"),
        ("HTTP 503 for /shops/17", "HTTP 503 for /shops/404"),
        ("order_77 is late", "order_1024 is late"),
    ],
)
def test_errors_that_differ_in_a_value_are_alike(pair):
    assert group_sizes(*pair) == [2]


@pytest.mark.parametrize(
    "pair",
    [
        ("Request failed with status code 500", "Request failed with status code 404"),
        ("429 Too Many Requests", "503 Too Many Requests"),
        ("ECONNRESET", "ECONNREFUSED"),
    ],
)
def test_errors_that_differ_in_kind_stay_apart(pair):
    assert group_sizes(*pair) == [1, 1]


def test_a_few_repeated_texts_stay_apart():
    assert group_sizes(*["exit code 1", "exit code 137"] * 3) == [3, 3]


@given(st.lists(st.tuples(*[st.sampled_from("abcdefg")] * 2), max_size=12, unique=True))
def test_cycles_are_the_jobs_that_reach_each_other(links):
    before, after = {}, {}
    for waiter, needed in links:
        before.setdefault(waiter, []).append(needed)
        after.setdefault(needed, []).append(waiter)
    reach = set(links)
    for _ in range(3):
        reach |= {(a, d) for a, b in reach for c, d in reach if b == c}
    groups = {tuple(sorted(b for a, b in reach if a == key and (b, a) in reach)) for key in before}
    assert find_cycles(before, after) == sorted(groups - {()})


@given(graphs())
def test_any_graph_has_a_verdict_that_names_its_own_jobs(graph):
    analysis = Analysis(graph.snapshot)
    verdict = analysis.verdict
    assert bool(verdict.blockers) == (verdict.status != "done")
    assert sum(verdict.counts.values()) == len(graph.jobs)
    named = [key for each in (*verdict.blockers, *analysis.findings) for key in each.keys]
    assert set(named) <= set(graph.jobs)
    assert analysis.complete or verdict.status != "running"


def test_a_long_chain_needs_no_recursion():
    (blocker,) = Analysis(steps(5000, failed=3)).verdict.blockers
    assert blocker.keys == ("step-3",)


def test_a_verdict_holds_nothing_that_a_terminal_would_act_on():
    hostile = "\x1b[2J\u202e\x07"
    snapshot = snapshot_of(
        {"P": None, "A": "P", "B": "P"},
        states={"P": "waiting-children", "A": "failed", "B": "waiting"},
        name=dict.fromkeys("PAB", hostile),
        queue=dict.fromkeys("PAB", hostile),
        error={"A": hostile},
    )
    assert str(Analysis(snapshot).verdict).replace("\n", "").isprintable()


@given(graphs() | graphs(trees=True))
def test_the_short_cut_for_trees_agrees_with_the_indexes(graph):
    indexed = Graph(graph.snapshot)
    indexed.tree = None
    assert (graph.cycles, graph.last_jobs) == (indexed.cycles, indexed.last_jobs)
    for key in [*graph.jobs, "unread"]:
        assert list(graph.before(key)) == list(indexed.before(key))
        assert list(graph.after(key)) == list(indexed.after(key))


@given(graphs(trees=True), st.randoms(use_true_random=True))
def test_a_tree_has_the_same_findings_without_its_short_cut(graph, random):
    def with_some_children_let_go(job):
        awaited = tuple(key for key in job.depends_on if random.random() < 0.8)
        return replace(job, depends_on=awaited)

    jobs = {key: with_some_children_let_go(job) for key, job in graph.jobs.items()}
    snapshot = graph.snapshot.model_copy(update={"jobs": jobs})
    tree, indexed = Graph(snapshot), Graph(snapshot)
    indexed.tree = None
    assume(tree.tree is not None)
    assert find_faults(tree, diagnose(tree, True)) == find_faults(indexed, diagnose(indexed, True))
