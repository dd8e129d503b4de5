"""Gives a replayed job's data the Dates and Buffers that a snapshot shows only as JSON."""

from bqflow_widget.brokers.bunqueue.frames import Packed
from bqflow_widget.brokers.bunqueue.replies import NOT_FOUND
from bqflow_widget.brokers.bunqueue.stored_data import data_to_send, data_with_types, first_bigint
from bqflow_widget.brokers.bunqueue.tcp import Tcp
from bqflow_widget.brokers.bunqueue.wire import parse_job
from bqflow_widget.creation.plan import CreationPlan, NewJob
from bqflow_widget.creation.typed_values import type_in_doubt, typed_parts
from bqflow_widget.errors import BrokerError
from bqflow_widget.flow.job import Job

_MOST_READS = 5000
"""Half of what the broker allows a connection in a minute."""
_MOST_READ_UNASKED = 500
"""A small BigInt looks like any number, so in a flow of up to this size every job is read."""


def replayed_data(plan: CreationPlan, tcp: Tcp) -> dict[NewJob, Packed]:
    """From the old job's stored form while this broker has it; otherwise as `plan.typed` says."""
    packed, reads = {}, 0
    for job in plan.jobs:
        if job.origin is None:
            continue
        doubts = list(typed_parts(job.data))
        why = "the old job is not on this broker, so its type cannot be checked"
        if doubts and reads == _MOST_READS:
            why = f"only {_MOST_READS:,} old jobs are checked for their types"
        elif doubts or len(plan.jobs) <= _MOST_READ_UNASKED:
            reads += 1
            if stored := _stored(job.origin, tcp):
                packed[job] = data_to_send(job.data, stored)
                if path := first_bigint(packed[job]):
                    why = "is a BigInt, which the broker takes in no flow. Give it as text"
                    raise job.problem(why, *path)
                continue
        if doubts and plan.typed:
            packed[job] = data_with_types(job.data)
        elif doubts and plan.typed is None:
            raise type_in_doubt(*doubts[0], why, can_keep=True).within(*job.path)
    return packed


def _stored(old: Job, tcp: Tcp) -> bytes | None:
    frames: list[bytearray] = []
    tcp.on_frame = frames.append
    try:
        now = parse_job(tcp.call("GetJob", id=old.id).get("job"), old.id, payloads=False)
    except BrokerError as error:
        if error.reason == NOT_FOUND:
            return None
        raise
    finally:
        tcp.on_frame = lambda frame: None
    return bytes(frames[-1]) if (now.queue, now.created_at) == (old.queue, old.created_at) else None
