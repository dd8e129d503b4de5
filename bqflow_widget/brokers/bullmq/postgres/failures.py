"""What libpq and the server say, as our errors."""

import re

from psycopg import pq
from psycopg.errors import ConnectionTimeout

from bqflow_widget.brokers.bullmq.postgres.address import Address
from bqflow_widget.brokers.tls import GIVE_CERTIFICATE, alert_failure
from bqflow_widget.errors import (
    AuthError,
    BqflowError,
    BrokerError,
    BrokerUnavailable,
    InvalidInput,
)
from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.wording import one_line

NOT_ALLOWED = "42501"
NO_SUCH_TABLE = "42P01"
TIMED_OUT = "57014"
LOCKED = "55P03"

_VARIABLES_NEED_TLS = "Variables apply once the URL has sslmode=verify-full."
# A failed login has no code, so only its text tells.
_LOGIN_ADVICE: list[tuple[tuple[str, ...], type[BqflowError], str]] = [
    (
        ("certificate verify failed", "root certificate file"),
        BrokerUnavailable,
        advise(
            "Pass the file of the authority that signed its certificate as {ca}, or set "
            "BQFLOW_CA. For a public authority, put sslrootcert=system in the URL."
        ),
    ),
    (("does not match host name",), BrokerUnavailable, "Use the name that its certificate has."),
    (("valid client certificate",), AuthError, GIVE_CERTIFICATE + f" {_VARIABLES_NEED_TLS}"),
    (
        ("certificate authentication failed",),
        AuthError,
        "The client certificate's common name must be the role's, or be mapped to it.",
    ),
    (
        ("could not load private key",),
        InvalidInput,
        f"If it is encrypted, put its password in BQFLOW_KEY_PASSWORD. {_VARIABLES_NEED_TLS}",
    ),
    (("private key",), InvalidInput, advise("Check {key}, and run chmod 600 on that file.")),
    (
        ("does not support SSL",),
        BrokerUnavailable,
        "Enable TLS on it, or leave out sslmode and the certificates.",
    ),
    (("channel binding",), AuthError, "That needs TLS and a SCRAM password."),
    (("no password supplied",), AuthError, "Put it in the URL, in PGPASSWORD or in ~/.pgpass."),
    (
        ("authentication failed", 'role "', "no such user"),
        AuthError,
        'Check the role and its password; in a URL, write "%" as %25.',
    ),
    (
        ("no encryption", "SSL off", "SSL required"),
        AuthError,
        "If it wants TLS, put sslmode=verify-full in the URL. Otherwise ask for this role to be "
        "let in from here.",
    ),
    (("pg_hba.conf", "permission denied"), AuthError, "Ask for this role to be let in from here."),
    (('database "', "no such database"), InvalidInput, "Check the name at the end of the URL."),
    (("definition of service",), InvalidInput, "Check PGSERVICE, or the URL's service."),
    (("sslmode value",), InvalidInput, "Use disable, require or verify-full."),
]


class Refusal(Exception):
    """The server's error for one statement. Its transaction is undone."""

    def __init__(self, result: pq.abc.PGresult) -> None:
        def field(name: pq.DiagnosticField) -> str:
            return (result.error_field(name) or b"").decode(errors="replace")

        self.code = field(pq.DiagnosticField.SQLSTATE)
        self.detail = field(pq.DiagnosticField.MESSAGE_DETAIL)
        """It may quote a job's data, so it is never shown."""
        super().__init__(one_line(field(pq.DiagnosticField.MESSAGE_PRIMARY)).rstrip("."))

    def as_error(self, address: Address) -> BqflowError:
        name = address.server
        if self.code == NOT_ALLOWED:
            return AuthError(f"{name} said: {self}. `bqflow doctor` lists the grants it lacks.")
        if self.code == TIMED_OUT:
            return BrokerUnavailable(
                f"{name} said: {self}. " + advise("Try again, or raise {timeout}.")
            )
        # Connections, rollbacks, resources and shutdowns. libpq's own errors have no code.
        if self.code[:2] in ("", "08", "40", "53", "57") or self.code == LOCKED:
            return BrokerUnavailable(f"{name} is not ready: {self}. Try again shortly.")
        return BrokerError(f"{name} said: {self}.", str(self))


def not_connected(error: Exception, address: Address, timeout: float) -> BqflowError:
    name = address.server
    whole = str(error)
    alert = re.search(r"SSL error: (?:.* alert )?([a-z ]+)", whole)
    if alert and (failure := alert_failure(alert[1].upper().replace(" ", "_"), name)):
        return failure

    def opening(line: str) -> str:
        for secret in filter(None, map(address.settings.get, ("password", "sslpassword"))):
            line = line.replace(secret, "***")
        said = one_line(line.rpartition(" failed: ")[2].removeprefix("FATAL:")).strip(" .")
        return f"Could not connect to {name}: {said}."

    # There is a line for each attempt, and a host that is down must not hide one that answered.
    lines = whole.split("\n")
    for line in lines:
        for signs, kind, advice in _LOGIN_ADVICE:
            if any(sign in line for sign in signs):
                return kind(f"{opening(line)} " + advice)
    if isinstance(error, ConnectionTimeout | TimeoutError):
        return BrokerUnavailable(
            f"{name} did not answer within {timeout:g} s. "
            + advise("Check the host and port, or raise {timeout}.")
        )
    return BrokerUnavailable(f"{opening(lines[0])} Check the host and port.")
