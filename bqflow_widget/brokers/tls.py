"""Names the cause of a failed TLS connection, in the same words on every broker."""

import ssl

from bqflow_widget.errors import AuthError, BqflowError, BrokerUnavailable
from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.wording import one_line

GIVE_CERTIFICATE = advise("Pass {cert} and {key}, or set BQFLOW_CERT and BQFLOW_KEY.")
SILENT_REFUSAL = advise(
    "A server that refuses a client certificate may hang up like this: check {cert}."
)
"""For a TLS connection that is closed, with no alert, before its first reply."""

_GIVE_AUTHORITY = advise(
    "If a private authority signed it, pass that authority's file as {ca}, or set BQFLOW_CA."
)
_OTHER_NAME = "is for another name ({said}). Connect by a name that the certificate has"
# By OpenSSL's verification code.
_SERVER_FAULTS = {
    9: "is not valid yet. Check this machine's clock",
    10: "has expired, or its authority's has. Renew it, or check this machine's clock",
    62: _OTHER_NAME,
    64: _OTHER_NAME,
}
_UNFIT = "refused the client certificate. " + advise(
    "Check that {cert} was issued for clients of this server."
)
# By the alert that the server sent.
_CLIENT_FAULTS = {
    "CERTIFICATE_REQUIRED": "wants a client certificate. " + GIVE_CERTIFICATE,
    "HANDSHAKE_FAILURE": (
        "ended the TLS handshake: it wants a client certificate, or shares no cipher with this "
        "machine. " + GIVE_CERTIFICATE
    ),
    "UNKNOWN_CA": (
        "does not trust the authority that signed the client certificate. "
        + advise("Check {cert}, whose file must hold any intermediate certificates too.")
    ),
    "CERTIFICATE_EXPIRED": "refused the client certificate, which has expired. "
    + advise("Renew {cert}."),
    "CERTIFICATE_REVOKED": "refused the client certificate, which was revoked. "
    + advise("Replace {cert}."),
    **dict.fromkeys(("BAD_CERTIFICATE", "UNSUPPORTED_CERTIFICATE", "CERTIFICATE_UNKNOWN"), _UNFIT),
    **dict.fromkeys(("DECRYPT_ERROR", "ACCESS_DENIED"), _UNFIT),
}


def tls_failure(error: BaseException | None, peer: str) -> BqflowError | None:
    """None unless TLS itself says why `error`, or what led to it, happened."""
    while error and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    if isinstance(error, ssl.SSLCertVerificationError):
        said = one_line(error.verify_message).rstrip(".")
        if fault := _SERVER_FAULTS.get(error.verify_code):
            return BrokerUnavailable(f"The certificate of {peer} {fault.format(said=said)}.")
        return BrokerUnavailable(
            f"The certificate of {peer} is not trusted ({said}). " + _GIVE_AUTHORITY
        )
    return alert_failure(str(getattr(error, "reason", "")).rpartition("_ALERT_")[2], peer)


def alert_failure(alert: str, peer: str) -> BqflowError | None:
    """`alert` is as OpenSSL names it, such as UNKNOWN_CA."""
    sentence = peer if "://" in peer else peer[0].upper() + peer[1:]
    if alert in _CLIENT_FAULTS:
        return AuthError(f"{sentence} " + _CLIENT_FAULTS[alert])
    if alert in ("PROTOCOL_VERSION", "UNSUPPORTED_PROTOCOL"):
        return BrokerUnavailable(
            f"{sentence} has no version of TLS in common with this connection. Enable TLS 1.2 or "
            "1.3 on it, or give Python an SSLContext that allows its version."
        )
    return None
