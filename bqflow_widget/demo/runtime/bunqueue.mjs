// Adds the samples to a Bunqueue and works on them, with the official client.
// The argument is the broker's TCP port.

import { setTimeout as sleep } from "node:timers/promises";
import { DelayedError, FlowProducer, Queue, TcpConnectionPool, Worker } from "bunqueue/client";
import { startApplications, startParkingWorker } from "./applications.mjs";
import { handle } from "./handlers.mjs";
import { addPlainSamples } from "./plain.mjs";
import { addReturns } from "./returns.mjs";
import { expired, expiring, large, parked, small, workers } from "./samples.mjs";
import { addShop } from "./shop.mjs";

const connection = { host: "127.0.0.1", port: Number(process.argv[2]) };
const producer = new FlowProducer({ connection });
const pool = new TcpConnectionPool(connection);

async function send(command) {
  const reply = await pool.send(command);
  if (!reply.ok) throw new Error(`${command.cmd}: ${reply.error}`);
  return reply;
}

/** The broker takes a ttl and a dependency between siblings; FlowProducer can write neither. */
function plan({ name, queueName, data, opts, children = [] }, after, parent) {
  const { jobId: id, attempts, backoff, delay, ttl } = opts;
  const childrenIds = children.map((child) => child.opts.jobId);
  const input = {
    name,
    data: {
      ...data,
      ...(parent && { __parentId: parent.id, __parentQueue: parent.queue }),
      ...(children.length > 0 && { __childrenIds: childrenIds }),
    },
    maxAttempts: attempts,
    backoff,
    delay,
    ttl,
    parentId: parent?.id,
    childrenIds,
    dependsOn: [...childrenIds, ...(after[id] ?? [])],
  };
  const own = { id, queue: queueName, input };
  return [own, ...children.flatMap((child) => plan(child, after, own))];
}

async function add({ flow, chain, after, pause, remove }) {
  if (pause) await send({ cmd: "Pause", queue: pause });
  if (chain) await producer.addChain(chain);
  else if (after) await send({ cmd: "PUSHF", jobs: plan(flow, after) });
  else await producer.add(flow);
  if (remove) await send({ cmd: "Cancel", id: remove });
}

async function settle({ settles = {} }) {
  for (const [id, state] of Object.entries(settles)) {
    while ((await send({ cmd: "GetState", id })).state !== state) await sleep(50);
  }
}

for (const [queue, concurrency] of Object.entries(workers)) {
  const options = { connection, concurrency, batchSize: concurrency, pollTimeout: 1000 };
  new Worker(queue, handle, options).on("error", console.error);
}
startApplications({ Worker, Queue, DelayedError, connection, urgent: { priority: 10 } });
startParkingWorker({ Worker, connection });
// The large flows go first, so that their load does not show in the others' timelines.
await add(large);
await settle(large);
const others = [expired, expiring, parked, ...small];
for (const sample of others) await add(sample);
for (const sample of others) await settle(sample);
await addShop({ Queue, Worker, FlowProducer, connection });
await Promise.all([addPlainSamples, addReturns].map((each) => each({ Queue, Worker, connection })));
// Unlike the worker that paused itself, one that has taken no job cannot be at its rate limit.
new Worker("exports", handle, { connection }).on("error", console.error).pause();
console.log("samples ready");
