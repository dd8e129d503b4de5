// Adds the samples to a Redis or a PostgreSQL and works on them, with the official BullMQ.
// The arguments are the folder that holds node_modules, the server's URL, and its process id.

import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";
import { startApplications } from "../runtime/applications.mjs";
import { handle } from "../runtime/handlers.mjs";
import { addPlainSamples } from "../runtime/plain.mjs";
import { addReturns } from "../runtime/returns.mjs";
import { addedAgain, large, small, trimmed, workers } from "../runtime/samples.mjs";
import { addShop } from "../runtime/shop.mjs";

const require = createRequire(`${process.argv[2]}/`);
const bullmq = require("bullmq");
const { FlowProducer, Queue, WaitingChildrenError, Worker } = bullmq;
const [url, server] = process.argv.slice(3);

/** Each gives BullMQ's connection, and a way to delete a job behind BullMQ's back. */
function onRedis() {
  const connection = new (require("ioredis"))(url, { maxRetriesPerRequest: null });
  return { connection, erase: (name, id) => connection.del(`bull:${name}:${id}`) };
}

async function onPostgres() {
  bullmq.setDefaultBackendFactory(bullmq.createPostgresBackend);
  const own = new bullmq.PostgresConnection({ connectionString: url, migrate: true });
  await own.waitUntilReady();
  const erase = (...job) => own.pool.query("DELETE FROM job WHERE queue = $1 AND id = $2", job);
  return { connection: { connectionString: url, max: 3 }, erase };
}

const { connection, erase } = url.startsWith("redis") ? onRedis() : await onPostgres();
const producer = new FlowProducer({ connection });
const opened = {};
const queue = (name) => (opened[name] ??= new Queue(name, { connection }));

// If the demo is killed outright, nothing else would stop this process or the server.
const owner = process.ppid;
setInterval(() => {
  if (process.ppid === owner) return;
  try {
    process.kill(Number(server), "SIGINT");
  } finally {
    process.exit();
  }
}, 500);

const members = (job) => [job, ...(job.children ?? []).flatMap(members)];
const nested = (steps) => steps.reduce((earlier, step) => ({ ...step, children: [earlier] }));

/** A child id that another parent owns is accepted, and leaves the new parent stranded. */
async function strand(flow) {
  const [dump] = flow.children;
  const child = { ...dump, opts: { jobId: dump.opts.jobId } };
  await producer.add({ ...flow, opts: { jobId: "backup-yesterday" }, children: [child] });
  await producer.add({ ...flow, children: [child] });
}

async function add({ chain, flow = nested(chain), pause, remove, addsChildren, settles = {} }) {
  if (flow.opts.jobId === "backup") return strand(flow);
  const queues = new Map(members(flow).map((job) => [job.opts.jobId, job.queueName]));
  if (pause) await queue(pause).pause();
  await producer.add(addsChildren ? { ...flow, children: undefined } : flow);
  // As an eviction does. BullMQ's own removal would release the parent.
  if (remove) await erase(queues.get(remove), remove);
  for (const [id, state] of Object.entries(settles)) {
    while ((await queue(queues.get(id)).getJobState(id)) !== state) await sleep(50);
  }
}

async function addTwice(sample) {
  await add(sample);
  await sleep(500);
  await add(sample);
}

for (const [name, concurrency] of Object.entries(workers)) {
  new Worker(name, handle, { connection, concurrency }).on("error", console.error);
}
startApplications({ Worker, Queue, WaitingChildrenError, connection, addsChildren: true });
// The large flow goes first, so that its load does not show in the others' timelines.
await add(large);
await Promise.all([...[...small, trimmed].map(add), ...addedAgain.map(addTwice)]);
await addShop({ Queue, Worker, FlowProducer, connection });
const client = { Queue, Worker, connection, workersSchedule: true, storesTraces: true };
await Promise.all([addPlainSamples(client), addReturns(client)]);
console.log("samples ready");
