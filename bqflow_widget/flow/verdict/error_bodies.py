"""Reduces a JSON body inside an error to the values that say what went wrong.

It reads tokens, not a document: bodies are often cut short, or printed by Python or Node.
"""

import re
from collections.abc import Iterator

_START = re.compile(r"""(?:\[\s*)?\{\s*(?:"[^"]+"|'[^']+'|\w+)\s*:""")
_TOKEN = re.compile(
    r"""
      (?: "(?P<double>(?:[^"\\]|\\.)*)(?:"|\\?$) | '(?P<single>(?:[^'\\]|\\.)*)(?:'|\\?$)
        | (?P<bare>[\w.+-]+) ) (?P<colon>\s*:)?
    | (?P<open>[{\[]) | (?P<close>[}\]])
    """,
    re.VERBOSE,
)
_TELLING = re.compile(
    r"(message|msg|code|type|reason|error|status|detail|title|description|summary|cause|kind"
    r"|exception|errno|param|field|keyword|category|^path|^loc|^name|\btag)s?$",
    re.IGNORECASE,
)
_INCIDENTAL = re.compile(r"(^|_|-)(?i:id|url|uri)$|[a-z](Id|ID|Url)$|(?i:trace|stack|time|date)")
_CONSTANT = re.compile(r"[A-Z]+(_[A-Z]+)+")
_EMPTY = frozenset({"", "error", "null", "None", "undefined"})
_DEEPEST = 3


def without_bodies(text: str, depth: int = 0) -> str:
    """`400 {"error":{"message":"too long"},"request_id":"r1"}` becomes `400 {too long}`."""
    parts = []
    while depth < _DEEPEST and (start := _START.search(text)):
        pairs, end = _pairs(text, start.start())
        values = dict.fromkeys(without_bodies(value, depth + 1) for value in _telling(pairs))
        parts += [text[: start.start()], "{", ", ".join(values), "}"]
        text = text[end:]
    return "".join([*parts, text])


def _pairs(text: str, start: int) -> tuple[list[tuple[str, str]], int]:
    """Each value with the key that it stands under, and where the body ends."""
    pairs: list[tuple[str, str]] = []
    keys = [""]
    for token in _TOKEN.finditer(text, start):
        word = token["double"] or token["single"] or token["bare"] or ""
        if token["open"]:
            keys.append(keys[-1])
        elif token["close"]:
            keys.pop()
            if len(keys) == 1:
                return pairs, token.end()
        elif token["colon"]:
            keys[-1] = word
        else:
            pairs.append((keys[-1], re.sub(r"\\(.)", _unescaped, word)))
    return pairs, len(text)


def _unescaped(escape: re.Match[str]) -> str:
    return " " if escape[1] in "nrt" else escape[0] if escape[1] == "u" else escape[1]


def _telling(pairs: list[tuple[str, str]]) -> Iterator[str]:
    pairs = [pair for pair in pairs if pair[1] not in _EMPTY and not _INCIDENTAL.search(pair[0])]
    has_known_key = any(_TELLING.search(key) for key, _ in pairs)
    for key, value in pairs:
        if key == "type" and "://" in value:
            yield value.rsplit("/", 1)[1]  # RFC 9457 names a kind of problem by a URL.
        elif _TELLING.search(key):
            is_code = value.lstrip("-").isdigit() and key.lower() not in ("path", "loc")
            yield f"code {value}" if is_code else value
        elif not has_known_key:
            yield f"{key}: {value}"
        elif value.count(" ") > 1 or _CONSTANT.fullmatch(value):
            yield value
