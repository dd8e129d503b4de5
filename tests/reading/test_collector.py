import gc

from tests.support.bunqueue import node
from tests.support.proxy import proxy_to


def test_it_runs_less_often_during_a_load_but_is_never_off_on_the_network(latest_bunqueue, connect):
    latest_bunqueue.push(node("root", node("a"), node("b")))
    usual, seen = gc.get_threshold(), []
    with proxy_to(latest_bunqueue.server.port) as proxy:
        proxy.on_request = lambda data: seen.append((data, gc.isenabled(), gc.get_threshold()))
        connect(proxy.url).flow("a")
    enabled, threshold = next(state for data, *state in seen if b"/jobs/root" in data)
    assert enabled
    assert threshold[0] > usual[0]
    assert gc.get_threshold() == usual
