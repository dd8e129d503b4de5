"""A Bunqueue with TLS on both ports, under a private CA."""

import ssl
from contextlib import contextmanager

import trustme

from tests.support.bunqueue import driven_bunqueue


@contextmanager
def tls_bunqueue(folder, version="2.9.5", token=None):
    """Gives the driver, whose `url` is https, and the CA's file."""
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    certificate.private_key_pem.write_to_path(folder / "key.pem")
    trust = ssl.create_default_context(cafile=folder / "ca.pem")

    def wrap(plain):
        return trust.wrap_socket(plain, server_hostname="127.0.0.1")

    flags = ["--tls-cert", str(folder / "cert.pem"), "--tls-key", str(folder / "key.pem")]
    with driven_bunqueue(version, token, flags, wrap=wrap) as driver:
        driver.url = driver.url.replace("http://", "https://")
        yield driver, folder / "ca.pem"
