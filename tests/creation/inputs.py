"""Inputs and connections that the tests of creation share."""

import struct

import msgpack

import bqflow_widget as bq
from tests.support import postgres


def job(name, *children, queue="q", data=None, **opts):
    node = {"name": name, "queueName": queue, "data": {} if data is None else data}
    if opts:
        node["opts"] = opts
    if children:
        node["children"] = list(children)
    return node


def writable(driver, **settings):
    return bq.connect(driver.url, **{"tcp": driver.tcp, "writable": True, **settings})


def stored(driver, key):
    return driver.send("GetJob", id=key)["job"]


def pushed(driver):
    """How many jobs the broker holds."""
    if postgres.URL in driver.env:
        return postgres.stored_jobs(driver.env)
    queues = driver.send("ListQueues")["queues"]
    return sum(sum(driver.send("GetJobCounts", queue=q)["counts"].values()) for q in queues)


def answering(command, reply):
    """For `Proxy.on_request`: answers this command in the broker's place, which never sees it."""

    def on_request(data):
        if command.encode() not in data:
            return None
        request = msgpack.unpackb(data[4:])
        body = msgpack.packb({**reply(request), "reqId": request["reqId"]})
        return struct.pack(">I", len(body)) + body

    return on_request
