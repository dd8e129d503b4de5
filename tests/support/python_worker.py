"""Runs workers of Python's bullmq until its input is closed. Its one argument is JSON."""

import asyncio
import json
import sys

from bullmq import Worker

SETTINGS = json.loads(sys.argv[1])


async def process(job, token):
    await asyncio.sleep(SETTINGS["seconds"])
    if job.id in SETTINGS["errors"]:
        raise ValueError(SETTINGS["errors"][job.id])
    return SETTINGS["result"]


async def main():
    workers = [Worker(queue, process, SETTINGS["options"]) for queue in SETTINGS["queues"]]
    await asyncio.to_thread(sys.stdin.read)
    await asyncio.gather(*(worker.close(force=True) for worker in workers))


asyncio.run(main())
