from collections import Counter

from hypothesis import assume, given
from hypothesis import strategies as st

from bqflow_widget.flow.graph import Graph
from bqflow_widget.view.cards import card_of
from bqflow_widget.view.folding import MOST_CROSS_LINKS, MOST_OPENED, PAGE, SMALL, Folding
from tests.support.shapes import graphs, report, snapshot_of, steps


def titles(folding, graph):
    cards = [card_of(node, graph.jobs) for node in folding.view.nodes]
    return [f"{card.title} {card.badge}".strip() for card in cards]


def groups(folding):
    return [node for node in folding.view.nodes if node.is_group]


@given(graphs(), st.randoms(use_true_random=True))
def test_counts_add_up_whatever_is_opened(graph, random):
    folding = Folding(graph, [graph.snapshot.start])
    assert folding.view.shows(graph.snapshot.start)
    for _ in range(4):
        view = folding.view
        assert sorted(key for node in view.nodes for key in node.members) == sorted(graph.jobs)
        node_of = {key: node.id for node in view.nodes for key in node.members}
        assert all(view.shows(key) == (node_of[key] == key) for key in graph.jobs)
        assert len({node.id for node in view.nodes}) == len(view.nodes)
        counted = sum((Counter(card_of(n, graph.jobs).counts) for n in view.nodes), Counter())
        assert counted == Counter(job.state for job in graph.jobs.values())
        drawn = set(view.links)
        for source, target, kind in graph.edges:
            ends = node_of[source], node_of[target]
            assert ends[0] == ends[1] or (*ends, kind) in drawn

        wanted = [random.choice(list(graph.jobs))]
        folding.reveal(wanted[0])
        if groups(folding):
            wanted += folding.open(random.choice(groups(folding)).id)
        assert all(map(folding.view.shows, wanted))


@given(graphs())
def test_small_flows_show_every_job_and_large_ones_stay_light(graph):
    folding = Folding(graph, [graph.snapshot.start])
    if len(graph.jobs) <= SMALL:
        assert not groups(folding)
    assert len(folding.view.nodes) <= 60


@given(graphs(trees=True))
def test_a_tree_folds_the_same_without_its_short_cut(tree):
    indexed = Graph(tree.snapshot)
    indexed.tree = None
    assume(tree.tree is not None)  # A top job that is gone is not the root.
    focus = [tree.snapshot.start]
    assert Folding(tree, focus).view == Folding(indexed, focus).view


def test_the_paths_to_the_blocker_and_the_pasted_job_stay_open():
    graph = Graph(report())
    assert titles(Folding(graph, ["fetch-87-93", "fetch-3-5"]), graph) == [
        *["report", "region", "fetch", "fetch ×99"],
        *["region", "fetch", "fetch ×99", "region ×97"],
    ]


def test_a_long_chain_folds_around_its_blocker():
    graph = Graph(steps(10_000, failed=6_000))
    folding = Folding(graph, ["step-6000"])
    assert [node.members[0] for node in folding.view.nodes] == [
        f"step-{n}" for n in (0, 1, 5999, 6000, 6001, 6002)
    ]
    assert [len(node.members) for node in groups(folding)] == [5998, 3998]


def test_a_group_opens_in_pages_with_the_urgent_first():
    graph = Graph(report())
    folding = Folding(graph)
    (group,) = groups(folding)
    page = folding.open(group.id)
    assert len(page) == PAGE
    assert page[:3] == ["region-87", "region-0", "region-1"]
    assert folding.open(group.id)[0] == "region-19"
    folding.close_pages()
    assert groups(folding) == [group]


def test_paging_through_a_huge_group_keeps_the_view_light():
    graph = Graph(snapshot_of({"top": None} | {f"leaf-{n}": "top" for n in range(1000)}))
    folding = Folding(graph)
    seen = set()
    for _ in range(1000 // PAGE):
        seen.update(folding.open(groups(folding)[0].id))
        assert len(folding.view.nodes) <= MOST_OPENED + 2
    assert len(seen) == 1000


def test_a_change_of_states_folds_the_same():
    folding = Folding(Graph(report(9, 10, "fetch-7-3")), ["fetch-7-3"])
    folding.open(groups(folding)[-1].id)
    before = folding.view
    folding.update(Graph(report(9, 10, "fetch-2-2")))
    assert folding.view == before


def test_jobs_may_come_and_go():
    folding = Folding(Graph(report(9, 10, "fetch-7-3")), ["fetch-7-3"])
    smaller = Graph(report(5, 10, None))
    folding.update(smaller)
    assert {key for node in folding.view.nodes for key in node.members} == set(smaller.jobs)


def test_a_job_cannot_take_the_id_of_a_group():
    parents = {"top": None} | {f"leaf-{n}": "top" for n in range(50)}
    (group,) = groups(Folding(Graph(snapshot_of(parents))))
    view = Folding(Graph(snapshot_of(parents | {group.id: "top"})), [group.id]).view
    assert len({node.id for node in view.nodes}) == len(view.nodes) == 3


def test_a_thicket_of_links_is_cut_and_counted():
    keys = [f"job-{n}" for n in range(SMALL)]
    after = {key: [other for other in keys if other != key] for key in keys}
    view = Folding(Graph(snapshot_of(dict.fromkeys(keys), after))).view
    assert len(view.links) == MOST_CROSS_LINKS + SMALL - 1
    assert len(view.links) + view.links_left_out == SMALL * (SMALL - 1)
