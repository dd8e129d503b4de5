import struct

import msgpack

READING_COMMANDS = {
    "Auth",
    "Hello",
    "Ping",
    "WaitJob",
    "SubscribeEvents",
    "IsPaused",
    "StorageStatus",
}


def raw(driver, job_id):
    """The broker's own snapshot, or None."""
    return driver.attempt("GetJob", id=job_id).get("job")


def log_lines(driver, job_id):
    return [line["message"] for line in driver.send("GetLogs", id=job_id)["data"]["logs"]]


def commands(proxy):
    """The names of the commands that clients sent through a proxy."""
    data, names = b"".join(proxy.requests), []
    while data:
        end = 4 + struct.unpack(">I", data[:4])[0]
        names.append(msgpack.unpackb(data[4:end])["cmd"])
        data = data[end:]
    return names


def writes(proxy):
    reads = READING_COMMANDS | {"RegisterWorker", "ListWorkers", "UnregisterWorker"}
    return [name for name in commands(proxy) if not name.startswith("Get") and name not in reads]
