"""Workers of BullMQ's Python package, for python.mjs, which decides how each job ends.

It takes one JSON message a line, and sends its own the same way. The argument is the broker's URL.
"""

import asyncio
import itertools
import json
import sys
from typing import Any

from bullmq import Job, Worker
from bullmq.custom_errors import UnrecoverableError

URL = sys.argv[1]
BACKEND = {"backend": "postgres"} if URL.startswith("postgres") else {}
workers: dict[str, Worker] = {}
outcomes: dict[int, asyncio.Future[dict[str, Any]]] = {}
runs = itertools.count()


def send(**message: Any) -> None:
    print(json.dumps(message), flush=True)


def work(queue: str, options: dict[str, Any]) -> None:
    def described(job: Job) -> dict[str, Any]:
        return {"id": job.id, "name": job.name, "queueName": queue, "data": job.data}

    async def handle(job: Job, token: str) -> Any:
        run = next(runs)  # Jobs that are taken together share a token.
        outcomes[run] = asyncio.get_running_loop().create_future()
        send(event="active", job=described(job), run=run)
        outcome = await outcomes[run]
        if "error" in outcome:
            raise (UnrecoverableError if outcome["givesUp"] else RuntimeError)(outcome["error"])
        return outcome.get("result")

    workers[queue] = Worker(queue, handle, {"connection": URL, **BACKEND, **options})
    for event in ("completed", "failed"):
        workers[queue].on(event, lambda job, *_: send(event="ended", job=described(job)))


async def main() -> None:
    while line := await asyncio.to_thread(sys.stdin.readline):
        match message := json.loads(line):
            case {"work": queue, "options": options}:
                work(queue, options)
                send(event="ready", queue=queue)
            case {"stop": queue}:
                await workers.pop(queue).close(force=True)
                send(event="ready", queue=queue)
            case {"run": run} if not outcomes[run].done():
                outcomes[run].set_result(message)


asyncio.run(main())
