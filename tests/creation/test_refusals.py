"""Bad input is refused before any request: `offline` has no broker to ask."""

import itertools
import re
from datetime import date

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bqflow_widget as bq
from bqflow_widget.brokers.bunqueue.dialect import DIALECT
from bqflow_widget.creation.plan import METHODS
from tests.creation.inputs import job, pushed

MIB = 2**20


def nested(levels, wrap, value):
    for _ in range(levels):
        value = wrap(value)
    return value


def containing_itself():
    node = job("p")
    node["children"] = [node]
    return node


TREES = {
    "children[2].opts.atempts: did you mean attempts?": job(
        "p", job("a"), job("b"), job("c", atempts=2)
    ),
    "opts.fail_parent_on_failure: did you mean failParentOnFailure?": job(
        "p", fail_parent_on_failure=True
    ),
    "opts.maxAttempts: did you mean attempts?": job("p", maxAttempts=2),
    "opts.zzz: unknown key; the known ones are jobId, priority": job("p", zzz=1),
    "queue: did you mean queueName?": {"name": "p", "queue": "q"},
    "childs: did you mean children?": job("p") | {"childs": []},
    "attempts: did you mean opts.attempts?": job("p") | {"attempts": 2},
    "name: is required": {"queueName": "q"},
    "name: cannot be empty": job(""),
    "name: has 258 characters; the limit is 256": job("😀" * 129),
    "name: this text holds half of a surrogate pair": job("\ud800"),
    'queueName: cannot hold " "': job("p", queue="my queue"),
    "queueName: the broker's HTTP routes cannot address": job("p", queue=".."),
    "expected a job (an object with a name and a queueName), got a list": [job("p")],
    "children: expected a list of jobs, got an object": job("p") | {"children": job("c")},
    "children[0]: expected a job": job("p", None),
    "children[0]: is the same object as the root": containing_itself(),
    "children[1]: is the same object as children[0]": job("p", *[job("c")] * 2),
    'opts.attempts: expected a whole number from 1 to 1,000, got the text "3"': job(
        "p", attempts="3"
    ),
    "opts.attempts: expected a whole number from 1 to 1,000, got true": job("p", attempts=True),
    "opts.priority: expected a whole number from -1,000,000 to 1,000,000, got 1.5": job(
        "p", priority=1.5
    ),
    "opts.delay: expected milliseconds from 0 to 31,536,000,000 (365 days), got -1": job(
        "p", delay=-1
    ),
    "opts.backoff.type: did you mean exponential?": job(
        "p", backoff={"type": "exponental", "delay": 1}
    ),
    "opts.backoff.delay: is required": job("p", backoff={"type": "fixed"}),
    "opts.removeOnComplete: expected true or false (Bunqueue keeps no count": job(
        "p", removeOnComplete=100
    ),
    "opts.repeat: a job in a flow cannot repeat": job("p", repeat={"every": 5}),
    "opts.deduplication: a job in a flow cannot be": job("p", deduplication={"id": "x"}),
    "opts.parent: links come from": job("p", parent={"id": "x"}),
    "opts.failParentOnFailure: a failure policy says": job("p", failParentOnFailure=True),
    "children[0].opts: failParentOnFailure and ignoreDependencyOnFailure exclude": job(
        "p", job("c", failParentOnFailure=True, ignoreDependencyOnFailure=True)
    ),
    "opts.priority: cannot be negative for a job in a group": job(
        "p", group={"id": "g"}, priority=-1
    ),
    'children[0].opts.jobId: "x" is also the id of the root': job(
        "p", job("c", jobId="x"), jobId="x"
    ),
    'opts.jobId: the id of a job in a flow cannot hold ":"': job("p", jobId="a:b"),
    "opts.jobId: expected text, got 7": job("p", jobId=7),
    "data: expected an object": job("p", data=[1]),
    "data.__parentId: keys that begin with __": job("p", data={"__parentId": "x"}),
    "data.ids[1]: 9007199254740992 is beyond 2**53 - 1": job("p", data={"ids": [1, 2**53]}),
    "data.n: a very large number is beyond": job("p", data={"n": 10**5000}),
    'data["a b"]: JSON has no nan': job("p", data={"a b": float("nan")}),
    "data.day: a value of type datetime.date is not JSON; use its isoformat()": job(
        "p", data={"day": date(2026, 1, 1)}
    ),
    "data.wait: a value of type numpy.timedelta64 is not JSON": job(
        "p", data={"wait": np.timedelta64(5, "s")}
    ),
    "opts.timeout: expected milliseconds": job("p", timeout=np.timedelta64(5, "s")),
    "data.rows: expected keys that are text, got 1": job("p", data={"rows": {1: 2}}),
    "data: is over the limit of 10 MiB": job("p", data={"s": "\n" * (5 * MIB)}),
}


@pytest.mark.parametrize("message", TREES)
def test_a_fault_is_named_with_its_path(offline, message):
    with pytest.raises(bq.InvalidInput, match="^" + re.escape(message)):
        offline.add(TREES[message])
    assert offline.record[-1].outcome == "refused"


@pytest.mark.parametrize(
    ("message", "method", "arguments"),
    [
        ("trees: expected a list of jobs, got an object", "add_bulk", [job("p")]),
        ("trees[1].children[0].name: cannot", "add_bulk", [[job("a"), job("b", job(""))]]),
        ("steps[0].children: a step cannot have children", "add_chain", [[job("a", job("b"))]]),
        (
            "steps[1].opts.failParentOnFailure: a failure policy",
            "add_chain",
            [[job("a"), job("b", failParentOnFailure=True)]],
        ),
        ("parallel[0].opts.dely: did you", "add_bulk_then", [[job("a", dely=1)], job("z")]),
        ("final: expected a job", "add_bulk_then", [[job("a")], [job("z")]]),
        (
            "children[0].opts.ignoreDependencyOnFailure: a failure policy",
            "add_tree",
            [job("r", job("c", ignoreDependencyOnFailure=True))],
        ),
        ("queueOptions: did you mean queuesOptions?", "add", [job("p"), {"queueOptions": {}}]),
        (
            "queuesOptions.q.jobId: an id",
            "add",
            [job("p"), {"queuesOptions": {"q": {"jobId": "a"}}}],
        ),
        ("method: did you mean add_chain?", "plan", ["addChain", []]),
        ("add_bulk_then takes parallel and final", "plan", ["add_bulk_then", []]),
    ],
)
def test_paths_begin_with_the_argument(offline, message, method, arguments):
    with pytest.raises(bq.InvalidInput, match="^" + re.escape(message)):
        getattr(offline, method)(*arguments)


@pytest.mark.parametrize("key", ["a b", "a/b", "a%20b", "a?b", "a#b", "é", ".", "..", "a\n", "{a}"])
def test_an_id_that_http_cannot_address_is_refused(offline, key):
    with pytest.raises(bq.InvalidInput, match=r"^opts\.jobId: the job could not be read over HTTP"):
        offline.add(job("p", jobId=key))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n  "name": "p",\n}', "line 2, column 14: remove this comma"),
        ('{\n  "name": "p"\n  "queueName": "q"}', "line 3, column 3: expecting ',' delimiter"),
        ("{name: 1}", "line 1, column 2: JSON puts keys in double quotes"),
        ("{'name': 1}", "line 1, column 2: JSON quotes text with plain double quotes"),
        ("{“name”: 1}", "line 1, column 2: JSON quotes text with plain double quotes"),
        ('{"lifo": True}', "line 1, column 10: JSON has true, false and null"),
        ("{\r\n// note\r\n}", "line 2, column 1: JSON has no comments"),
        ('{"children": [\n\n', "line 1, column 15: the text ends before its brackets close"),
        ('{"name": "p', "line 1, column 10: unterminated string"),
        ('{"a": {"a": "}"},\n "a": 2}', 'line 2, column 2: "a" is given twice'),
        (" \n", "The JSON text is empty."),
        pytest.param("[" * 200_000, "The JSON text is nested too deeply.", id="deep"),
        pytest.param("1" * 5000, "A number has too many digits", id="long"),
    ],
)
def test_bad_json_is_named_by_line_and_column(offline, text, message):
    with pytest.raises(bq.InvalidInput, match="^" + re.escape(message)):
        offline.add(text)


def test_input_past_a_limit_is_refused_without_reading_it_all(offline):
    endless = (job("j") for _ in itertools.count())
    doubling = nested(80, lambda inner: [inner, inner], "x" * 1000)
    loop = {}
    loop["self"] = loop
    past = {
        "steps: more than 10,000 jobs": lambda: offline.add_chain(endless),
        "More than 10,000 jobs": lambda: offline.add(job("p", *[job("c") for _ in range(10_000)])),
        "more than 100 levels below": lambda: offline.add(
            nested(101, lambda inner: job("j", inner), job("leaf"))
        ),
        "or contains itself": lambda: offline.add(job("p", data=loop)),
        "data: is over the limit": lambda: offline.add(job("p", data={"d": doubling})),
        "over the limit of 10 MiB": lambda: offline.add(job("p", data={"d": [None] * 6_000_000})),
        r"steps\[7\].data: .* 64 MiB in all": lambda: offline.add_chain(
            [job("j", data={"s": "x" * 9 * MIB})] * 100
        ),
    }
    for message, call in past.items():
        with pytest.raises(bq.InvalidInput, match=message) as refusal:
            call()
        assert len(str(refusal.value)) < 300


def test_other_peoples_text_cannot_act_on_a_terminal(offline):
    with pytest.raises(bq.InvalidInput) as refusal:
        offline.add(job("p", **{"\x1b[2J\u202e\x9b" + "k" * 10_000: 1}))
    assert str(refusal.value).isprintable()
    assert len(str(refusal.value)) < 600


WORDS = ["name", "queueName", "data", "opts", "children", "queuesOptions", "type", "id", "q"]
words = st.sampled_from([*WORDS, *DIALECT.options, *DIALECT.refused_options, "fixed", "__proto__"])
any_text = st.text(st.characters(), max_size=4)
scalars = st.one_of(
    st.none(), st.booleans(), st.integers(), st.integers(0, 9), st.floats(), any_text, words
)
odd = st.one_of(
    st.binary(max_size=2),
    st.decimals(),
    st.fractions(),
    st.complex_numbers(),
    st.timedeltas(),
    st.dates(),
    st.frozensets(st.integers(), max_size=2),
)
anything = st.recursive(
    scalars | odd,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words | scalars, inner, max_size=3),
    max_leaves=6,
)
options = st.dictionaries(st.sampled_from(list(DIALECT.options)), scalars | anything, max_size=2)
leaves = st.fixed_dictionaries(
    {"name": words | any_text, "queueName": words},
    optional={"opts": options, "data": st.dictionaries(words | any_text, anything, max_size=2)},
)
nearly_jobs = st.recursive(
    leaves,
    lambda inner: st.builds(
        lambda node, more: node | more,
        leaves,
        st.fixed_dictionaries({"children": st.lists(inner, max_size=3)})
        | st.dictionaries(words, anything, max_size=1),
    ),
    max_leaves=4,
)


@settings(max_examples=300)
@given(st.sampled_from(METHODS), st.lists(anything | nearly_jobs, min_size=1, max_size=2))
def test_any_arguments_give_a_plan_or_a_printable_refusal(offline, method, arguments):
    try:
        shown = repr(offline.plan(method, *arguments))
    except bq.InvalidInput as refusal:
        shown = str(refusal)
    assert shown.encode()
    assert "\x1b" not in shown


def test_the_broker_takes_whatever_passes_our_checks(bunqueue, broker):
    made = []

    @settings(max_examples=250)
    @given(nearly_jobs, st.sampled_from(["add", "add_tree"]))
    def add(tree, method):
        try:
            made.extend(getattr(broker, method)(tree).keys)
        except bq.InvalidInput:
            pass
        except bq.ActionRefused as refusal:
            if not re.search("already exists|need Bunqueue 2.9", str(refusal)):
                raise

    add()
    assert pushed(bunqueue) == len(made) > 30
    assert all(broker.job(key).key == key for key in made)
