"""Drives a real Redis with Node's BullMQ, sharing no code with the reader and writer under test."""

import json
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import redis
import trustme

import bqflow_widget as bq
from bqflow_widget.demo import npm
from bqflow_widget.demo.bullmq import BULLMQ_RUNTIME, redis_server
from bqflow_widget.demo.process import LOOPBACK, free_ports
from tests.support.bunqueue import eventually

RUNTIMES = {5: Path(__file__).with_name("bullmq5"), 6: BULLMQ_RUNTIME}
EARLY_5, MIDDLE_5 = 5.7, 5.45
"""Old clients, which store some things differently."""
_PROJECTS = RUNTIMES | {
    EARLY_5: Path(__file__).with_name("bullmq57"),
    MIDDLE_5: Path(__file__).with_name("bullmq545"),
}
READ_ONLY_RULES = "~* +@read +@connection +multi +exec -@dangerous"


def node(job_id, *children, queue="q", name=None, data=None, **options):
    """A job with its children, as FlowProducer takes it."""
    job = {"name": name or job_id, "queueName": queue, "opts": {"jobId": job_id, **options}}
    job["data"] = {} if data is None else data
    return job | ({"children": list(children)} if children else {})


def large_flow(regions=99, shops=100):
    """By default 10,000 jobs: "report", "region-R" below it, and "fetch-R-N" below each."""

    def region(r):
        fetches = [
            node(f"fetch-{r}-{n}", queue="fetch", name="fetch", data={"shop": n})
            for n in range(shops)
        ]
        return node(f"region-{r}", *fetches, queue="regions", name="region")

    return node("report", *map(region, range(regions)), queue="reports", name="monthly-report")


class Driver:
    """One Node process. Its workers are listed by Redis only while they are meant to be."""

    storage = "redis"

    def __init__(self, server, major=6, prefix="bull", **connection):
        self.server, self.major, self.prefix = server, major, prefix
        self.url = server.url
        self.redis = redis.Redis(
            LOOPBACK,
            server.port,
            db=connection.get("db", 0),
            password=connection.get("password"),
            decode_responses=True,
        )
        self._start({"host": LOOPBACK, "port": server.port, **connection})

    def _start(self, connection):
        settings, major = json.dumps(connection), self.major
        self.process = subprocess.Popen(
            ["node", Path(__file__).with_suffix(".mjs"), npm.install(_PROJECTS[major]), settings],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )
        self._brokers = ExitStack()

    def _stop(self):
        self._brokers.close()
        self.process.kill()
        self.process.communicate()

    def close(self):
        self._stop()
        self.redis.close()

    def reset(self):
        self._brokers.close()
        self.js("await reset()")
        self.prefix = "bull"
        self.redis.flushall()

    def connect(self, url=None, **settings):
        """The product's connection, closed with the test."""
        settings.setdefault("prefix", self.prefix)
        return self._brokers.enter_context(bq.connect(url or self.url, **settings))

    def user(self, rules=READ_ONLY_RULES):
        """The URL of an ACL user with these rules."""
        self.redis.execute_command(
            "ACL", "SETUSER", "guest", "reset", "on", ">open", *rules.split()
        )
        return self.url.replace("://", "://guest:open@")

    def key(self, job_id, queue="q"):
        return f"{self.qualified(queue)}:{job_id}"

    def qualified(self, queue="q"):
        return f"{self.prefix}:{queue}"

    def through(self, proxy):
        return self.url.replace(f":{self.server.port}", f":{proxy.port}")

    def flush(self):
        self.redis.flushall()

    def job_keys(self):
        hashes = self.redis.scan_iter(f"{self.prefix}:*", 5000, "hash")
        return {key for key in hashes if key.count(":") == 2 and not key.endswith(":meta")}

    def has_pending(self, queues):
        """At one instant, so that no job is missed as it releases another."""
        parts = ("wait", "paused", "active", "prioritized", "delayed")
        return self.redis.exists(*[self.key(part, queue) for queue in queues for part in parts])

    def delivered(self):
        """The keys of the children whose results a parent has."""
        return [k for key in self.redis.scan_iter("*:processed") for k in self.redis.hkeys(key)]

    def has_children(self, key):
        return bool(self.redis.keys(f"{key}:*"))

    def exists(self, *keys):
        return self.redis.exists(*keys)

    def evict(self, *keys):
        """Deletes jobs behind BullMQ's back."""
        self.redis.delete(*keys)

    def stored(self, key, field):
        return self.redis.hget(key, field)

    def store(self, key, field, value):
        self.redis.hset(key, field, value)

    def started_an_hour_ago(self, key):
        self.store(key, "processedOn", int(self.stored(key, "processedOn")) - 3_600_000)

    def is_locked(self, key):
        return bool(self.redis.exists(f"{key}:lock"))

    def unlock(self, key):
        self.redis.delete(f"{key}:lock")

    def checks_stalls(self, queue="q"):
        return bool(self.redis.exists(f"{self.qualified(queue)}:stalled-check"))

    def forget_stall_check(self, queue="q"):
        self.redis.delete(f"{self.qualified(queue)}:stalled-check")

    def js(self, body, **values):
        """Runs the body of an async function, with `values` and bullmq.mjs's helpers in scope."""
        request = {"body": body, "prefix": self.prefix, "values": values}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        assert "error" not in answer, answer["error"]
        return answer["value"]

    def add(self, *flows):
        self.js("await producer.addBulk(flows)", flows=flows)

    def fill(self, queue, number):
        """Adds waiting jobs that belong to no flow."""
        body = """
            const other = { name: "other", data: {} };
            for (let left = number; left > 0; left -= 1000)
                await queue(name).addBulk(Array(Math.min(left, 1000)).fill(other));
        """
        self.js(body, name=queue, number=number)

    def call(self, job_id, method, *arguments, queue="q"):
        """A method of the official Job."""
        body = "return (await job(name, id))[method](...args)"
        return self.js(body, name=queue, id=job_id, method=method, args=arguments)

    def on_queue(self, queue, method, *arguments):
        """A method of the official Queue."""
        body = "return queue(name)[method](...args)"
        return self.js(body, name=queue, method=method, args=arguments)

    def state(self, job_id, queue="q"):
        return self.on_queue(queue, "getJobState", job_id)

    def until(self, job_id, state, queue="q"):
        eventually(lambda: self.state(job_id, queue) == state)

    def drain(self, queue="q", errors=None, result="ok", most=None):
        """Runs the ready jobs on a worker that then leaves. Those in `errors` fail."""
        body = """
            const one = worker(name, processor(errors, result), { autorun: false });
            await one.waitUntilReady();
            const ids = [];
            async function lane() {
                while (ids.length !== most) {
                    const next = await one.getNextJob("t", { block: false });
                    if (!next) return;
                    ids.push(next.id);
                    await one.processJob(next, "t", () => false, new Set());
                }
            }
            const lanes = most === null && (await queue(name).getWaitingCount()) > 200 ? 100 : 1;
            await Promise.all(Array.from({ length: lanes }, lane));
            await one.close();
            return ids;
        """
        before = self._worker_connections()
        ids = self.js(body, name=queue, errors=errors or {}, result=result, most=most)
        eventually(lambda: self._worker_connections() <= before)
        return ids

    def idle_worker(self, queue="q", **options):
        """A worker that is connected, and takes no job."""
        body = "await worker(name, null, { autorun: false, ...options }).waitUntilReady()"
        before = self._worker_connections()
        self.js(body, name=queue, options=options)
        eventually(lambda: self._worker_connections() - before)

    def take(self, queue="q", **options):
        """A worker takes the next job and keeps it active. Gives its id."""
        body = """
            const one = worker(name, null, { autorun: false, lockDuration: 600000, ...options });
            await one.waitUntilReady();
            return (await one.getNextJob("t", { block: false })).id;
        """
        return self.js(body, name=queue, options=options)

    def work(self, *queues, errors=None, result="ok", **options):
        """Starts a worker for each queue, until `stop_workers`."""
        body = """
            for (const name of names)
                await worker(name, processor(errors, result), options).waitUntilReady();
        """
        self.js(body, names=queues or ["q"], errors=errors or {}, result=result, options=options)

    def stop_workers(self, force=True):
        """With `force`, the jobs that they hold stay active."""
        self.js("await stopWorkers(force)", force=force)
        eventually(lambda: not self._worker_connections())

    def stuck_large_flow(self):
        """`large_flow`, run as far as it goes with "fetch-87-93" failing."""
        self.add(large_flow())
        self.drain("fetch", {"fetch-87-93": "ECONNRESET"}, {"rows": 1})
        self.drain("regions")

    def contents(self):
        """Everything in the database, in a form that does not depend on any order."""
        client = self.redis
        read = {
            "hash": lambda key: {
                field: json.loads(text) if field in ("opts", "parent") else text
                for field, text in client.hgetall(key).items()
            },
            "list": lambda key: sorted(client.lrange(key, 0, -1)),
            "set": client.smembers,
            "zset": lambda key: sorted(client.zrange(key, 0, -1)),
            "string": client.get,
            "stream": lambda key: sorted(str(fields) for _, fields in client.xrange(key)),
        }
        return {key: read[client.type(key)](key) for key in client.scan_iter()}

    def _worker_connections(self):
        return {client["id"] for client in self.redis.client_list() if client["name"]}


@contextmanager
def driving(server, major=6, **settings):
    driver = Driver(server, major, **settings)
    try:
        yield driver
    finally:
        driver.close()


@contextmanager
def driven_bullmq(*flags, major=6, **settings):
    with redis_server(*flags) as server, driving(server, major, **settings) as driver:
        yield driver


@contextmanager
def tls_bullmq(folder):
    """Gives the driver, the URL of the server's TLS port, and its private authority's file."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    both = authority.issue_cert(LOOPBACK).private_key_and_cert_chain_pem
    both.write_to_path(pem := str(folder / "server.pem"))
    (port,) = free_ports(1)
    flags = ["--tls-port", str(port), "--tls-cert-file", pem, "--tls-key-file", pem]
    with driven_bullmq(*flags, "--tls-auth-clients", "no") as driver:
        yield driver, f"rediss://{LOOPBACK}:{port}", folder / "ca.pem"


@contextmanager
def redis_cluster():
    """Two primaries. The first has the slots below 8192, such as {b}'s; the second has {a}'s."""
    with ExitStack() as stack:
        buses, servers, clients = free_ports(2), [], []
        for half, bus in enumerate(buses):
            flags = ["--cluster-enabled", "yes", "--cluster-port", str(bus)]
            servers.append(server := stack.enter_context(redis_server(*flags)))
            clients.append(client := stack.enter_context(redis.Redis(LOOPBACK, server.port)))
            client.execute_command("CLUSTER", "ADDSLOTSRANGE", half * 8192, half * 8192 + 8191)
        clients[0].execute_command("CLUSTER", "MEET", LOOPBACK, servers[1].port, buses[1])
        eventually(lambda: all(c.cluster("INFO")["cluster_state"] == "ok" for c in clients))
        yield servers
