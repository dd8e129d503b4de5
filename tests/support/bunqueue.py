"""Drives a real Bunqueue with its own commands, sharing no code with the reader under test."""

import json
import socket
import struct
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import msgpack

from bqflow_widget.demo import npm
from bqflow_widget.demo.bunqueue import bunqueue_server

RUNTIMES = {"2.8.59": Path(__file__).with_name("bunqueue28"), "2.9.5": npm.DEMO_RUNTIME}


def eventually(check, seconds=20):
    """The first true value of `check()`."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def node(job_id, *children, queue="q", name=None, data=None, after=(), **options):
    """A job with its children. `after` names other jobs of the batch that it waits for."""
    own = {"name": name or job_id, "data": dict(data or {}), "maxAttempts": 1, **options}
    below = []
    for child in children:
        top = child[0]["input"]
        top["parentId"] = job_id
        top["data"].update(__parentId=job_id, __parentQueue=queue)
        below += child
    child_ids = [child[0]["id"] for child in children]
    if child_ids:
        own["childrenIds"] = own["data"]["__childrenIds"] = child_ids
    if child_ids or after:
        own["dependsOn"] = [*child_ids, *after]
    return [{"id": job_id, "queue": queue, "input": own}, *below]


def chain(*steps):
    """Links single nodes as `addChain` does."""
    previous = None
    for (step,) in steps:
        step["input"]["data"]["__flowParentId"] = previous and previous["id"]
        if previous:
            step["input"]["dependsOn"] = [previous["id"]]
            step["input"]["data"].update(__parentId=previous["id"], __parentQueue=previous["queue"])
        previous = step
    return [step for (step,) in steps]


def large_flow():
    """10,000 jobs: "report", 99 "region-R" below it, and 100 "fetch-R-N" below each."""
    regions = [
        node(
            f"region-{r}",
            *[
                node(f"fetch-{r}-{n}", queue="fetch", name="fetch", data={"shop": n})
                for n in range(100)
            ],
            queue="regions",
            name="region",
        )
        for r in range(99)
    ]
    return node("report", *regions, queue="reports", name="monthly-report")


class Driver:
    """One TCP connection. Jobs that it pulls stay active until it settles them or closes."""

    def __init__(self, server, token=None, wrap=lambda plain: plain, env=None):
        self.server = server
        self.env = env or {}
        self.url, self.tcp = server.url, server.tcp
        self._socket = wrap(socket.create_connection(("127.0.0.1", server.tcp), timeout=60))
        self._replies = self._socket.makefile("rb")
        if token:
            self.send("Auth", token=token)

    def close(self):
        self._replies.close()
        self._socket.close()

    def attempt(self, cmd, **fields):
        body = msgpack.packb({"cmd": cmd, **fields})
        self._socket.sendall(struct.pack(">I", len(body)) + body)
        (size,) = struct.unpack(">I", self._replies.read(4))
        return msgpack.unpackb(self._replies.read(size), ext_hook=lambda code, data: None)

    def send(self, cmd, **fields):
        reply = self.attempt(cmd, **fields)
        assert reply["ok"], reply
        return reply

    def push(self, *flows):
        self.send("PUSHF", jobs=[job for flow in flows for job in flow])

    def fill(self, queue, number):
        """Adds waiting jobs that belong to no flow."""
        for start in range(0, number, 1000):
            jobs = [{"name": "other", "data": {}}] * min(1000, number - start)
            self.send("PUSHB", queue=queue, jobs=jobs)

    def state(self, job_id):
        return self.send("GetState", id=job_id)["state"]

    def until(self, job_id, state):
        eventually(lambda: self.state(job_id) == state)

    def register_worker(self, *queues, name="worker"):
        return self.send("RegisterWorker", name=name, queues=list(queues))["data"]["workerId"]

    def pull(self, queue="q"):
        """Takes the next job, waiting for one, and gives its id."""
        return eventually(lambda: self.send("PULL", queue=queue)["job"])["id"]

    def complete(self, queue="q", result="ok"):
        job_id = self.pull(queue)
        self.send("ACK", id=job_id, result=result)
        return job_id

    def fail(self, queue="q", error="boom"):
        job_id = self.pull(queue)
        self.send("FAIL", id=job_id, error=error, stack=[f"Error: {error}", "at run (job.js:7:3)"])
        return job_id

    def drain(self, queue="q", errors=None, results=True):
        """Settles every ready job: those in `errors` fail with that text, the rest complete."""
        errors = errors or {}
        settled = []
        while jobs := self.send("PULLB", queue=queue, count=1000)["jobs"]:
            ids = [job["id"] for job in jobs]
            good = [job_id for job_id in ids if job_id not in errors]
            if good:
                returned = {"results": [{"rows": 1}] * len(good)} if results else {}
                self.send("ACKB", ids=good, **returned)
            for job_id in errors.keys() & ids:
                error = errors[job_id]
                self.send("FAIL", id=job_id, error=error, stack=[f"Error: {error}"])
            settled += ids
        return settled

    def stuck_large_flow(self, results=True):
        """`large_flow`, run as far as it goes with "fetch-87-93" failing."""
        self.push(large_flow())
        self.drain("fetch", {"fetch-87-93": "ECONNRESET"}, results)
        eventually(lambda: self.send("GetJobCounts", queue="regions")["counts"]["waiting"] == 98)
        self.drain("regions", results=results)

    def official(self, body):
        """Runs JavaScript under Bun with this version's official client; gives what it returns.

        In scope are `client` (the module), `connection` and `producer` (a FlowProducer).
        """
        script = f"""
            import * as client from "bunqueue/client";
            const connection = {{ host: "127.0.0.1", port: {self.tcp} }};
            const producer = new client.FlowProducer({{ connection }});
            const value = await (async () => {{ {body} }})();
            await Bun.write(Bun.stdout, JSON.stringify(value ?? null));
            process.exit(0);
        """
        run = subprocess.run(
            [npm.bun(), "run", "-"],
            input=script,
            cwd=self.server.folder,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert run.returncode == 0, run.stderr
        return json.loads(run.stdout)


@contextmanager
def driven_bunqueue(version="2.9.5", token=None, flags=(), wrap=lambda plain: plain, **settings):
    if token:
        flags = [*flags, "--auth-tokens", token]
    with bunqueue_server(RUNTIMES[version], flags=flags, **settings) as server:
        driver = Driver(server, token, wrap, settings.get("env"))
        try:
            yield driver
        finally:
            driver.close()


def stuck_small_flows(driver):
    """300 flows over six queues, each with a failed leaf, and then 20,000 other waiting jobs."""
    errors = {}
    for n in range(300):
        leaves = [node(f"{step}-{n}", queue=f"q{(n + k) % 6}") for k, step in enumerate("ab")]
        driver.push(node(f"order-{n}", *leaves, queue=f"q{n % 6}", name="order"))
        kinds = ["ECONNRESET", f"timed out after {3000 + n} ms", f"card {n:04} was declined"]
        errors[f"a-{n}"] = kinds[n % 3]
    for number, size in enumerate([4000, 4000, 3000, 3000, 3000, 3000]):
        driver.drain(f"q{number}", errors)
        driver.fill(f"q{number}", size)
