"""The five ways to add a flow, on any broker."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from bqflow_widget.actions.guard import Guard, Write
from bqflow_widget.api.flow_plan import FlowPlan
from bqflow_widget.creation.created import Created
from bqflow_widget.creation.plan import Method
from bqflow_widget.creation.planning import make_plan
from bqflow_widget.flow.wording import count
from bqflow_widget.protocols.calls import public_call
from bqflow_widget.protocols.writing import Creator

JobInput = Mapping[str, Any] | str
JobInputs = Iterable[Mapping[str, Any]] | str


@contextmanager
def adding(guard: Guard, action: str, target: str = "") -> Iterator[Write]:
    """As `guard.write`. Jobs are added all or none, so an interrupt never makes that partial.

    Set the write's message before sending.
    """
    interrupt = None
    with guard.write(action, target) as write:
        try:
            yield write
        except KeyboardInterrupt as error:
            if not (write.commands_made or write.in_flight):
                raise
            interrupt = error
            if write.in_flight:
                write.outcome = "unknown"
                write.message = (
                    "Interrupted before the broker replied, so the write may have happened. If "
                    f"it did: {write.message}"
                )
    if interrupt:
        interrupt.add_note(write.message)
        raise interrupt


class CreatingBroker:
    """A job is a dict as FlowProducer takes it: `name`, `queueName`, `data`, `opts`, `children`.

    Any argument may also be JSON text. Bad input raises `InvalidInput`, with its path, before
    anything is sent.
    """

    _guard: Guard
    _creator: Creator

    @public_call("write")
    def add(self, tree: JobInput, options: JobInput | None = None) -> Created:
        """Adds a parent and its descendants. Children run before their parent.

        `options` may hold default options by queue: `{"queuesOptions": {"mail": {"attempts": 5}}}`.
        """
        return self._create("add", tree, options)

    @public_call("write")
    def add_bulk(self, trees: JobInputs) -> Created:
        """Adds several trees at once, each as `add` does."""
        return self._create("add_bulk", trees)

    @public_call("write")
    def add_chain(self, steps: JobInputs) -> Created:
        """Adds steps that run one after another, in the order given."""
        return self._create("add_chain", steps)

    @public_call("write")
    def add_bulk_then(self, parallel: JobInputs, final: JobInput) -> Created:
        """Adds jobs that run side by side, and a final job that runs after them all."""
        return self._create("add_bulk_then", parallel, final)

    @public_call("write")
    def add_tree(self, tree: JobInput) -> Created:
        """Adds a tree whose root runs first: each child waits for the job that it is inside."""
        return self._create("add_tree", tree)

    def plan(self, method: Method, *arguments: JobInput | JobInputs | None) -> FlowPlan:
        """Checks and draws what `add` or one of its kin would create, and sends nothing.

        For example `broker.plan("add_chain", steps)`. It works on a read-only connection.
        """
        return FlowPlan(make_plan(self._creator.dialect, method, arguments))

    def _create(self, method: Method, *arguments: object) -> Created:
        with adding(self._guard, method) as write:
            plan = make_plan(self._creator.dialect, method, arguments)
            if not plan.jobs:
                write.message = "The list was empty, so nothing was sent."
                return Created(method, (), ())
            write.target = self._creator.root_key(plan)
            write.arguments = count(len(plan.jobs), "job")
            write.message = f"Created {write.arguments}."
            created = self._creator.create(plan, write)
            write.target = created.roots[0]
            write.message = created.summary
            return created
