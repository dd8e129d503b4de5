"""Points to the history when the broker cannot be reached."""

from contextlib import suppress
from typing import TYPE_CHECKING

from bqflow_widget.errors import BqflowError
from bqflow_widget.flow.advice import Message, Phrase
from bqflow_widget.flow.wording import clock, one_line
from bqflow_widget.protocols.calls import Call

if TYPE_CHECKING:
    from bqflow_widget.histories.queries import Queries

_OF_A_FLOW = ("flow", "why")
_OF_THE_BROKER = ("flows", "overview")
_IN_A_TERMINAL = "To read it, keep --history and leave out the broker's URL, also in BQFLOW_URL."


def pointer_to_history(queries: "Queries", address: str, call: Call) -> str:
    """What to add to the error. Empty if the history cannot answer this call either."""
    with suppress(BqflowError):
        if call.name in _OF_A_FLOW:
            job_id, queue = call.arguments["job_id"], call.arguments.get("queue")
            flow, _ = queries.locate(job_id, queue, address, None)
            last = queries.versions(flow)[-1]
            state = "gone" if last.vanished else last.status
            has = f" The history has this flow, which was {state} at {clock(last.at)}."
            arguments = repr(one_line(job_id, 200)) + (f", queue={queue!r}" if queue else "")
            code = f"broker.history.flow({arguments}, broker=broker)"
            # The widget shows the flow itself.
            return Message(Phrase(f"{has} Open it with {code}.", f"{has} {_IN_A_TERMINAL}", " "))
        if call.name in _OF_THE_BROKER and (passed := queries.passes().get(address)):
            has = f" The history has this broker's flows until {clock(passed[0])}. "
            in_the_widget = "Open them with bq.explore(broker.history)."
            in_python = "List them with broker.history.flows()."
            return has + Message(Phrase(in_python, _IN_A_TERMINAL, in_the_widget))
    return ""
