"""What the cell keeps of an explorer: a picture and the verdict, which need no kernel.

They are an output of their own, since a front end that knows widgets prefers the widget's type
even when its model is gone. A view that has drawn hides that output. After a reload of the page,
Jupyter ignores the kernel's updates to it, so each is also told to the views: see js/src/record.ts.
"""

import secrets
from collections.abc import Callable, Sequence
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import display
from markupsafe import Markup

from bqflow_widget.api.flow import analysis_of
from bqflow_widget.export.display import flow_bundle
from bqflow_widget.flow.wording import shareable
from bqflow_widget.widget import markup
from bqflow_widget.widget.scanning import ScanningTab
from bqflow_widget.widget.screen import Screen
from bqflow_widget.widget.session import Session

_publish: Callable[..., object] = display


class Fallback:
    def __init__(self, session: Session, screen: Screen, scans: Sequence[ScanningTab[Any]]) -> None:
        self._session, self._screen, self._scans = session, screen, scans
        self.scan = next((tab for tab in scans if tab.tool == session.first_tool), None)
        """The tab whose result stands in while no flow is open: the last that was shown."""
        token = secrets.token_hex(6)
        self._name = f"bqf-fallback-{token}"
        self._shown: tuple[object, ...] | None = None
        self._published: dict[str, str] | None = None
        screen.show(token=token)
        screen.on(picture=self._tell_views)
        session.observe(self._update, ["flow", "error"])
        session.observe(self._follow_tool, "tool")
        for tab in scans:
            tab.observe(self._update, "found")
            tab.scanner.observe(self._update, "error")

    def bundle(self) -> dict[str, str]:
        flow, scan = self._session.flow, self.scan
        entry = self._session.entry
        if flow:
            bundle = flow_bundle(analysis_of(flow))
        elif scan and scan.found is not None and not self._session.error:
            bundle = {"text/plain": repr(scan.found), "text/html": scan.found._repr_html_()}
            entry = scan.entry
        else:
            words = shareable(self._error()) or "No flow has been read yet."
            bundle = {"text/plain": words, "text/html": markup.tag("p", words)}
        if when := self._session.when(entry):
            note = Markup('<div style="font-size:.85em;opacity:.75">{}.</div>')
            bundle["text/html"] = note.format(markup.text(when)) + Markup(bundle["text/html"])
            bundle["text/plain"] = f"{when}.\n{bundle['text/plain']}"
        html = markup.tag("div", Markup(bundle["text/html"]), classes=self._name)
        return bundle | {"text/html": str(html)}

    def display(self) -> None:
        with self._session.lock:
            self._shown, self._published = self._subject(), self.bundle()
            _publish(self._published, raw=True, display_id=self._name)

    def _follow_tool(self, _: object) -> None:
        self.scan = next((tab for tab in self._scans if tab.tool == self._session.tool), self.scan)
        if self.scan and self.scan.found is not None:
            self._update(None)

    def _update(self, _: object) -> None:
        if self._shown is not None and self._shown != (subject := self._subject()):
            self._shown, self._published = subject, self.bundle()
            _publish(self._published, raw=True, display_id=self._name, update=True)
            self._tell_views()

    def _tell_views(self) -> None:
        if self._published:
            self._screen.tell(picture=self._published)

    def _subject(self) -> tuple[object, ...]:
        """A live flow is redrawn when its verdict changes, and not whenever a job does."""
        session = self._session
        if session.flow:
            verdict = session.flow.why()
            needs = [(one.cause, one.keys[0]) for one in verdict.blockers if one.needs_person]
            return session.loads, session.entry, verdict.status, needs
        return self._error(), self.scan and self.scan.found

    def _error(self) -> str:
        of_scan = self.scan.scanner.error if self.scan else None
        return self._session.error or (self._session.explain(of_scan) if of_scan else "")


def is_unattended() -> bool:
    """Under nbconvert or Voilà, an output that comes after its cell has ended is lost."""
    shell: Any = get_ipython()
    request = getattr(shell, "parent_header", None) or {}
    return not request.get("content", {}).get("allow_stdin", False)
