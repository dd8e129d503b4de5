"""Private authorities, their certificates, and servers that use them."""

import ssl
from contextlib import contextmanager

import trustme
from cryptography.hazmat.primitives import serialization

from bqflow_widget.demo.process import LOOPBACK, free_ports, running
from tests.support.bunqueue import driven_bunqueue

_TERMINATOR = """
const [pem, ca, ...ports] = process.argv.slice(1);
const read = require("node:fs").readFileSync;
const options = { key: read(pem), cert: read(pem), ca: read(ca), requestCert: true };
while (ports.length) {
  const [outer, inner] = ports.splice(0, 2).map(Number);
  require("node:tls").createServer(options, (client) => {
    const server = require("node:net").connect(inner, "127.0.0.1");
    require("node:stream").pipeline(client, server, client, () => {});
  }).listen(outer, "127.0.0.1");
}
"""


class Authority:
    """A private authority, whose own certificate is in the file `ca`."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self._folder, self._authority = folder, trustme.CA()
        self.ca = folder / "ca.pem"
        self._authority.cert_pem.write_to_path(self.ca)

    def issue(self, name, host=LOOPBACK, **settings):
        """The files of a certificate and of its key. `name.pem` beside them holds both."""
        issued = self._authority.issue_cert(host, **settings)
        files = {"cert": self._folder / f"{name}.crt", "key": self._folder / f"{name}.key"}
        issued.cert_chain_pems[0].write_to_path(files["cert"])
        issued.private_key_pem.write_to_path(files["key"])
        issued.private_key_and_cert_chain_pem.write_to_path(self._folder / f"{name}.pem")
        files["key"].chmod(0o600)
        return files


def encrypt(source, target, password):
    key = serialization.load_pem_private_key(source.read_bytes(), None)
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8)
    lock = serialization.BestAvailableEncryption(password.encode())
    target.write_bytes(key.private_bytes(*form, lock))


def redis_tls_flags(port, authority, files):
    """Redis then wants a client certificate on that port."""
    flags = ["--tls-port", port, "--tls-ca-cert-file", authority.ca]
    flags += ["--tls-cert-file", files["cert"], "--tls-key-file", files["key"]]
    return list(map(str, flags))


@contextmanager
def terminator(authority, files, *inner_ports):
    """Gives TLS ports that want a client certificate, as Bunqueue itself cannot."""
    outer_ports = free_ports(len(inner_ports))
    pairs = [str(port) for pair in zip(outer_ports, inner_ports, strict=True) for port in pair]
    pem = files["cert"].with_suffix(".pem")
    with running(["node", "-e", _TERMINATOR, pem, authority.ca, *pairs], ports=outer_ports):
        yield outer_ports


@contextmanager
def tls_bunqueue(folder, version="2.9.5", token=None):
    """Gives the driver, whose `url` is https, and the CA's file."""
    files = Authority(folder).issue("server")
    trust = ssl.create_default_context(cafile=folder / "ca.pem")

    def wrap(plain):
        return trust.wrap_socket(plain, server_hostname="127.0.0.1")

    flags = ["--tls-cert", str(files["cert"]), "--tls-key", str(files["key"])]
    with driven_bunqueue(version, token, flags, wrap=wrap) as driver:
        driver.url = driver.url.replace("http://", "https://")
        yield driver, folder / "ca.pem"
