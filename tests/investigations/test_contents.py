"""What a file holds: odd data exactly, and no credential. Reading it needs no extra."""

import base64
import subprocess
import sys
from contextlib import suppress
from functools import reduce
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import astuple, replace

import bqflow_widget as bq
from bqflow_widget.api.details import JobDetails
from bqflow_widget.api.stored_types import CODEC
from bqflow_widget.brokers.bullmq.postgres.address import address_without_libpq, parse_url
from bqflow_widget.export.snapshot_errors import BadSnapshot
from bqflow_widget.export.snapshot_format import MAX_NESTING
from tests.investigations.files import READ, answers, keep, unpacked
from tests.support import bullmq, bunqueue
from tests.support.flows import at, hostile, snapshot, stuck

SECRET = "hunter2-Zq9"
TEXTS = st.text(max_size=3) | st.sampled_from(["\ud83d", "$", "Source", "job", "json", "same"])
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | TEXTS
    | st.sampled_from([10**400, b"\0", at(0)]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner)
        | st.dictionaries(TEXTS | st.integers(), inner, max_size=3)
    ),
    max_leaves=6,
)
WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["redis", "hiredis", "psycopg", "bullmq", "sqlalchemy", "pandas"]))
import bqflow_widget as bq

url, other, path, key = sys.argv[1:]
for given in (None, url):
    broker = bq.connect(given, writable=True, investigation=path)
    job = broker.job(key)
    print(broker.flow(key).why().status, len(broker.flows()), job.preview("retry").action)
    print(broker.repair(broker.find(error="boom")).run(confirm=True).steps[0].outcome)
for given, file in [(other, path), (url, path + ".new")]:
    try:
        bq.connect(given, investigation=file)
    except bq.BqflowError as error:
        print(type(error).__name__)
"""


def nested(depth):
    return reduce(lambda inner, level: [inner] if level % 2 else {"$": inner}, range(depth), 1)


@given(VALUES)
def test_any_value_comes_back_exactly(value):
    # As text, since NaN equals nothing and 1 equals both 1.0 and True.
    assert repr(CODEC.decode(CODEC.encode(value))) == repr(value)


def test_odd_data_comes_back_from_the_file(tmp_path):
    odd = {"$": "Source", "nan": float("nan"), "huge": 10**400, "\ud800": "\udfff\0"}
    for number, data in enumerate([odd, nested(MAX_NESTING)]):
        job = replace(stuck().root, data=data)
        (details,) = answers(keep(tmp_path / str(number), JobDetails(job, (), {"data": data})))
        assert repr((astuple(details.job), details.raw)) == repr((astuple(job), {"data": data}))


def test_other_peoples_text_comes_back_in_answers_and_entries(tmp_path):
    flow = hostile()
    entry = READ.model_copy(update={"number": 1, "arguments": flow.root.key})
    path = keep(tmp_path / "case.bqflow", flow, entry=entry)
    assert snapshot(answers(path)[0]) == snapshot(flow)
    assert bq.investigation(path).entries == (entry,)


@pytest.mark.parametrize("value", [nested(200_000), 10**5000], ids=["deep", "long"])
def test_what_json_cannot_hold_is_refused_as_the_recorder_expects(value):
    with pytest.raises(BadSnapshot):
        CODEC.encode([value])


def test_the_deepest_get_flow_plays_back(latest_bunqueue, tmp_path):
    tree = reduce(
        lambda child, n: bunqueue.node(f"n{n}", child), range(1, 501), bunqueue.node("n0")
    )
    latest_bunqueue.push(tree)
    path = tmp_path / "case.bqflow"
    walks = []
    for url in (latest_bunqueue.url, None):
        with bq.connect(url, investigation=path) as broker:
            walks.append([(depth, n.job) for depth, n in broker.get_flow("n500", depth=500).walk()])
    assert walks[0] == walks[1]
    assert walks[1][-1][0] == 500


def use(broker, key):
    broker.flow(key), broker.flows(), broker.details(key), broker.doctor(), broker.find("A")
    with suppress(bq.JobNotFound):
        broker.flow(f"{key}-gone")
    with suppress(bq.ActionRefused, bq.AuthError):
        broker.job(key).log("noted")


def assert_no_secret(path):
    held = unpacked(path)
    assert b'"name":"doctor"' in held
    for form in (SECRET.encode(), base64.b64encode(f"guest:{SECRET}".encode())[:-4]):
        assert form not in held


def test_no_token_or_login_of_bunqueue_is_kept(latest_bunqueue, tmp_path):
    with bunqueue.driven_bunqueue(token=SECRET) as driver:
        driver.push(bunqueue.node("A"))
        options = {"tcp": driver.tcp, "writable": True, "investigation": tmp_path / "token"}
        with bq.connect(f"{driver.url}/?token={SECRET}", token=SECRET, **options) as broker:
            use(broker, "A")
    latest_bunqueue.push(bunqueue.node("A"))
    url = latest_bunqueue.url.replace("://", f"://guest:{SECRET}@")
    with bq.connect(url, investigation=tmp_path / "login") as broker:
        use(broker, "A")
    assert_no_secret(tmp_path / "token")
    assert_no_secret(tmp_path / "login")


def test_no_password_of_bullmq_is_kept(latest_bull, tmp_path):
    latest_bull.add(bullmq.node("A"))
    url = latest_bull.user().replace(":open@", f":{SECRET}@")
    if url.startswith("redis"):
        latest_bull.redis.execute_command("ACL", "SETUSER", "guest", f">{SECRET}")
    else:
        latest_bull.sql(f"ALTER ROLE guest PASSWORD '{SECRET}'")
    assert SECRET in url
    for number, each in enumerate([url, f"{url}?password={SECRET}"]):
        path = tmp_path / str(number)
        use(latest_bull.connect(each, writable=True, investigation=path), latest_bull.key("A"))
        assert_no_secret(path)


def test_it_plays_back_with_no_extra_with_or_without_its_url(latest_bull, tmp_path):
    latest_bull.add(bullmq.node("P", bullmq.node("A")))
    latest_bull.drain("q", {"A": "boom"})
    path, key, url = tmp_path / "case.bqflow", latest_bull.key("A"), latest_bull.url
    broker = latest_bull.connect(writable=True, investigation=path)
    job = broker.job(key)
    broker.flow(key), broker.flows(), job.preview("retry")
    broker.repair(broker.find(error="boom")).run(confirm=True)

    other = f"{url}?{'prefix' if url.startswith('redis') else 'schema'}=other"
    command = [sys.executable, "-c", WITHOUT_EXTRAS, url, other, path, key]
    ran = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    expected = ["stuck 1 retry", "done"] * 2 + ["InvestigationError", "MissingDependency"]
    assert ran.stdout.splitlines() == expected, ran.stderr
    assert "pip install" in ran.stderr


@pytest.mark.parametrize(
    "rest",
    [
        "",
        "/shop",
        "u:p@db:5432/my%20shop?sslmode=require&schema=jobs",
        "[::1]:5433,db,other:1/shop",
        "a,b",
        "%2Frun%2Fpostgresql/shop",
        "db/?host=elsewhere&port=6432&dbname=shop&pgbouncer=true",
    ],
)
def test_a_postgresql_address_is_the_same_without_libpq(rest):
    url = f"postgresql://{rest}"
    assert address_without_libpq(url, None) == str(parse_url(url, None))
