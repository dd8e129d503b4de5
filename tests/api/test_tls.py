"""Private authorities and client certificates, on each broker and transport."""

import json
import ssl
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

import bqflow_widget as bq
from bqflow_widget.cli import main
from bqflow_widget.demo.process import LOOPBACK, free_ports
from tests.support import bullmq, bunqueue
from tests.support.proxy import http_reply, proxy_to
from tests.support.tls import Authority, encrypt, redis_tls_flags, terminator

NOW = datetime.now(UTC)
EXPIRED = {"not_before": NOW - timedelta(days=9), "not_after": NOW - timedelta(days=2)}
TRANSPORTS = ("redis", "http", "tcp")


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("ours"))


@pytest.fixture(scope="module")
def client(ours):
    return {"ca": ours.ca, **ours.issue("client", "client.example")}


@pytest.fixture(scope="module")
def plain_bunqueue():
    with bunqueue.driven_bunqueue() as driver:
        driver.push(bunqueue.node("P", bunqueue.node("A")))
        yield driver


@pytest.fixture(scope="module")
def serve(ours, plain_bunqueue):
    @contextmanager
    def serve(transport, files, *flags):
        """A server that wants a client certificate. `use` writes to it and reads from it."""
        if transport == "redis":
            (port,) = free_ports(1)
            with bullmq.driven_bullmq(*redis_tls_flags(port, ours, files), *flags) as bull:
                bull.add(bullmq.node("P", bullmq.node("A")))
                yield _target(transport, f"rediss://{LOOPBACK}:{port}")
            return
        ports = (plain_bunqueue.server.port, plain_bunqueue.tcp)
        with terminator(ours, files, *ports) as (http, tcp):
            if transport == "tcp":
                yield _target(transport, plain_bunqueue.url, tcp=tcp, tcp_tls=True)
            else:
                url = f"https://{LOOPBACK}:{http}"
                yield _target(transport, url, tcp=plain_bunqueue.tcp, tcp_tls=False)

    return serve


def _target(transport, url, **fixed):
    def use(**options):
        with bq.connect(url, writable=True, **fixed, **options) as broker:
            broker.job("A").log(transport)
            assert broker.details("A").logs[-1].message == transport
            assert [f for f in broker.flow("A").findings if f.code == "tcp-unused"] == []

    flags = [f"--{name.replace('_', '-')}={value}" for name, value in fixed.items()]
    return SimpleNamespace(transport=transport, url=url, use=use, flags=flags)


@pytest.fixture(scope="module", params=TRANSPORTS)
def target(request, serve, ours):
    with serve(request.param, ours.issue("server")) as target:
        yield target


def test_files_a_context_and_the_environment_all_connect(target, client, monkeypatch):
    target.use(**client)
    target.use(ca=f' "{client["ca"]}"\n', cert=client["cert"].with_suffix(".pem"))
    context = ssl.create_default_context(cafile=client["ca"])
    context.load_cert_chain(client["cert"], client["key"])
    target.use(ssl=context)
    for name, path in client.items():
        monkeypatch.setenv(f"BQFLOW_{name.upper()}", str(path))
    target.use()
    monkeypatch.setenv("BQFLOW_KEY", "another-certificate's.key")
    target.use(cert=client["cert"].with_suffix(".pem"))
    target.use(ssl=context)


def test_the_command_line_connects_and_names_its_own_options(target, client):
    def why(*flags, **env):
        command = ["why", target.url, "A", "--json", *target.flags, *flags]
        return json.loads(CliRunner().invoke(main, command, env=env).stdout)

    by_flags = why(*[f"--{name}={path}" for name, path in client.items()])
    by_variables = why(**{f"BQFLOW_{name.upper()}": str(path) for name, path in client.items()})
    for answer in (by_flags, by_variables):
        assert answer["root"]["id"] == "P"
        assert "tcp-unused" not in str(answer["findings"])
    refused = why(f"--ca={client['ca']}")
    if target.transport == "tcp":
        assert "wants a client certificate" in str(refused["findings"])
    else:
        assert "wants a client certificate. Pass --cert and --key" in refused["error"]["message"]


def test_each_refusal_names_its_cause(target, ours, client, tmp_path):
    theirs = Authority(tmp_path)
    for ca in (None, theirs.ca):
        with pytest.raises(bq.BrokerUnavailable, match=r"not trusted.*ca="):
            target.use(**client | {"ca": ca})
    # The refusal may come before or after the first request is sent.
    for _ in range(10):
        with pytest.raises(bq.AuthError, match=r"wants a client certificate.*cert="):
            target.use(ca=ours.ca)
    bad = {"does not trust the authority": theirs.issue("c"), "expired": ours.issue("c", **EXPIRED)}
    for cause, files in bad.items():
        # Node hangs up on these with no alert.
        said = cause if target.transport == "redis" else "refuses a client certificate"
        with pytest.raises((bq.AuthError, bq.BrokerUnavailable), match=said):
            target.use(ca=ours.ca, **files)


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize(
    ("settings", "said"), [(EXPIRED, "has expired"), ({"host": "other.example"}, "another name")]
)
def test_a_bad_server_certificate_is_named(serve, ours, client, transport, settings, said):
    with (
        serve(transport, ours.issue("bad", **settings)) as target,
        pytest.raises(bq.BrokerUnavailable, match=said),
    ):
        target.use(**client)


def test_a_server_with_only_tls_1_2(serve, ours, client):
    with serve("redis", ours.issue("old"), "--tls-protocols", "TLSv1.2") as target:
        target.use(**client)
        with pytest.raises(bq.AuthError, match="wants a client certificate"):
            target.use(ca=ours.ca)
        strict = ssl.create_default_context(cafile=ours.ca)
        strict.minimum_version = ssl.TLSVersion.TLSv1_3
        with pytest.raises(bq.BrokerUnavailable, match="no version of TLS in common"):
            target.use(ssl=strict)


def test_a_proxy_that_refuses_with_a_page(plain_bunqueue):
    page = "<html><head><title>400 No required SSL certificate was sent</title></head></html>"
    with proxy_to(plain_bunqueue.server.port) as proxy, bq.connect(proxy.url) as broker:
        proxy.on_request = lambda data: http_reply(400, page, "text/html")
        with pytest.raises(bq.AuthError, match="wants a client certificate"):
            broker.flow("A")


def test_an_encrypted_key(target, client, tmp_path, monkeypatch):
    encrypt(client["key"], locked := tmp_path / "locked.key", "sesame")
    options = client | {"key": locked}
    with pytest.raises(bq.InvalidInput, match="encrypted, and needs its password"):
        target.use(**options)
    with pytest.raises(bq.InvalidInput, match="not its password") as wrong:
        target.use(**options, key_password="barley")
    assert "barley" not in str(wrong.value)
    target.use(**options, key_password="sesame")
    monkeypatch.setenv("BQFLOW_KEY_PASSWORD", "sesame")
    target.use(**options)


@pytest.mark.parametrize("url", ["rediss://127.0.0.1:1", "https://127.0.0.1:1"])
def test_bad_options_are_refused_before_any_connection(url, ours, client, tmp_path, monkeypatch):
    cert, key = client["cert"], client["key"]
    for options, said in [
        ({"ca": tmp_path / "absent.pem"}, "ca= must name.*No such file"),
        ({"ca": tmp_path}, "Is a directory"),
        ({"ca": key}, "holds no certificate"),
        ({"cert": key, "key": cert}, "holds no certificate"),
        ({"cert": cert}, "holds no private key"),
        ({"key": key}, "needs its certificate"),
        ({"cert": cert, "key": ours.issue("other")["key"]}, "does not belong"),
        ({"cert": cert, "key": key.read_text()}, r"^key= must name a PEM file\. Give its path"),
        ({"ssl": True}, "must be a client's ssl.SSLContext"),
        ({"ssl": ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)}, "must be a client's"),
        ({"ssl": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "ca": ours.ca}, "ssl= replaces"),
    ]:
        with pytest.raises(bq.InvalidInput, match=said):
            bq.connect(url, **options)
    plain = url.replace("s://", "://")
    for name, file in {"ca": ours.ca, "cert": cert}.items():
        with pytest.raises(bq.InvalidInput, match=f"{name}= is for TLS"):
            bq.connect(plain, **{name: file})
    monkeypatch.setenv("BQFLOW_CERT", str(tmp_path / "absent.pem"))
    with pytest.raises(bq.InvalidInput, match="BQFLOW_CERT must name"):
        bq.connect(url)
    assert bq.connect(plain).address.startswith(plain)
