"""The id, number or address in text that was copied from a ticket, such as `order #5025.`"""

import re
from typing import NamedTuple

_OPENING = "#№([{<\"'`“\u2018« "
_CLOSING = ".,;:!?…)]}>\"'`”’» "
_BARE = re.compile(r'\w(?:[^()\[\]{}"]*\w)?')
_WORD = re.compile(r"[^\W\d_]+[.:]?|[#№]")
_HASHED = re.compile(r"(?<![^\s(\[])[#№] ?(\w[\w-]{2,}\w)")
_NUMBER_WORDS = frozenset({"id", "no", "nr", "number", "#", "№"})
_MOST_WORDS = 4
_DISTINCT_LENGTH = 4


class Reference(NamedTuple):
    text: str
    labels: tuple[str, ...] = ()
    """The words that say what it refers to, such as "order"."""
    stands_alone: bool = True
    """False if it means little without its labels, as in `chunk 3` or `HTTP 503`."""


def reference_in(pasted: str) -> Reference:
    """The text itself, if there is nothing to take off."""
    bare = _unwrapped(pasted)
    if labelled := _labelled(bare):
        return labelled
    # In `bull:my #1234 queue:7`, the colon shows that the text is a key and not a sentence.
    hashed = [each for each in _HASHED.findall(pasted) if _has_digit(each)]
    if len(hashed) == 1 and not re.search(r":\S", pasted):
        words = _WORD.findall(pasted.replace(hashed[0], " "))
        return Reference(hashed[0], _labels(words))
    is_json = pasted.endswith('":')
    return Reference(bare if _BARE.fullmatch(bare) and not is_json else pasted)


def is_whole_in(part: str, text: str) -> bool:
    """5025 is whole in `ORD-5025`, but not in `15025` or `5025.5`."""
    return bool(re.search(rf"(?<![^\W_])(?<!\d\.){re.escape(part)}(?![^\W_]|\.\d)", text))


def _labelled(text: str) -> Reference | None:
    *words, last = text.split() or [""]
    code = _unwrapped(last)
    if not (0 < len(words) <= _MOST_WORDS and all(map(_WORD.fullmatch, words))):
        return None
    if not (_BARE.fullmatch(code) and (_has_digit(code) or "@" in code)):
        return None
    is_marked = last[0] in "#№" or words[-1].rstrip(".:").lower() in _NUMBER_WORDS
    is_distinct = "@" in code or (is_marked and len(code) >= _DISTINCT_LENGTH)
    labels = _labels(words)
    return Reference(code, labels, is_distinct or not labels)


def _labels(words: list[str]) -> tuple[str, ...]:
    plain = (word.rstrip(".:").lower() for word in words)
    return tuple(word for word in plain if word not in _NUMBER_WORDS and word != "job")


def _unwrapped(text: str) -> str:
    return text.lstrip(_OPENING).rstrip(_CLOSING)


def _has_digit(text: str) -> bool:
    return any(map(str.isdecimal, text))
