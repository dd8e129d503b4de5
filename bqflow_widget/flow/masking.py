"""Masks credentials in other people's text, in the forms in which errors and logs quote them.

Every pattern either consumes what it scans or scans a bounded length, so the time is linear.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

MASKED = "***"

_NAME = r"""
    (?P<strong> pass(?:word|wd|phrase) | secret | (?:(?<![a-z])|(?-i:(?=P[a-z]))) (?:pass|pwd)
      | (?:api|access|secret|private|account|subscription|signing|encryption|auth)[ _-]?key )
  | token | authorization | cookie | credentials? | signature | sess(?:ion)?id
  | (?<![a-z])(?:auth|sig|jwt) | (?<=[?&])key
"""
_NAME_CLUES = (
    r"(?:pass|pwd|secret|key|token|auth|cookie|credential|sig|sess|jwt)[a-z]{0,9}+\W{0,10}?[:=&]"
)
_SECRET_FIELD = re.compile(rf"(?:{_NAME})\Z", re.IGNORECASE | re.VERBOSE)
# JSON inside JSON has backslashes before its quotes. Text that was cut has no closing quote.
_QUOTE = r"""(?:\\{0,7}["'`]|&quot;)"""
_QUOTED = rf"(?P<quote>{_QUOTE}) (?P<value> (?: (?P=quote){{2}} | (?<=\\). | (?!(?P=quote)). )*+ )"
# A & or ; belongs to the value, unless another pair follows it.
_BARE = r"""(?: [^\s"'&;\\] | [&;](?![\w .;-]{1,40}=|[\s"']|$) | \\(?![\\nrt"']) )+ (?<![,.)\]}])"""
_COOKIE = r"""[\w.-]{1,99}=[^\s"'\\;]*+"""
_SLASHES = r":(?:\\{0,3}/){2}"
# What follows "Bearer" or "password:" when an error says that the credential is wrong or absent.
_NO_SECRET = re.compile(
    r"\W{0,3}|null|none|nil|undefined|true|false|yes|no|required|missing|invalid|expired|empty"
    r"|tokens?|auth(?:entication|orization)?|header|scheme|prefix|credentials?|(?:realm|error)=.*"
    r"|format|value|is|was|not|and|or|in|of|for",
    re.IGNORECASE,
)
# Words, and what else begins a message: an error's code, an address, a time or a URL.
_WORDS = re.compile(
    r"(?:[A-Z]?[a-z]{1,20}+(?![a-z])|[A-Z]{2,20}+(?![A-Z])|[_.:()-])++"
    r"|[A-Z]{1,6}-?\d{3,6}|\d{1,4}[.:-][\d.:TZ-]++|(?:\w++://|arn:).*"
)
_FIELD_START = re.compile(r"(?:^|[{,]|\\n)\s*[\w-]*\Z", re.MULTILINE)
_FIELD_END = re.compile(r"[,}\r\n]|\\[rn]|\ ?\}|\Z")


def _is_given(found: re.Match[str]) -> bool:
    return not _NO_SECRET.fullmatch(found["value"])


def _is_no_word(found: re.Match[str]) -> bool:
    return len(found["value"]) > 5 and not _WORDS.fullmatch(found["value"])


def _is_no_port(found: re.Match[str]) -> bool:
    """`https://api:8080/users/ann@example.com` has no password."""
    is_web = found.string.endswith(("http", "https", "ws", "wss"), 0, found.start())
    return not (is_web and re.match(r"\d{1,5}\\?[/?#]", found["value"]))


def _is_field(found: re.Match[str]) -> bool:
    """`password: swordfish` on a line of its own, but not `Invalid password: too short`."""
    text, start = found.string, found.start()
    stands_alone = _FIELD_START.search(text, max(start - 40, 0), start)
    is_field = found["strong"] and stands_alone and _FIELD_END.match(text, found.end())
    return _is_given(found) and bool(is_field or _is_no_word(found))


class _Form(NamedTuple):
    clue: re.Pattern[str]
    """Text that lacks this, in lower case, is not searched. That is many times as fast."""
    pattern: re.Pattern[str]
    is_secret: Callable[[re.Match[str]], bool]

    def masked(self, found: re.Match[str]) -> str:
        if not self.is_secret(found):
            return found[0]
        start, end = (at - found.start() for at in found.span("value"))
        return found[0][:start] + MASKED + found[0][end:]


def _form(
    clues: str, pattern: str, is_secret: Callable[[re.Match[str]], bool] = _is_given
) -> _Form:
    clue = re.compile("|".join(clues.split()))
    return _Form(clue, re.compile(pattern, re.IGNORECASE | re.VERBOSE), is_secret)


_FORMS = (
    _form(
        "-----begin",
        r"-----BEGIN[A-Z ]{0,20}PRIVATE\ KEY[A-Z ]{0,6}-----"
        r"(?P<value> (?:(?!-----END)[\w\s+/=\\:,-])*+ )",
    ),
    # URLs. A password may hold a raw @ or /.
    _form(
        "@",
        rf"""{_SLASHES} [^\s"<>:/\[]{{0,200}}+ :
        (?P<value> [^\s"<>/]+(?=@) | (?:(?!{_SLASHES})[^\s"<>])+?(?=@) )""",
        _is_no_port,
    ),
    _form("@", rf"{_SLASHES} (?P<value> [\w%+=~-]{{20,}}+ ) (?= (?::[\w*-]{{0,20}})? @ )"),
    _form("redis", rf"rediss?{_SLASHES} (?P<value> [^\s\"<>:/@]++ ) @"),
    _form("%40", r"%3A%2F%2F [\w.-]{0,200}+ %3A (?P<value> (?:(?!%2F)[\w.%~!*-])+? ) %40"),
    _form(r"@tcp\(", r": (?P<value> [^\s:]{1,200}? ) @tcp\("),
    _form(
        "hooks /bot",
        r"(?: hooks\.slack\.com/\w{1,20}/ | discord(?:app)?\.com/api/webhooks/"
        r"  | api\.telegram\.org/bot ) (?P<value> [\w:-]++ (?:/[\w-]*\d[\w-]*+)*+ (?:/\w{20,}+)? )",
    ),
    # Headers.
    _form("bearer", r"\bbearer(?:\ {1,8}|%20) (?P<value> [\w.~+/=|:%-]+ (?<![.:]) )"),
    _form(
        "authorization",
        r"authorization[\]\"'\\]{0,4}[:=]\ ?\[?(?:basic|token|bot|api-?key|key|negotiate|ntlm)\ "
        r"(?P<value> [\w.~+/=:-]++ )",
    ),
    _form("basic", r"\b(?-i:Basic)\ (?P<value> [a-z\d+/]{12,}+ ={0,2} )", _is_no_word),
    _form(
        "cookie",
        rf"cookie:\ ? (?P<value> {_COOKIE} (?:;\ ?{_COOKIE})*+ )",
    ),
    # Names with values.
    _form(
        _NAME_CLUES,
        rf"(?:{_NAME}) (?:{_QUOTE}\]?)? \ ?(?:=>|[:=])\s{{0,40}} (?:\[\s{{0,40}})? b? {_QUOTED}",
    ),
    _form("pwd password", r"(?:pwd|password)=\{ (?P<value> (?:[^}\n]|\}\})*+ )"),
    _form("pwd password", r";\ ?(?:pwd|password)=(?![{\"']) (?P<value> [^;=\n]{1,200}+ ) (?=;)"),
    _form(
        _NAME_CLUES, rf"(?:{_NAME}) (?:=|\ =\ |\)=\() (?![=>]|b?{_QUOTE}|\{{\*) (?P<value>{_BARE})"
    ),
    # With no space after the colon it is a Redis key, unless JSON or Go wrote it.
    _form(
        _NAME_CLUES,
        rf"""(?:{_NAME}) (?: :[ \t]{{1,8}} | {_QUOTE}:\ ? | (?-i:(?<=[{{ ]Password)): )
        (?!b?{_QUOTE}) (?P<value> [^\s"'\\,<>{{}}\[\]]+ (?<![.;:)]) )""",
        _is_field,
    ),
    _form(
        "password: client_secret: api_key:",
        r"(?<![\w:-])(?:password|client_secret|api_key): (?P<value> [\w!#$%*+/=@^~-]++ )",
        _is_no_word,
    ),
    _form("%3d", rf"(?:{_NAME})%3D (?P<value> (?:(?!%26)[\w.%~!*-])++ )"),
    _form("x-", r"\bx-[\w-]{0,30}?(?:key|token|secret):\ ? (?P<value> [\w.~+/=-]++ )"),
    _form("</", rf"<[\w:]{{0,40}}?(?:{_NAME})> (?P<value> [^<\n]++ ) </"),
    # Commands, as child_process, SQL drivers and ioredis quote them.
    _form("--", rf"\ --[\w-]{{0,40}}?(?:{_NAME})\ (?![-<]) (?P<value> \S++ )", _is_no_word),
    _form("curl", r"""\ (?:-u|--user)\ ["']?[^\s:]{0,200}+: (?P<value> [^\s"']++ )"""),
    _form("redis-cli", r"redis-cli\ [^\n]{0,200}?(?<=\ )-a\ (?P<value> \S++ )"),
    _form("mysql", r"mysql\w{0,8}\ [^\n]{0,200}?(?<=\ )(?-i:-p) (?P<value> \S++ )"),
    _form("password identified", rf"(?-i:\bPASSWORD|IDENTIFIED\ BY)\ {_QUOTED}"),
    _form("args", r"""auth["'],\s{0,40}"?args"?:\ ?\[ (?P<value> [^\]]*+ )"""),
    # Tokens that their issuers made easy to recognise.
    _form(
        "eyj sk- k_live_ k_test_ whsec_ ghp_ gho_ ghu_ ghs_ ghr_ _pat_ pat- xox akia asia aiza "
        r"ya29\. sg\. npm_ hf_ shpat_",
        r"""(?:(?<![\w-])|(?<=\\n)) (?P<value> (?-i:
            eyJ[\w-]{8,}+ \.[\w.-]*[\w-]
          | (?: sk- | [sr]k_(?:live|test)_ | whsec_ | gh[pousr]_ | github_pat_ | glpat- | shpat_
              | xox[a-z]- | AIza | ya29\. ) (?=[\w-]{0,40}[A-Z\d]) [\w-]{16,}+
          | (?:npm|hf)_[A-Za-z\d]{30,}+ | A[KS]IA[A-Z\d]{16}\b | SG\.[\w-]{16,}+\.[\w-]{16,}+
        ) )""",
    ),
)
_ANY_CLUE = re.compile("|".join({form.clue.pattern for form in _FORMS}))
_LONGEST_CACHED = 2000


def mask_credentials(text: str) -> str:
    """Call it before cutting the text, since half a credential may not be recognised."""
    return _cached(text) if len(text) <= _LONGEST_CACHED else _masked(text)


def _masked(text: str) -> str:
    lower = text.lower()
    if _ANY_CLUE.search(lower):
        for form in _FORMS:
            if form.clue.search(lower):
                text = form.pattern.sub(form.masked, text)
    return text


_cached = lru_cache(maxsize=4096)(_masked)  # Failed jobs share their errors and stack frames.


def mask_payload(payload: Any, field: str = "") -> Any:
    """A copy of a JSON value, with its texts masked, and its fields that are named as secrets.

    `field` is the name or the path under which the value stands.
    """
    top = [payload]
    places: list[tuple[Any, Any, bool]] = [(top, 0, _names_a_secret(field))]
    while places:
        holder, place, is_secret = places.pop()
        value = holder[place]
        if isinstance(value, dict):
            holder[place] = copy = {mask_credentials(str(name)): value[name] for name in value}
            places += [(copy, name, _names_a_secret(name)) for name in copy]
        elif isinstance(value, list | tuple):
            holder[place] = items = list(value)
            places += [(items, index, is_secret) for index in range(len(items))]
        elif is_secret and not _NO_SECRET.fullmatch(str(value)):
            holder[place] = MASKED
        elif isinstance(value, str):
            holder[place] = mask_credentials(value)
    return top[0]


@lru_cache(maxsize=4096)
def _names_a_secret(field: str) -> bool:
    return bool(_SECRET_FIELD.search(field.rstrip(".0123456789")))  # A path may end in an index.


def masked_repr(value: Any) -> str:
    """For a named tuple of job text. A notebook keeps its repr, while its fields stay exact."""
    fields = [
        f"{name}={mask_payload(each) if isinstance(each, str | dict) else each!r}"
        for name, each in value._asdict().items()
    ]
    return f"{type(value).__name__}({', '.join(fields)})"


def mask_lines(lines: tuple[str, ...]) -> tuple[str, ...]:
    """Together, since a credential may span lines."""
    text = "\n".join(lines)
    masked = mask_credentials(text)
    return lines if masked == text else tuple(masked.split("\n"))
