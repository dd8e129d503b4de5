"""`doctor`, from Python and from the command line."""

import json
import threading

import pytest
from click.testing import CliRunner

import bqflow_widget as bq
from bqflow_widget.brokers.common_checks import encryption_check
from bqflow_widget.cli import main
from tests.support import bullmq
from tests.support.bunqueue import driven_bunqueue, node
from tests.support.proxy import http_reply, proxy_to


def checks_of(url, **options):
    with bq.connect(url, **options) as broker:
        return {check.name: check for check in broker.doctor()}


def not_ok(checks):
    return {name: check.status for name, check in checks.items() if check.status != "ok"}


def command(*words):
    return CliRunner().invoke(main, ["doctor", *map(str, words)], catch_exceptions=False)


@pytest.fixture(scope="module")
def durable():
    with bullmq.driven_bullmq("--appendonly", "yes") as driver:
        driver.add(bullmq.node("P", bullmq.node("A", queue="<b>\x1b[31m")))
        yield driver


def test_a_sound_redis_is_left_as_it_was(durable):
    changes = durable.redis.info()["rdb_changes_since_last_save"]
    durable.idle_worker()
    checkup = durable.connect().doctor()
    assert (checkup.ok, checkup.status, checkup.summary[-12:]) == (True, "ok", "all is well.")
    assert durable.redis.info()["rdb_changes_since_last_save"] == changes
    assert "No worker is connected to 1 queue" in repr(checkup)
    assert "&lt;b&gt;" in checkup._repr_html_()
    run = command(durable.url)
    assert (run.exit_code, "\x1b" in run.stdout + repr(checkup)) == (0, False)


def test_redis_settings_that_lose_jobs():
    with bullmq.driven_bullmq("--maxmemory-policy", "volatile-lru") as bull:
        bull.add(bullmq.node("P"))
        checks = checks_of(bull.url)
        assert not_ok(checks) == {"eviction": "warning", "persistence": "warning"}
        assert "locks of active jobs" in checks["eviction"].message
        assert "restart loses every job" in checks["persistence"].message
        by_config = checks_of(bull.user("+@all ~* -info"))
        assert by_config["eviction"] == checks["eviction"]
        assert by_config["memory"].status == "unknown"
        by_info = checks_of(bull.user("+@all ~* -config"))
        assert by_info["eviction"] == checks["eviction"]
        assert "if Redis takes any" in by_info["persistence"].message

        most = bull.redis.info()["used_memory"] + 2**20
        bull.redis.config_set("maxmemory-policy", "allkeys-lru", "maxmemory", most)
        for n in range(100):
            bull.redis.set(f"filler-{n}", "x" * 30_000)
        bull.redis.config_set("maxmemory-policy", "noeviction", "maxmemory", most // 2)
        run = command(bull.url, "--json")
        found = {check["name"]: check for check in json.loads(run.stdout)["checks"]}
        assert (run.exit_code, found["memory"]["status"]) == (9, "warning")
        assert "has evicted" in found["eviction"]["message"]


def test_a_wrong_prefix_hidden_queues_and_a_wrong_password(durable):
    assert 'prefix="bull"' in checks_of(durable.url, prefix="shop")["queues"].message
    checks = checks_of(durable.user("+@all ~bull:q:*"))
    assert not_ok(checks) == {"queues": "limited"}
    assert checks_of(durable.user("+@all ~other:*"))["reading"].status == "error"
    run = command(durable.user().replace("open", "wrong-secret"))
    assert (run.exit_code, "refused the user name or password" in run.stdout) == (2, True)
    assert "wrong-secret" not in run.output


def test_each_primary_of_a_cluster_is_checked():
    with bullmq.redis_cluster() as servers, bullmq.driving(servers[1]) as second:
        second.redis.config_set("maxmemory-policy", "allkeys-lru")
        evictions = [c for c in second.connect(servers[0].url).doctor() if c.name == "eviction"]
        assert [check.status for check in evictions] == ["warning", "ok"]
        assert evictions[0].message.startswith(f"127.0.0.1:{servers[1].port}: ")


def test_bunqueue_with_what_it_does_not_say(bunqueue):
    bunqueue.push(node("P", node("A")))
    open_questions = {"persistence": "unknown", "sweep": "unknown"}
    assert not_ok(checks_of(bunqueue.url)) == {"tcp": "limited", **open_questions}
    with proxy_to(bunqueue.tcp) as tcp:
        assert not_ok(checks_of(bunqueue.url, tcp=tcp.port, writable=True)) == open_questions
        assert b"RegisterWorker" not in b"".join(tcp.requests)
    in_memory = checks_of(bunqueue.url, tcp=bunqueue.tcp, storage="memory")
    assert not_ok(in_memory) == {"persistence": "warning", "sweep": "warning"}
    run = command(bunqueue.url)
    assert (run.exit_code, "Give it as --tcp" in run.stdout) == (0, True)

    bunqueue.send("SetStallConfig", queue="q", config={"enabled": False})
    bunqueue.send("SetDlqConfig", queue="q", config={"maxEntries": 1})
    bunqueue.fail()
    checks = checks_of(bunqueue.url)
    assert (checks["stalls"].status, checks["failed"].status) == ("warning", "warning")


def test_bunqueue_on_sqlite_with_another_brokers_port_and_a_token(latest_bunqueue, tmp_path):
    with driven_bunqueue(token="t", flags=["--data-path", str(tmp_path / "jobs.db")]) as driver:
        assert checks_of(driver.url, token="t", tcp=driver.tcp)["tcp"].status == "unknown"
        driver.push(node("P", node("A")))
        checks = checks_of(driver.url, token="t", tcp=latest_bunqueue.tcp)
        assert checks["persistence"].message == "Jobs are kept in SQLite, as the broker reports."
        assert not_ok(checks) == {"sweep": "warning", "tcp": "warning"}
        assert "another broker" in checks["tcp"].message
        misdeclared = checks_of(driver.url, token="t", storage="postgres")
        assert misdeclared["persistence"].status == "warning"
        assert not_ok(checks_of(driver.url, token="wrong")) == {"connection": "error"}


def test_bunqueue_on_postgres(postgres_pair):
    first, second = postgres_pair
    first.push(node("P", node("A")))
    assert not_ok(checks_of(first.url, tcp=second.tcp)) == {}
    assert checks_of(first.url, storage="memory")["persistence"].status == "warning"
    assert "PostgreSQL" in checks_of(first.url, storage="sqlite")["persistence"].message


def test_bunqueue_behind_a_proxy_with_its_own_clock_and_few_routes(latest_bunqueue):
    def answer(data):
        if b"/events" in data or b"/workers" in data:
            return http_reply(404, "no such route", "text/plain")
        if b"/stats" in data:
            return http_reply(200, json.dumps({"ok": True, "stats": {"completed": 49_000}}))
        if b"/storage " in data:
            return http_reply(200, json.dumps({"ok": True, "data": {"diskFull": True}}))
        if b"/health " in data:
            body = json.dumps({"ok": False, "version": "2.9.5", "storage": {"diskFull": True}})
            dated = b"Date: Mon, 01 Jan 2001 00:00:00 GMT\r\nContent-Type"
            return http_reply(503, body).replace(b"Content-Type", dated)
        return None

    with proxy_to(latest_bunqueue.server.port) as proxy:
        proxy.on_request = answer
        found = not_ok(checks_of(proxy.url))
    assert [found[name] for name in ("server", "clock", "completed")] == ["warning"] * 3
    assert (found["events"], found["workers"]) == ("limited", "unknown")


def test_it_can_be_cancelled(durable):
    cancel = threading.Event()
    cancel.set()
    with pytest.raises(bq.Cancelled):
        durable.connect().doctor(cancel=cancel)


def test_credentials_in_clear_text_are_a_warning_only_beyond_this_machine():
    cases = [([], True), (["::1"], True), (["db.example"], False), (["::1", "db.example"], True)]
    statuses = [encryption_check(hosts, secret, "").status for hosts, secret in cases]
    assert statuses == ["ok", "ok", "limited", "warning"]
