// An application on the broker's own client, which notes when each of its jobs succeeds.
// It takes one JSON request a line, and answers each when it is done. The argument is its settings.

import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

const settings = JSON.parse(process.argv[2]);
const broker = await (await import(`../trials/${settings.broker}.mjs`)).connect(settings);

const workers = new Map(); // by queue
// These three are by a job's tag, since the broker chooses its id.
const errors = new Map();
const failures = new Map();
const succeededAt = new Map();

async function handle(job) {
  const { tag, ms = 0, failsFirst = 0 } = job.data;
  await sleep(ms);
  const times = failures.get(tag)?.times ?? 0;
  const error = times < failsFirst ? "read ECONNRESET" : errors.get(tag);
  if (error) {
    failures.set(tag, { queue: job.queueName, id: job.id, times: times + 1 });
    throw new Error(error);
  }
  succeededAt.set(tag, Date.now() / 1000);
}

const requests = {
  add: async (flows) => (await broker.producer.addBulk(flows)).map(({ job }) => job.id),
  async startWorker(queue, options) {
    await broker.configure(queue, options);
    workers.set(queue, await broker.worker(queue, handle, { lockMs: 30_000, concurrency: 4, ...options }));
  },
  async stopWorker(queue) {
    await workers.get(queue)?.close();
    workers.delete(queue);
  },
  setError(tags, error) {
    for (const tag of tags) errors.set(tag, error);
  },
  failures: (tags) => tags.map((tag) => failures.get(tag) ?? null),
  succeededAt: (tags) => tags.map((tag) => succeededAt.get(tag) ?? null),
  state: broker.state,
  retry: broker.retry,
  pause: broker.pause,
  resume: broker.resume,
  obliterate: broker.obliterate,
  ping: broker.ping,
};

for await (const line of createInterface({ input: process.stdin })) {
  const [id, name, args] = JSON.parse(line);
  (async () => requests[name](...args))().then(
    (value) => console.log(JSON.stringify({ id, value: value ?? null })),
    (error) => console.log(JSON.stringify({ id, error: String(error.stack) })),
  );
}
process.exit(0);
