"""What Python sends to the browser. Every string may be other people's text.

`scripts/generate_types.py` turns these, and the signatures of event handlers, into TypeScript.
"""

from typing import Literal, TypedDict

from bqflow_widget.api.links import Tool
from bqflow_widget.view.styles import StateStyle, Tone
from bqflow_widget.view.time_axis import Tick
from bqflow_widget.view.timing_chart import Row, Style
from bqflow_widget.widget.recent import Recent

Connection = Literal["connecting", "connected", "lost"]
Highlight = Literal["", "blocker", "tolerated", "asked for"]
Filter = Literal["name", "status", "queue", "age"]
CellLink = Literal["", "problems", "scheduler"]
OverviewPart = Literal["problems", "queues", "schedulers"]


class Toolbar(TypedDict):
    source: str
    kind: str
    access: str
    recorded: str  # When a recording was made; empty with a broker.
    investigation: str  # The name of the file that keeps what is read.
    offline: bool  # Only that file can answer.
    root: str
    link: str
    can_back: bool
    can_forward: bool
    can_search: bool
    recent: list[Recent]


class Work(TypedDict):
    label: str
    fraction: float | None
    error: str


class LiveEvent(TypedDict):
    key: str
    name: str
    id: str
    kind: str
    tone: Tone
    time: str


class Live(TypedDict):
    on: bool
    connection: Connection
    problem: str
    checked_at: float | None  # By the kernel's clock, in seconds.
    rate: str
    counts: str
    events: list[LiveEvent]


class Expiry(TypedDict):
    broker: str
    what: str
    note: str
    seconds: float
    read_at: float | None


class Line(TypedDict):
    """A blocker or a finding."""

    code: str
    label: str
    tone: Tone
    message: str
    key: str | None


class Banner(TypedDict):
    status: str
    tone: Tone
    outdated: str  # Why the flow could not be read again.
    recorded: str  # Which investigation it is from, and when it was read.
    headline: str
    detail: str
    hint: str
    hint_is_a_button: bool
    flow: str
    counts: str
    incomplete: bool
    expiry: Expiry | None
    blockers: list[Line]
    more_blockers: int
    findings: list[Line]
    findings_count: str  # Such as "1 warning and 2 notes".
    more_findings: int


class GraphNode(TypedDict):
    id: str
    above: str | None
    group: bool
    absent: bool
    x: float
    y: float
    title: str
    badge: str
    subtitle: str
    status: str
    tone: Tone
    description: str
    highlight: Highlight
    bar: list[tuple[Tone, float]]  # In percent: a job's progress, or a group's states.


class GraphLink(TypedDict):
    source: str
    target: str
    kind: Literal["child", "dependency"]
    points: list[tuple[float, float]]


class Graph(TypedDict):
    opened: int  # Changes when another flow is opened, and not when the same one is read again.
    folds: int  # Counts the uses of Fold.
    nodes: list[GraphNode]
    links: list[GraphLink]
    node_size: tuple[float, float]
    size: tuple[float, float]
    can_fold: bool
    note: str
    legend: list[StateStyle]


class JobRow(TypedDict):
    key: str
    name: str
    where: str
    status: str
    tone: Tone


class Section(TypedDict):
    title: str
    open: bool
    hint: str
    note: str
    code: str
    facts: list[tuple[str, str]]
    jobs: list[JobRow]


class Why(TypedDict):
    title: str
    cause: str
    evidence: list[str]


class Advice(TypedDict):
    title: str
    steps: list[str]
    next_time: list[str]


class Inspector(TypedDict):
    key: str
    name: str
    state: str
    tone: Tone
    subtitle: str
    error: str
    recorded: str
    why: Why | None
    advice: Advice | None
    sections: list[Section]


class FlowRow(TypedDict):
    root: str
    name: str
    id: str
    queue: str
    jobs: str
    age: float | None  # In seconds, at the time of the scan.
    time_left: float | None


class FlowGroup(TypedDict):
    status: str
    tone: Tone
    title: str
    size: str
    rows: list[FlowRow]
    hidden: int
    can_repair: bool


class Flows(TypedDict):
    summary: str
    scanned_at: float | None
    recorded: str
    notes: list[str]
    queues: list[str]
    filters: dict[Filter, str]
    groups: list[FlowGroup]


class ProblemRow(TypedDict):
    id: str
    tone: Tone
    label: str
    title: str
    queue: str
    jobs: str
    since: str
    bars: list[float]  # Its failures over time, each as a share of the tallest.
    last: str
    ongoing: bool


class Failures(TypedDict):
    scale: str
    bars: list[tuple[float, str]]
    start: str
    end: str


class Member(TypedDict):
    key: str
    kind: Literal["flow", "job", "scheduler"]
    name: str
    id: str
    aside: str  # Its age or state.


class Members(TypedDict):
    """The flows, jobs or schedulers of a problem."""

    title: str
    rows: list[Member]
    hidden: int


class OpenProblem(TypedDict):
    """The panel beside the list. It shows a scheduler too."""

    id: str
    tone: Tone
    title: str
    size: str
    detail: str
    steps: list[str]
    evidence: list[str]
    can_repair: bool
    failures: Failures | None
    members: list[Members]
    note: str


class FactorRow(TypedDict):
    text: str
    sentence: str
    bars: list[tuple[float, str]]  # A share and its caption: of these jobs, then of the others.
    detail: str
    chosen: bool


class FactorJobs(TypedDict):
    rows: list[JobRow]
    hidden: int
    repair: str  # The button's label. Empty if there is no button.


class Factors(TypedDict):
    """What the jobs of the open problem, or of the selected blocker, have in common."""

    problem: str | None  # Its id. None for a blocker.
    work: str
    error: str
    summary: str
    recorded: str
    rows: list[FactorRow]
    notes: list[str]
    steps: list[str]  # If there are any, they replace the problem's.
    listed: FactorJobs | None  # The jobs of the chosen factor.


class Column(TypedDict):
    title: str
    tip: str
    is_number: bool


class Cell(TypedDict):
    text: str
    tone: Tone | None
    link: CellLink  # A click lists the problems of the queue `target`, or opens that scheduler.
    target: str


class Table(TypedDict):
    columns: list[Column]
    rows: list[list[Cell]]
    sorted_by: str
    descending: bool


class Overview(TypedDict):
    status: str  # Empty until there is one that can be claimed.
    tone: Tone
    headline: str
    read_at: float | None
    recorded: str
    notes: list[str]
    parts: list[tuple[OverviewPart, str, str]]  # With a title and a size.
    part: OverviewPart
    filter: str
    problems: list[ProblemRow]
    opened: OpenProblem | None
    table: Table | None  # The queues or the schedulers.
    hidden: int
    empty: str


class PathStep(TypedDict):
    key: str | None  # None for a run of jobs that is left out.
    label: str
    share: str
    tip: str


class Timeline(TypedDict):
    summary: str
    steps: list[PathStep]
    origin: str
    ticks: list[Tick]
    squeezed: Tick | None
    zoomed: bool
    rows: list[Row]
    styles: dict[str, Style]


class VersionMarker(TypedDict):
    time: str
    status: str
    tone: Tone


class Versions(TypedDict):
    markers: list[VersionMarker]
    index: int


class RunBar(TypedDict):
    run: str
    height: float
    tone: Tone
    words: str
    is_open: bool


class Runs(TypedDict):
    bars: list[RunBar]
    tallest: str
    summary: str
    is_slower: bool


class EntryRow(TypedDict):
    number: int
    time: str
    call: str
    outcome: str
    tone: Tone


class Entries(TypedDict):
    name: str
    summary: str
    unfolded: bool
    rows: list[EntryRow]
    chosen: int | None
    can_back: bool
    can_forward: bool
    when: str
    answer: str


class Call(TypedDict):
    about: str
    code: str


class Calls(TypedDict):
    """Python in index of the forms, where those cannot run."""

    note: str
    remedies: list[Call]
    title: str  # Empty in a tab that has no form.
    calls: list[Call]


class FirstScreen(TypedDict):
    """Traits that let a view draw with no answer from the kernel. None once a view has drawn."""

    app: bytes | None
    names: list[str] | None  # Of the traits that hold what may be saved of the state.


class State(TypedDict, total=False):
    """What is on screen. A job's data, result and log belong only in what `_savable` drops."""

    token: str
    framed: bool
    height: int
    tool: Tool
    tabs: list[tuple[Tool, str]]
    selected: str | None
    toolbar: Toolbar
    work: Work
    live: Live
    banner: Banner | None
    graph: Graph | None
    inspector: Inspector | None
    timeline: Timeline | None
    overview_work: Work | None
    overview: Overview | None
    factors: Factors | None
    scan: Work | None
    flows: Flows | None
    python: Calls | None
    versions: Versions | None
    runs: Runs | None
    entries: Entries | None


class Found(TypedDict):
    request: str
    rows: list[JobRow]
    start: int
    total: int
    page_size: int


class MatchRow(TypedDict):
    job: JobRow
    age: str
    field: str
    excerpt: str


class MatchChart(TypedDict):
    status: str  # Empty if there is no verdict.
    tone: Tone
    headline: str
    detail: str
    hint: str
    key: str | None  # The job whose flow has that verdict.
    recorded: str
    summary: str
    notes: list[str]
    origin: str
    ticks: list[Tick]
    squeezed: Tick | None
    rows: list[Row]  # One that is not a job's has an empty id.
    styles: dict[str, Style]


class Matches(TypedDict):
    text: str
    summary: str
    searched_at: float | None  # None until the search has ended.
    recorded: str
    can_repeat: bool
    choice: str  # Why no flow was opened, when the text is a job's id and something else too.
    unlisted_id: str  # A number that may be the id of a job that the search has not reached.
    work: Work
    notes: list[str]
    unfolded: bool
    can_chart: bool
    as_timeline: bool
    chart: MatchChart | None  # None while it is being read.
    rows: list[MatchRow]
    hidden: int


class Messages(TypedDict, total=False):
    """Sent once, and no part of the state."""

    app: None  # The code is in the message's buffer.
    answered: float  # The kernel's clock, after each event.
    changes: State
    found: Found
    markdown: str
    matches: Matches | None
    picture: dict[str, str]  # The output that the notebook should hold, by MIME type.
    reveal: str  # The key of a job to bring into view.
