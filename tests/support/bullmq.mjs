// Runs JavaScript for the tests with the official BullMQ: one request a line, one answer a line.
// The arguments are the folder that holds node_modules, and the connection's settings as JSON.

import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const require = createRequire(`${process.argv[2]}/`);
const bullmq = require("bullmq");
const Redis = require("ioredis");
const { cluster, ...settings } = JSON.parse(process.argv[3]);
const connection = cluster ? new Redis.Cluster([settings]) : settings;
if (settings.schema) {
  bullmq.setDefaultBackendFactory(bullmq.createPostgresBackend);
  await new bullmq.PostgresConnection({ ...settings, migrate: true, idleTimeoutMillis: 1 }).waitUntilReady();
}
const AsyncFunction = (async () => {}).constructor;

let opened = new Map();
let workers = [];

function once(name, make) {
  if (!opened.has(name)) opened.set(name, make().on("error", () => {}));
  return opened.get(name);
}

function scope(prefix) {
  const options = prefix ? { connection, prefix } : { connection };
  const queue = (name) => once(`${prefix}/${name}`, () => new bullmq.Queue(name, options));
  const worker = (name, processor, more) => {
    const made = new bullmq.Worker(name, processor, { ...options, ...more });
    workers.push(made.on("error", () => {}));
    return made;
  };
  return {
    bullmq,
    connection,
    queue,
    worker,
    producer: once(prefix, () => new bullmq.FlowProducer(options)),
    job: (name, id) => queue(name).getJob(id),
    /** Fails the jobs whose ids are in `errors`, and completes the others with `result`. */
    processor: (errors, result) => async (job) => {
      if (Object.hasOwn(errors, job.id)) throw new Error(errors[job.id]);
      return result;
    },
    stopWorkers,
    async reset() {
      await stopWorkers();
      const all = [...opened.values()];
      opened = new Map();
      await Promise.all(all.map((client) => client.waitUntilReady().then(() => client.close())));
    },
  };
}

async function stopWorkers(force = true) {
  const stopping = workers;
  workers = [];
  await Promise.all(stopping.map((worker) => worker.close(force)));
}

for await (const line of createInterface({ input: process.stdin })) {
  const { body, prefix, values } = JSON.parse(line);
  const names = { ...scope(prefix), ...values };
  try {
    const value = await new AsyncFunction(...Object.keys(names), body)(...Object.values(names));
    console.log(JSON.stringify({ value: value ?? null }));
  } catch (error) {
    console.log(JSON.stringify({ error: String(error.stack) }));
  }
}
process.exit(0);
