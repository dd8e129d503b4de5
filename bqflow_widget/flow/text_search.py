"""Compares text as a reader does, and tells a store how to rule jobs out without decoding them."""

import json
import re
import unicodedata
from collections import defaultdict
from functools import cache

from bqflow_widget.flow.masking import mask_credentials
from bqflow_widget.flow.wording import one_line

Clue = frozenset[bytes]
"""At least one of these is in a matching job's stored text, once its ASCII is in lower case.

That holds for plain text, and for JSON however it was escaped.
"""

_PIECES = re.compile(r"[a-z0-9]+|[^\x00-\x7f]")
# Above these, the only characters that fold to others are compatibility ideographs.
_FOLDING_RANGES = (range(0x80, 0x1F000), range(0x2F800, 0x2FA20))
_MOST_SPELLINGS = 40
_EXCERPT = 80
_LEAD = 24


def fold(text: str) -> str:
    """The same for texts that differ only in case, or in how their accents are encoded."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", text).casefold())


def excerpt(text: str, folded_part: str = "") -> str:
    """One short line of the text that shows the part, unless that is within a credential."""
    text, start = mask_credentials(text), 0
    if len(text) > _EXCERPT and (place := fold(text).find(folded_part)) > _LEAD:
        # Folding changes lengths, so the place in the original is found by bisection.
        end = len(text)
        while end - start > 1:
            middle = (start + end) // 2
            start, end = (middle, end) if len(fold(text[:middle])) <= place else (start, middle)
        start = max(0, start - _LEAD)
    return ("…" if start else "") + one_line(text[start:], _EXCERPT)


def clues_to(folded: str) -> list[Clue]:
    """What any text that holds this one must show, the most telling first."""
    pieces = sorted(dict.fromkeys(_PIECES.findall(folded)), key=len, reverse=True)
    clues = [_spellings(piece) for piece in pieces if piece.isprintable()]
    return [clue for clue in clues if len(clue) <= _MOST_SPELLINGS]


def _spellings(piece: str) -> Clue:
    spellings = {piece}
    if piece.isascii():
        # JSON allows an escape for any letter. No usual encoder writes one, so a hint will do.
        spellings.update(f"\\u00{ord(each) >> 4:x}" for each in piece + piece.upper())
        others = {source for each in piece for source in _sources().get(each, ())}
    else:
        parts = piece + unicodedata.normalize("NFD", piece)[1:]
        others = {source for each in parts for source in (each, *_sources().get(each, ()))}
    # Of a surrogate pair, the second half: JSON within JSON doubles the backslash between them.
    spellings.update(others, [json.dumps(each)[-7:-1] for each in others])
    return frozenset(each.encode() for each in spellings)


@cache
def _sources() -> dict[str, list[str]]:
    """For each character, those outside ASCII that fold to text which holds it."""
    sources = defaultdict(list)
    for codes in _FOLDING_RANGES:
        for start in codes[::64]:
            block = "\0".join(map(chr, range(start, start + 64)))
            if fold(block) != block:
                for source in block[::2]:
                    for each in set(fold(source)) - {source}:
                        sources[each].append(source)
    return dict(sources)
