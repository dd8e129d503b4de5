"""What BullMQ's writers do alike, on Redis and on PostgreSQL."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import islice

from msgspec.structs import replace

from bqflow_widget.actions.editing import UpdateData
from bqflow_widget.actions.retrying import Retry
from bqflow_widget.brokers.bullmq.rows import parse_result
from bqflow_widget.brokers.bullmq.stored_data import data_to_send
from bqflow_widget.brokers.bullmq.write_rules import check, just_changed
from bqflow_widget.errors import ActionRefused, BrokerUnavailable
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import one_line
from bqflow_widget.protocols.action import ActionPlan
from bqflow_widget.protocols.writing import Writer, WriteSession


class AtomicWriter(Writer, WriteSession):
    """Each write tests its own conditions atomically, so the writer can be its own session."""

    obstacle = None
    check = staticmethod(check)

    def session(self) -> AbstractContextManager[WriteSession]:
        return nullcontext(self)


@contextmanager
def before_the_write() -> Iterator[None]:
    """A connection that is lost in here must not be taken for a write whose reply was lost."""
    try:
        yield
    except BrokerUnavailable as error:
        raise ActionRefused("Nothing was changed. " + error.message) from error


def updated_data(action: UpdateData, job: Job, stored: str) -> str:
    """The text that replaces `stored`, unless it would overwrite a change since `job` was read."""
    if action.conflict(job, replace(job, data=parse_result(stored).get("result", {}))):
        raise ActionRefused(just_changed(job))
    return data_to_send(action.data, stored)


def first_refusals(
    groups: Iterable[Sized], refusals: Iterator[ActionRefused | None]
) -> list[ActionRefused | None]:
    """One for each group of conditions. `refusals` has one for each condition, in order."""
    return [next(filter(None, list(islice(refusals, len(group)))), None) for group in groups]


def deduplicated_retries(plans: Sequence[ActionPlan]) -> list[tuple[ActionPlan, str]]:
    """Each with its job's deduplication id, which BullMQ does not check on a retry."""
    return [
        (plan, str(option.get("id")))
        for plan in plans
        if isinstance(plan.action, Retry)
        if isinstance(option := plan.job.options.get("deduplication"), dict)
    ]


def warn_of_duplicate(plan: ActionPlan, holder: str) -> None:
    plan.warnings.append(
        f"Another job, {one_line(holder, 60)}, holds its deduplication key. "
        "Both will run, so the work may be done twice."
    )
