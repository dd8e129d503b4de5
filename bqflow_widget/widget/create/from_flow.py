"""The open flow as a text for the Create tab."""

from typing import Any

from bqflow_widget.api.broker import Broker, replayer
from bqflow_widget.api.flow import Flow, analysis_of
from bqflow_widget.creation.document import as_json
from bqflow_widget.creation.plan import Method
from bqflow_widget.creation.problems import written
from bqflow_widget.creation.replay import Replay, ReplayOptions
from bqflow_widget.creation.replay_source import lacks_contents
from bqflow_widget.creation.typed_values import typed_parts
from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.wording import named, some_jobs
from bqflow_widget.widget.create.prefill import Prefill

_MOST_JOBS = 1000


def prefill_from(flow: Flow, broker: Broker) -> Prefill:
    if len(flow.jobs) > _MOST_JOBS:
        raise InvalidInput(
            f"A flow of more than {_MOST_JOBS:,} jobs is too long to edit as text. "
            "To add a copy of the flow, use Replay."
        )
    gone = [job for job in flow.jobs.values() if lacks_contents(job)]
    blanks = {
        job.key: {"name": job.label, "queueName": job.queue or "?", "data": {}} for job in gone
    }
    replay = replayer(broker, flow, ReplayOptions(blanks)).describe()
    notes = [f"This is a copy of the flow of {named(flow.root)}, with new ids.", *replay.warnings]
    if gone:
        notes.append(
            f"The broker no longer has {some_jobs(gone)}. Fill in the blanks, or delete them."
        )
    if replay.after and not replay.is_chain_or_tree:
        notes.append("The copy loses the dependencies between siblings. To keep them, use Replay.")
    typed = ((job, part) for job in replay.jobs.values() for part in typed_parts(job.data))
    if analysis_of(flow).snapshot.source.rules.stores_types and (first := next(typed, None)):
        job, (path, kind) = first
        notes.append(
            f"{written(path)} of {named(job)} may have been {kind}. The copy has plain JSON. "
            "To keep the type, use Replay."
        )
    method, document = _document(replay)
    return Prefill(as_json(document), " ".join(notes), method)


def _document(replay: Replay) -> tuple[Method, Any]:
    nodes = replay.nodes
    if not (replay.after and replay.is_chain_or_tree):
        tops = [nodes[key] for key in replay.tops]
        return ("add", tops[0]) if len(tops) == 1 else ("add_bulk", tops)
    if len({earlier for (earlier,) in replay.after.values()}) == len(nodes) - 1:
        return "add_chain", list(nodes.values())
    for key, (earlier,) in replay.after.items():
        nodes[earlier].setdefault("children", []).append(nodes[key])
    return "add_tree", next(iter(nodes.values()))
