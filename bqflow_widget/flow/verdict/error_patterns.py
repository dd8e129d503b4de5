"""An error without what varies from job to job.

Joining two errors is worse than splitting one, so a word is kept unless its form, or the word
before it, shows that it is a value.
"""

import re
from functools import lru_cache

from bqflow_widget.flow.verdict.error_bodies import without_bodies

MASK = "…"

_SERVICE_PORTS = "1433|1521|3306|5432|5672|6379|9092|9200|11211|27017"
# These count only after a host, since they are minutes and line numbers too.
_LOW_PORTS = "22|25|465|587"
_HTTP_STATUSES = "40[0-589]|41[035]|42[29]|50[0-4]"
_DATA_NOUNS = (
    "user|username|customer|account|tenant|entry|value|input|file|object|blob|document|record|order"
    "|product|item|sku|email|address|recipient|title|slug|id|token|string|literal|received|got"
)
_COUNTED_NOUNS = (
    "user|customer|account|order|item|record|id|row|line|page|job|position|request|req|invoice"
    "|shipment|parcel|payment|charge|refund|transaction|booking|subscription|cart|product|sku"
    "|tenant|member|employee|contact|ticket|task|event|message|post|comment|report|document|batch"
    "|chunk|part|segment|frame|shard|partition|offset|column|step|attempt|run|pid|number"
)
_MEASURES = "id|number|count|size|length|amount|total|quantity|limit|offset|index|value"
_UNITS = "attempt|time|row|item|record|result|error|byte|second|minute|hour|day"
# After a number, what shows that it counts or measures something. "503 errors" has a status.
_QUANTITY = rf"""
    [.:,/-]\d | % | \ of\ \d | (?<=\ 1)\ (?:{_UNITS})\b
  | (?! (?<=[45]\d\d)\ errors ) \ (?: (?:{_UNITS}|{_COUNTED_NOUNS}|token|character|file)e?s
                                     | entries | retries | m?s | [kKMG]i?B ) \b
"""
_CODE = r"\W{0,3} -? (?: \d{1,8} | 0x[0-9a-fA-F]{1,8} | \d[0-9A-Z]{4} ) \b"
_BEFORE_A_STATUS = r"\w*(?:status|code|err|error|http|signal|ed)|response|with|got|an?|the"
_SCHEMA_NOUNS = "column|field|property|attribute|reading|constraint|index|variable|parameter"
_FILE_TYPES = (
    "pdf|csv|tsv|txt|json|jsonl|xml|html|docx?|xlsx?|pptx?|zip|gz|tar|parquet|png|jpe?g|gif|webp"
    "|tiff?|heic|svg|mp[34]|mov|wav|webm|mkv|tmp|log|bin"
)
_DOMAINS = "com|net|org|io|dev|app|co|ai|cloud|internal|local|example|test|uk|de|fr|eu"
_PATH_PART = r"""[^\s"'`<>,;()\[\]{}]"""
_PATH_END = rf"{_PATH_PART}*(?<![.:])"

# At each place, the first alternative that matches wins.
_PARTS = re.compile(
    rf"""
      (?P<quoted>
          (?: \b(?i:{_DATA_NOUNS})[ :=]{{1,2}}
            | (?i:syntax\ for\ (?:type\ )?[\w ]{{1,30}}|base\ 10|to\ float):\ )
      ) (?: "[^"]{{1,200}}" | '[^']{{1,200}}' )
    | (?P<answer> ^ [\w-]+ \ (?:{_HTTP_STATUSES}) $ )
    | (?P<numbered>
          \b (?i:{_COUNTED_NOUNS}) \ \#?
        | \b (?:for|of|in|on) \ (?!(?:{_BEFORE_A_STATUS})\ ) [a-z]+ \ (?=[45]\d\d\b)
        | (?: (?<=[a-z])(?:Id|ID|_id) | \b(?i:id|not\ found) ) :? \x20
        | (?: (?<=[({{]) | (?<=[,;]\ ) | \b(?i:unknown|missing|duplicate|no\ such|too\ many)\ )
            (?i:{_COUNTED_NOUNS}|{_MEASURES}) s? (?: :\  | \ \( )
        | \b (?i:invalid\ (?:{_MEASURES})) :\x20
      ) [EP]? \d+ \b (?![.-]\w)
    | (?<![\w.,]) 1\ (?P<unit>{_UNITS}) \b
    | (?P<key>\)=) \( [^)]* \)
    | (?P<row>row\ contains\ ) \( .* \)
    | (?P<labelled> \b(?i:(?:request|trace|correlation|host)[ _-]?id)[>:= ]{{1,3}} )
        [\w+/=:.-]{{6,}}
    | (?P<name> \b(?i:module|package)\ '[^'\d]{{1,200}}'
        | \b(?i:{_SCHEMA_NOUNS})\ ["'`] [A-Za-z_.]+ \d{{1,2}} [A-Za-z_.]* ["'`] )
    | \b[a-z][a-z0-9+]{{1,15}}://{_PATH_END} | \barn:aws{_PATH_END}
    | (?<![\w.+-]) [\w.+-]+ @ [\w-]+ (?:\.[\w-]+)+
    | (?<![\w.-]) (?: \d{{1,3}}(?:\.\d{{1,3}}){{3}} | (?:[a-z0-9-]+\.)+(?:{_DOMAINS}) )
        (?![\w-]|\.\w)
        (?: (?P<port> :(?:{_SERVICE_PORTS}|{_LOW_PORTS})\b ) | (?::\d+)? (?:/{_PATH_END})? )
    | (?<![\w:]) (?:[0-9a-f]{{1,4}}:){{2,7}}:?[0-9a-f]{{1,4}} \b
    | (?<![\w/<.-]) (?: [A-Z]:\\ | \.{{0,2}}/(?=[\w.~]) | [\w.-]+/[\w.-]+/ ) {_PATH_END}
    | (?<![\w/.-]) (?:[\w.-]+/)? [\w.-]+ \.(?:{_FILE_TYPES}) \b (?![.(]\w|\()
    | (?<![\w-]) [0-9a-fA-F]{{8}} (?:-[0-9a-fA-F]{{4}}){{3}} -[0-9a-fA-F]{{12}}
    | \b (?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),?\ (?:\d\d?\ )?[A-Z][a-z]{{2}} (?=\ \d)
    | (?P<code>
          \b (?i: status(?:\ ?code)? | (?:error|exit|response)?_?code | errno | signal | sqlstate
                | http(?:/[\d.]+|error)? ) {_CODE} (?![.:-]\d)
        | \b (?i: error | err | returned | respon(?:se|ded)(?:\ with)? | answered | replied
                | (?:exited|failed)(?:\ with)? ) {_CODE} (?!{_QUANTITY})
        | (?: ^ | (?<=[(\[]) | (?<=:\ ) ) [45]\d\d \b (?!{_QUANTITY})
        | (?: ^ | (?<=^\() ) \d{{1,5}} (?=,\ |\ [A-Z_]{{4}}|\ \(\w{{5}}\))
        | (?<![\w\#$.,-]) [45]\d\d (?= \ (?![KMG]i?B\b)[A-Z] | [ -][45]\.\d )
        | (?<![\d.]) [45]\.\d\.\d{{1,3}} \b (?!\.\d)
        | \b (?: (?:ORA|PLS|TNS|NJS)-\d{{3,5}} | (?:E|P|TS|AADSTS|PGRST)\d{{3,6}} ) \b
        | \b (?i: s3 | ec2 | utf-?\d+ | sha-?\d+ | md5 | x509 | ipv[46] | oauth2 | base64 | h26\d
                | u?int\d\d? | float\d\d | http2 ) \b
        | (?<=\ ) (?:{_HTTP_STATUSES}) (?= [.,;:)]? (?:$|\ (?:from|for|on|at|while)\b) )
        | \b [A-Za-z_]+ _v\d\d? \b
        | :(?:{_SERVICE_PORTS}) \b | localhost:(?:{_LOW_PORTS}) \b
      )
    | (?<=\ ) - (?=\d)
    | \b (?: [^\W\d]*\d\w* | [a-f]{{8,}}\b | [a-z]{{2,5}}_(?=\w*[A-Z]\w*[A-Z])[A-Za-z]{{12,}}\b )
    """,
    re.VERBOSE,
)
_RUN = re.compile(f"{MASK}(?:[-_.,:/+=]{{0,2}}{MASK})+")
_PREFIXES = ("quoted", "numbered", "key", "row", "labelled")


@lru_cache(maxsize=4096)
def pattern_of(text: str) -> str:
    """The text must be on one line."""
    return _RUN.sub(MASK, _PARTS.sub(_masked, without_bodies(text)))


def _masked(part: re.Match[str]) -> str:
    if part["code"] or part["name"] or part["answer"]:
        return part[0]
    if part["unit"]:  # "1 attempt" reads as "2 attempts" does.
        return f"{MASK} {part['unit']}s"
    before = next(filter(None, map(part.group, _PREFIXES)), "")
    return before + MASK + (part["port"] or "")
