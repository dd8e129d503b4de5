"""TLS to PostgreSQL."""

import json
import os
import ssl
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

import bqflow_widget as bq
from bqflow_widget.cli import main
from bqflow_widget.demo.process import LOOPBACK, free_ports
from tests.support.bullmq import node
from tests.support.bullmq_postgres import READ_GRANTS, WRITE_GRANTS
from tests.support.bunqueue import eventually
from tests.support.tls import Authority, encrypt

NOW = datetime.now(UTC)
EXPIRED = {"not_before": NOW - timedelta(days=9), "not_after": NOW - timedelta(days=2)}


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("ours"))


@pytest.fixture(scope="module")
def client(ours):
    return {"ca": ours.ca, **ours.issue("guest", "guest", common_name="guest")}


@pytest.fixture
def bull(postgres_bull):
    postgres_bull.add(node("P", node("A", queue="work")))
    postgres_bull.drain("work", {"A": "boom"})
    return postgres_bull


@contextmanager
def serving_tls(bull, authority, login="cert", **certificate):
    """The URL of the role guest, which may log in only so. It has no password in it."""
    data = bull.server.folder
    files = authority.issue("server", **certificate)
    copies = {"server.crt": files["cert"], "server.key": files["key"], "ca": authority.ca}
    for name, source in copies.items():
        (data / name).write_bytes(source.read_bytes())
        (data / name).chmod(0o600)
        os.chown(data / name, data.stat().st_uid, -1)
    rules = (data / "pg_hba.conf").read_text()

    def configure(logins, state):
        (data / "pg_hba.conf").write_text(logins + rules)
        bull.sql(f"ALTER SYSTEM SET ssl = {state}")
        bull.sql("SELECT pg_reload_conf()")
        eventually(lambda: bull.sql("SHOW ssl") == [(state,)])

    bull.sql("ALTER SYSTEM SET ssl_ca_file = 'ca'")
    configure(f"hostssl all guest all {login}\nhostnossl all guest all reject\n", "on")
    try:
        yield bull.user(READ_GRANTS + WRITE_GRANTS).replace(":open@", "@")
    finally:
        configure("", "off")


def test_a_client_certificate_reads_watches_and_writes(bull, ours, client):
    with serving_tls(bull, ours) as url:
        broker = bull.connect(url, writable=True, **client)
        assert "uses TLS" in {check.name: check for check in broker.doctor()}["encryption"].message
        with broker.watch("P", poll=600) as watch:
            checks = watch.checks(timeout=60)
            assert next(checks).flow.why().status == "stuck"
            broker.job("A").retry(confirm=True)
            assert (bull.drain("work"), bull.drain()) == (["A"], ["P"])
            assert any(update.flow.why().status == "done" for update in checks)
        ours_seen = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)"
        assert bull.sql(f"{ours_seen} WHERE usename = 'guest'") == [(True,)]


def test_the_command_line_and_the_environment(bull, ours, client):
    def why(url, *flags, **env):
        return json.loads(
            CliRunner().invoke(main, ["why", url, "A", "--json", *flags], env=env).stdout
        )

    variables = {f"BQFLOW_{name.upper()}": str(path) for name, path in client.items()}
    with serving_tls(bull, ours) as url:
        assert why(url, *[f"--{name}={path}" for name, path in client.items()])["status"] == "stuck"
        assert why(f"{url}?sslmode=verify-full", **variables)["status"] == "stuck"
        assert "Pass --cert and --key" in why(url, f"--ca={ours.ca}")["error"]["message"]
        assert "sslmode=verify-full" in why(f"{url}?sslmode=disable")["error"]["message"]


def test_each_failure_names_its_cause(bull, ours, client, tmp_path):
    theirs = Authority(tmp_path)
    with pytest.raises(bq.BrokerUnavailable, match="does not support SSL"):
        bull.connect(**client).flow("P")
    with serving_tls(bull, ours) as url:
        for files, error, words in [
            ({"cert": None, "key": None}, bq.AuthError, "cert= and key="),
            ({"ca": theirs.ca}, bq.BrokerUnavailable, "is not trusted.*ca="),
            (theirs.issue("stranger"), bq.AuthError, "does not trust the authority"),
            (ours.issue("old", **EXPIRED), bq.AuthError, "client certificate, which has expired"),
            (ours.issue("other", common_name="other"), bq.AuthError, "common name"),
        ]:
            with pytest.raises(error, match=words):
                bull.connect(url, **client | files).flow("P")
        with pytest.raises(bq.BrokerUnavailable, match=r"name that \w+ certificate has"):
            bull.connect(f"{url}?host=localhost&hostaddr={LOOPBACK}", **client).flow("P")
        with pytest.raises(bq.InvalidInput, match="sslmode"):
            bull.connect(f"{url}?sslmode=disable", **client)
    with (
        serving_tls(bull, ours, **EXPIRED) as url,
        pytest.raises(bq.BrokerUnavailable, match="has expired, or its authority's has"),
    ):
        bull.connect(url, **client).flow("P")


@pytest.mark.parametrize("order", ["{up},{down}", "{down},{up}"])
def test_a_host_that_is_down_does_not_hide_why_the_other_failed(bull, ours, order):
    up, down = f"{LOOPBACK}:{bull.server.port}", f"{LOOPBACK}:{free_ports(1)[0]}"
    for certificate, error, words in [
        ({}, bq.AuthError, "authentication failed"),
        (EXPIRED, bq.BrokerUnavailable, "has expired"),
    ]:
        with serving_tls(bull, ours, "scram-sha-256", **certificate) as url:
            both = url.replace(f"@{up}", f":wrong@{order.format(up=up, down=down)}")
            with pytest.raises(error, match=words):
                bull.connect(both, ca=ours.ca).flow("P")


def test_libpqs_variables_go_with_ours(bull, ours, client, monkeypatch):
    for name, path in client.items():
        monkeypatch.setenv(f"BQFLOW_{name.upper()}", str(path))
    with serving_tls(bull, ours) as url:
        with pytest.raises(bq.AuthError, match="once the URL has sslmode=verify-full"):
            bull.connect(url).flow("P")
        monkeypatch.setenv("PGSSLMODE", "verify-full")
        assert bull.connect(url).why("P").status == "stuck"
        monkeypatch.setenv("PGSERVICE", "nowhere")
        with pytest.raises(bq.InvalidInput, match="Check PGSERVICE"):
            bull.connect(url).flow("P")


def test_an_encrypted_key_in_the_url_is_not_asked_for_on_the_terminal(bull, ours, capfd):
    files = ours.issue("locked", "guest", common_name="guest")
    encrypt(files["key"], files["key"], "open")
    with serving_tls(bull, ours) as url:
        url += f"?sslmode=require&sslcert={files['cert']}&sslkey={files['key']}"
        with pytest.raises(bq.InvalidInput, match="If it is encrypted"):
            bull.connect(url).flow("P")
        assert "pass phrase" not in capfd.readouterr().err
        assert bull.connect(f"{url}&sslpassword=open").why("P").status == "stuck"


def test_a_password_and_libpqs_settings(bull, ours, tmp_path, monkeypatch):
    trust = {"ca": ours.ca}
    with serving_tls(bull, ours, "scram-sha-256") as url:
        assert bull.connect(url.replace("@", ":open@"), **trust).why("P").status == "stuck"
        for login, words in [("@", "no password"), (":wrong@", "authentication failed")]:
            with pytest.raises(bq.AuthError, match=words):
                bull.connect(url.replace("@", login), **trust).flow("P")
        (passwords := tmp_path / "pgpass").write_text(f"{LOOPBACK}:{bull.server.port}:*:guest:open")
        passwords.chmod(0o600)
        monkeypatch.setenv("PGPASSFILE", str(passwords))
        second = url.replace("@", f"@{LOOPBACK}:{free_ports(1)[0]},")
        assert bull.connect(second, **trust).why("P").status == "stuck"
        for setting in ("channel_binding=require", f"sslrootcert={ours.ca}"):
            assert bull.connect(f"{url}?{setting}", **trust).why("P").status == "stuck"


def test_a_context_is_refused_with_what_to_pass():
    with pytest.raises(bq.InvalidInput, match=r"ca=.*cert=.*key="):
        bq.connect(f"postgresql://{LOOPBACK}/shop", ssl=ssl.create_default_context())
