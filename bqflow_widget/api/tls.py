"""The TLS options of `connect`, which are the same for every broker."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from ssl import PROTOCOL_TLS_SERVER, SSLContext, SSLError, create_default_context

from bqflow_widget.api.pasted import clean_text
from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.advice import Message, Setting, advise
from bqflow_widget.flow.wording import one_line

File = str | os.PathLike[str]


@dataclass(frozen=True)
class TlsFiles:
    """Files that exist. Each is None if neither its argument nor its variable is set."""

    ca: Path | None
    cert: Path | None
    key: Path | None
    key_password: str | None = field(repr=False)


@dataclass(frozen=True)
class TlsOptions:
    """As the user passed them. The environment is read only for a connection that uses TLS."""

    ca: File | None = None
    cert: File | None = None
    key: File | None = None
    key_password: str | None = field(default=None, repr=False)
    ssl: SSLContext | None = None

    def refuse_without_tls(self, cure: str) -> None:
        for name, value in vars(self).items():
            if value is not None:
                raise InvalidInput(Message(Setting(name), f" is for TLS, so {cure}."))

    def files(self) -> TlsFiles:
        """For a client library that takes no SSLContext."""
        ca, cert = _file("ca", self.ca), _file("cert", self.cert)
        # The key in the environment belongs to the certificate there, and to no other.
        key = None if self.cert and self.key is None else _file("key", self.key)
        if key and not cert:
            raise InvalidInput(
                "A key needs its certificate. " + advise("Pass {cert}, or set BQFLOW_CERT.")
            )
        if not isinstance(self.key_password, str | None):
            raise InvalidInput(advise("{key_password} must be text."))
        return TlsFiles(ca, cert, key, self.key_password or os.environ.get("BQFLOW_KEY_PASSWORD"))

    def context(self) -> SSLContext:
        if self.ssl is not None:
            return self._own_context(self.ssl)
        files = self.files()
        try:
            context = create_default_context(cafile=files.ca)
        except OSError:
            raise InvalidInput(
                _origin("ca", self.ca) + f" must name a PEM file, and {_shown(files.ca)} holds no "
                "certificate in that form."
            ) from None
        if files.cert:
            _load_client_certificate(context, files.cert, files.key, files.key_password)
        return context

    def _own_context(self, context: object) -> SSLContext:
        if not isinstance(context, SSLContext) or context.protocol == PROTOCOL_TLS_SERVER:
            raise InvalidInput(
                advise(
                    "{ssl} must be a client's ssl.SSLContext, such as "
                    "ssl.create_default_context(). It is the URL that turns TLS on."
                )
            )
        if any(value is not None for value in (self.ca, self.cert, self.key, self.key_password)):
            raise InvalidInput(
                advise(
                    "{ssl} replaces {ca}, {cert}, {key} and {key_password}. Load those into the "
                    "context."
                )
            )
        return context


def _origin(name: str, given: object) -> str:
    return f"BQFLOW_{name.upper()}" if given is None else Message(Setting(name))


def _shown(path: Path | None) -> str:
    return one_line(str(path), 200)


def _file(name: str, given: File | None) -> Path | None:
    origin = _origin(name, given)
    value = os.environ.get(origin, "").strip() if given is None else given
    if value == "":
        return None
    # Not quoted, since it may be a private key.
    if not isinstance(value, str | os.PathLike) or "-----BEGIN" in str(value):
        raise InvalidInput(origin + " must name a PEM file. Give its path, not its contents.")
    path = Path(clean_text(value, origin) if isinstance(value, str) else value)
    try:
        path = path.expanduser()
        path.open("rb").close()
    except (OSError, ValueError, RuntimeError) as error:
        why = error.strerror if isinstance(error, OSError) else "it is not a path"
        raise InvalidInput(
            origin + f" must name a PEM file, and {_shown(path)} cannot be read: {why}."
        ) from None
    return path


def _load_client_certificate(
    context: SSLContext, cert: Path, key: Path | None, password: str | None
) -> None:
    encrypted = False

    # With no function, OpenSSL would ask on the terminal, where a notebook's user never looks.
    def give_password() -> str:
        nonlocal encrypted
        encrypted = True
        return password or ""

    try:
        context.load_cert_chain(cert, key, give_password)
    except (SSLError, ValueError) as error:
        holder = _shown(key or cert)
        if getattr(error, "reason", "") in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            why = f"The key in {holder} does not belong to the certificate in {_shown(cert)}."
        elif encrypted:
            fault = "that is not its password. Check" if password else "needs its password. Give"
            why = f"The key in {holder} is encrypted, and {fault} BQFLOW_KEY_PASSWORD."
            why += " Python also takes it as key_password."
        elif b"CERTIFICATE-----" not in cert.read_bytes():
            why = f"{_shown(cert)} holds no certificate in PEM form. " + advise(
                "Check {cert} or BQFLOW_CERT."
            )
        elif b"PRIVATE KEY-----" not in (key or cert).read_bytes():
            why = f"{holder} holds no private key in PEM form. " + advise(
                "Give one as {key} or BQFLOW_KEY."
            )
        else:
            why = f"The client certificate {_shown(cert)} cannot be used: {one_line(str(error))}."
        raise InvalidInput(why) from None
