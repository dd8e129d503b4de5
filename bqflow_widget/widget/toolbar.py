"""The id box, Back and Forward, the tabs, progress and errors."""

from collections.abc import Callable
from datetime import UTC
from functools import partial

from bqflow_widget.api.flow import analysis_of
from bqflow_widget.api.links import TOOLS, Link, Tool, is_link, parse_link
from bqflow_widget.api.pasted import clean_id, clean_text
from bqflow_widget.errors import JobNotFound
from bqflow_widget.flow.wording import clock, one_line
from bqflow_widget.widget import messages
from bqflow_widget.widget.recent import Recent, recent_roots, remember
from bqflow_widget.widget.screen import Screen
from bqflow_widget.widget.session import Session

_MOST_VISITS = 100
_TITLES: dict[Tool, str] = {
    "overview": "Overview",
    "explore": "Explore",
    "timeline": "Timeline",
    "create": "Create",
    "operations": "Job methods",
    "flows": "Flows",
}


def link_of(session: Session) -> Link:
    root = session.flow.root.key if session.flow else None
    version = session.history_flow
    return Link(version.run.run if version else root, session.selected, session.tool)


class Toolbar:
    def __init__(self, session: Session, screen: Screen) -> None:
        self._session, self._screen = session, screen
        self._visits = [link_of(session)]
        self._position = 0
        self._returning_to: int | None = None
        self._recent = recent_roots(session.broker) if session.broker else []
        screen.on(
            back=self.back,
            forward=self.forward,
            refresh=session.loader.refresh,
            cancel=session.loader.runner.cancel,
            dismiss=self._dismiss,
            tool=self._choose,
        )
        screen.show(tabs=[(tool, _TITLES[tool]) for tool in TOOLS if session.has_tool(tool)])
        session.observe(self._remember, "opened")
        session.observe(self._record, ["opened", "selected", "tool"])
        session.observe(lambda _: self._draw() if session.history_flow else None, "flow")
        session.observe(self._draw_work, ["error", "outdated"])
        session.loader.runner.watch_status(self._draw_work)
        self._draw()

    def open(self, text: str | int, queue: str | None = None) -> None:
        """Takes a job id or a link."""
        cleaned = clean_id(text)
        if is_link(cleaned):
            self.follow(parse_link(cleaned), queue)
        else:
            self.follow(Link(cleaned), queue)

    def follow(
        self,
        link: Link,
        queue: str | None = None,
        failed: Callable[[Exception], None] | None = None,
    ) -> None:
        session = self._session
        queue = None if queue is None else clean_text(queue, "The queue")
        with session.lock:
            self._returning_to = None
            tool = link.mode if session.has_tool(link.mode) else "explore"
            if link.root is None or session.flow is None:
                session.tool = tool
            if link.root is not None:
                # While a first flow loads, the user may already choose another tab.
                then = tool if session.flow else None
                session.loader.open(link.root, queue, select=link.node, tool=then, failed=failed)

    def back(self) -> None:
        self._step(-1)

    def forward(self) -> None:
        self._step(1)

    def _step(self, direction: int) -> None:
        session = self._session
        with session.lock:
            returning = self._returning_to if session.loader.runner.busy else None
            target = (self._position if returning is None else returning) + direction
            if not 0 <= target < len(self._visits):
                return
            link = self._visits[target]
            if link.root and link.root != link_of(session).root:
                failed = partial(self._step_past, link.root, direction)
                session.loader.open(link.root, select=link.node, tool=link.mode, failed=failed)
                self._returning_to = target
                return
            session.loader.runner.cancel()
            self._position, self._returning_to = target, None
            jobs = session.flow.jobs if session.flow else {}
            selected = link.node if link.node in jobs else session.selected
            self._visits[target] = Link(link_of(session).root, selected, link.mode)
            with session.hold_trait_notifications():
                session.selected, session.tool = selected, link.mode
            self._draw()

    def _step_past(self, root: str, direction: int, error: Exception) -> None:
        """Forgets a flow that has been deleted, and goes on to the view beyond it."""
        self._returning_to = None
        if not isinstance(error, JobNotFound):
            self._session.report(error)
            return
        kept: list[Link] = []
        for place, visit in enumerate(self._visits):
            if visit.root != root and kept[-1:] != [visit]:
                kept.append(visit)
            if place == self._position:
                position = len(kept) - 1
        self._visits, self._position = kept, position
        self._draw()
        self._step(direction)
        self._session.error = f"Skipped the flow {one_line(root, 80)}, which has been deleted."

    def _record(self, _: object) -> None:
        link, returning = link_of(self._session), self._returning_to
        if returning is not None and self._visits[returning].root == link.root:
            self._position = returning
            self._visits[returning] = link
        elif self._visits[self._position] == Link():  # The empty view is not worth going back to.
            self._visits[self._position] = link
        elif self._visits[self._position] != link:
            self._visits = [*self._visits[: self._position + 1], link][-_MOST_VISITS:]
            self._position = len(self._visits) - 1
        self._returning_to = None
        self._draw()

    def _remember(self, _: object) -> None:
        broker, flow = self._session.broker, self._session.flow
        if broker and flow and not self._session.entry:
            remember(broker, Recent(root=flow.root.key, name=one_line(flow.root.label, 60)))
            self._recent = recent_roots(broker)

    def _choose(self, tool: Tool) -> None:
        self._session.tool = tool

    def _dismiss(self) -> None:
        self._session.error, self._session.loader.runner.error = "", None

    def _draw(self) -> None:
        broker, flow = self._session.broker, self._session.flow
        if broker and not self._session.history_flow:
            kind, address, recorded = broker.kind, broker.address, ""
            access = "writable" if broker.writable else "read-only"
            access = "" if self._session.is_offline else access
        elif flow:
            source = analysis_of(flow).snapshot.source
            kind, address, access = source.kind, source.address, ""
            recorded = clock(flow.captured_at.astimezone(UTC))
        elif history := self._session.history:
            kind, address, access, recorded = "History", history.location, "history", ""
        link = link_of(self._session)
        toolbar: messages.Toolbar = {
            "source": one_line(address.removeprefix("http://")),
            "kind": one_line(kind),
            "access": access,
            "recorded": recorded,
            "investigation": self._session.recorder.name if self._session.recorder else "",
            "offline": self._session.is_offline,
            "root": link.root or "",
            "link": str(link),
            "can_back": self._position > 0,
            "can_forward": self._position < len(self._visits) - 1,
            "can_search": self._session.can_search,
            "recent": self._recent,
        }
        self._screen.show(toolbar=toolbar, tool=self._session.tool)

    def _draw_work(self, _: object) -> None:
        session, work = self._session, self._session.loader.runner.status
        in_the_banner = session.outdated and session.outdated.message == session.error
        error = work["error"] or ("" if in_the_banner else session.error)
        self._screen.show(work=work | {"error": error})
