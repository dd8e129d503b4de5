"""Which fields and values a factor may not quote. A notebook or a picture keeps what it says."""

import re
from collections.abc import Sequence
from functools import lru_cache

from bqflow_widget.flow.masking import mask_credentials, mask_payload

_LONGEST_SHOWN = 100

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PERSON = "user|customer|client|contact|person|recipient|sender|buyer|patient|member|owner|holder"
_PERSONAL = re.compile(
    r"\b(?:e ?mail|phone|telephone|tel|mobile|msisdn|street|zip|post(?:al)? ?code|ssn|iban"
    r"|passport|dob|birth\w*|ip|lat|latitude|lng|lon|longitude|salary|pan|cvv|cvc|pin|otp|login"
    r"|address(?: line)?|(?:card|account|tax|national) (?:number|no)|(?:tax|national) id"
    rf"|(?:first|last|full|given|family|middle|display|nick|sur|billing|shipping|{_PERSON}) ?name"
    r")(?:e?s)?$"
)
_PERSONAL_TEXT = re.compile(
    r"[\w.+-](?:@|%40)[\w-]+\.[a-z]|\A\+\d[\d ()-]{7,}\Z|\A\d{3}[ .-]\d{2,3}[ .-]\d{4}\Z"
    r"|\A(?:\d{4}[ -]?){3}\d{3,4}\Z|\A[A-Z]{2}\d\d(?: ?[A-Z\d]){11,}\Z|\A\d{1,3}(?:\.\d{1,3}){3}\Z",
    re.IGNORECASE,
)
_RANDOM_TEXT = re.compile(r"(?=[a-z+]{0,40}\d)(?=\d{0,40}[a-z])[a-z\d+]{20}", re.IGNORECASE)
_ID = re.compile(r"\b(?:id|uuid|guid|ref)s?$")
_RELEASE = re.compile(r"\b(?:sha|commit|version|release|deploy|build|revision)$")


@lru_cache(maxsize=1024)
def _words(path: tuple[str, ...]) -> str:
    """`customer.firstName` gives "customer first name"."""
    return " ".join(_WORD.findall(".".join(path))).lower()


def names_an_id(path: Sequence[str]) -> bool:
    return bool(_ID.search(_words(tuple(path))))


def names_a_credential(path: Sequence[str]) -> bool:
    """True also of everything inside a field such as `auth`."""
    return any(mask_payload("sample", name) != "sample" for name in path)


def is_private_field(path: Sequence[str]) -> bool:
    return names_a_credential(path) or bool(_PERSONAL.search(_words(tuple(path))))


def is_private_text(text: str) -> bool:
    """Long text counts too, since anything may be in it."""
    if len(text) > _LONGEST_SHOWN:
        return True
    return mask_credentials(text) != text or bool(_PERSONAL_TEXT.search(text))


def is_private_value(path: Sequence[str], value: object) -> bool:
    """That a field is empty, null, true or false gives nothing away."""
    if value in (None, "") or isinstance(value, bool):
        return False
    if is_private_field(path):
        return True
    if not isinstance(value, str):
        return False
    may_be_random = names_an_id(path) or _RELEASE.search(_words(tuple(path)))
    return is_private_text(value) or bool(not may_be_random and _RANDOM_TEXT.search(value))
