"""Adds flows with one atomic PUSHF, linked exactly as the official FlowProducer links them."""

from typing import Any

from bqflow_widget.actions.guard import with_polling
from bqflow_widget.brokers.bunqueue.backend import BunqueueBackend
from bqflow_widget.brokers.bunqueue.dialect import DIALECT, WIRE_NAMES
from bqflow_widget.brokers.bunqueue.frames import Packed
from bqflow_widget.brokers.bunqueue.replay_marks import mark_id, mark_job
from bqflow_widget.brokers.bunqueue.replayed_data import replayed_data
from bqflow_widget.brokers.bunqueue.replies import Reply, refusal
from bqflow_widget.brokers.bunqueue.stored_data import jobs_to_send
from bqflow_widget.brokers.bunqueue.tcp import NotSent, Tcp
from bqflow_widget.brokers.bunqueue.write_connection import WriteConnection
from bqflow_widget.creation.created import Created, created_from
from bqflow_widget.creation.plan import CreationPlan, Method, NewJob
from bqflow_widget.creation.problems import quoted
from bqflow_widget.errors import ActionRefused, BqflowError, BrokerUnavailable, MalformedReply
from bqflow_widget.flow.replays import JUST_REPLAYED
from bqflow_widget.protocols.task import Task
from bqflow_widget.protocols.writing import Sender

_SAMPLE_SIZE = 3
# At its default settings, PostgreSQL runs out of locks for a flow somewhat larger than this.
_MANY_LOCKS = 4_000
_RECOVERED = "The broker's reply was lost, but the jobs are there. Do not add them again."
_LOCKS = (
    " On PostgreSQL it takes a lock for each job: split the flow, or raise the database's "
    "max_locks_per_transaction."
)


class BunqueueCreator:
    dialect = DIALECT

    def __init__(self, backend: BunqueueBackend, writes: WriteConnection) -> None:
        self._backend = backend
        self._writes = writes

    def root_key(self, plan: CreationPlan) -> str:
        return plan.roots[0].id

    def create(self, plan: CreationPlan, write: Sender) -> Created:
        jobs = {job: _wire_job(job, plan.method) for job in plan.children_first()}
        sample = _sample(plan)
        marks = [mark_job(plan.mark)] if plan.mark else []
        # A flow of the greatest size leaves no room in its batch, so its mark follows it.
        along, later = (marks, []) if len(jobs) < DIALECT.max_jobs else ([], marks)
        with self._writes.verified() as tcp:
            _refuse_unsupported_groups(tcp, plan)
            batch: list[Reply] | Packed = [*jobs.values(), *along]
            if data := replayed_data(plan, tcp):
                typed = [(wire, data.get(job)) for job, wire in jobs.items()]
                batch = jobs_to_send([*typed, *[(mark, None) for mark in along]])
            for job in sample:
                if "jobId" in job.opts and tcp.call("GetState", id=job.id)["state"] != "unknown":
                    raise _taken(job)
            # PUSHF is atomic, so one job that was not there before shows that all were added.
            find_out = with_polling(
                lambda: [_RECOVERED] if any(map(self._exists, sample)) else None
            )
            notes = write.send(lambda: _push(tcp, batch, plan, len(jobs) + len(along)), find_out)
        if later:
            notes += self._mark_afterwards(later)
        return created_from(plan, lambda job: job.id, *notes)

    def _mark_afterwards(self, marks: list[Reply]) -> list[str]:
        try:
            with self._writes.verified() as tcp:
                tcp.call("PUSHF", jobs=marks)
        except BqflowError as error:
            return ["The old flow could not be marked as replayed. " + error.message]
        return []

    def _exists(self, job: NewJob) -> bool:
        raw = self._backend.reader(Task()).requests.jobs([job.id])[job.id]
        if isinstance(raw, BqflowError):
            raise raw
        found = (raw.get("name"), raw.get("queue")) if isinstance(raw, dict) else None
        return found == (job.name, job.queue)


def _push(tcp: Tcp, batch: list[Reply] | Packed, plan: CreationPlan, size: int) -> list[str]:
    try:
        # `call` would also convert the reply, which repeats every job in full.
        (reply,) = tcp.call_many([{"cmd": "PUSHF", "jobs": batch}])
    except NotSent as closed:
        raise ActionRefused(f"{closed} Nothing was sent: try again.") from None
    if reply.get("ok") is not True:
        error = refusal(reply, "PUSHF")
        if error.reason == "Internal server error":
            # Its storage failed, perhaps after the commit.
            raise BrokerUnavailable(
                "The broker answered: Internal server error."
                + _LOCKS * (len(plan.jobs) > _MANY_LOCKS)
            )
        if plan.mark and mark_id(plan.mark) in error.reason:
            raise ActionRefused(JUST_REPLAYED)
        taken = (
            job for job in plan.jobs if reply.get("error") == f"Flow job {job.id} already exists"
        )
        job = next(taken, None)
        raise _taken(job) if job else error
    data = reply.get("data")
    made = data.get("jobs") if isinstance(data, dict) else None
    if not isinstance(made, list) or len(made) != size:
        raise MalformedReply("The broker's reply does not list the jobs that were sent.")
    return []


def _taken(job: NewJob) -> ActionRefused:
    problem = job.problem(
        f"a job with the id {quoted(job.id)} already exists, or is still awaited", "opts", "jobId"
    )
    return ActionRefused(f"{problem}. Nothing was added; choose another id, or leave it out.")


def _sample(plan: CreationPlan) -> list[NewJob]:
    """The jobs to look for if the reply is lost: with ids of ours, and likely to stay longest."""

    def rank(job: NewJob) -> tuple[bool, bool, bool]:
        opts = job.opts
        fleeting = bool(opts.get("removeOnComplete") or opts.get("removeOnFail"))
        return fleeting, "jobId" in opts, not (job.children or job.previous)

    return sorted(plan.jobs, key=rank)[:_SAMPLE_SIZE]


def _refuse_unsupported_groups(tcp: Tcp, plan: CreationPlan) -> None:
    grouped = next((job for job in plan.jobs if "group" in job.opts), None)
    if grouped and str(tcp.call("Hello").get("version")).startswith("2.8."):
        problem = grouped.problem("groups need Bunqueue 2.9, and this is 2.8", "opts", "group")
        raise ActionRefused(f"{problem}. Nothing was added.")


def _wire_job(job: NewJob, method: Method) -> Reply:
    data = dict(job.data)
    fields: dict[str, Any] = {"name": job.name, "data": data}
    if job.opts:
        fields.update(_wire_options(job.opts))
    if method in ("add_chain", "add_tree"):
        data["__flowParentId"] = job.previous.id if job.previous else None
    if job.previous:
        fields["dependsOn"] = [job.previous.id]
    if job.parent:
        fields["parentId"] = job.parent.id
    if linked := job.parent or job.previous:
        data["__parentId"] = linked.id
        data["__parentQueue"] = linked.queue
    children = [child.id for child in job.children]
    if method == "add_bulk_then" and not job.parent:
        data["__flowParentIds"] = data["__childrenIds"] = children
    if children:
        data["__childrenIds"] = fields["dependsOn"] = fields["childrenIds"] = children
    if job.after:
        fields["dependsOn"] = [*children, *[other.id for other in job.after]]
    return {"id": job.id, "queue": job.queue, "input": fields}


def _wire_options(opts: dict[str, Any]) -> Reply:
    fields = {WIRE_NAMES.get(name, name): value for name, value in opts.items()}
    names = {"id": "groupId", "maxSize": "groupMaxSize", "priority": "priority"}
    for name, value in fields.pop("group", {}).items():
        fields[names[name]] = value
    return fields
