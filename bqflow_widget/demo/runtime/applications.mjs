// The samples that need more of a broker's client than a handler gets: a step job, a batch
// that two named workers share, and workers that stop working.
// `client` has that broker's classes and connection.

import { setTimeout as sleep } from "node:timers/promises";

const WAVES = [
  { name: "download", queue: "downloads", items: ["north", "south", "west"] },
  { name: "transform", queue: "transforms", items: ["prices", "stock"] },
];

/** BullMQ's "process step jobs": add a wave of children, wait for it, and go on. */
function addInWaves({ Queue, WaitingChildrenError, connection }) {
  return async (job, token) => {
    for (let step = job.data.step ?? 0; step < WAVES.length; step++) {
      await sleep(300);
      const { name, queue, items } = WAVES[step];
      const parent = { id: job.id, queue: job.queueQualifiedName };
      const opts = (item) => ({ jobId: `${job.id}-${item}`, parent });
      await new Queue(queue, { connection }).addBulk(
        items.map((item) => ({ name, data: { item }, opts: opts(item) })),
      );
      await job.updateData({ step: step + 1 });
      await job.updateProgress({ step: name, of: WAVES.length });
      if (await job.moveToWaitingChildren(token)) throw new WaitingChildrenError();
    }
    await sleep(100);
    return { waves: WAVES.length };
  };
}

/** Bunqueue gives no children to a running job, so there the step job polls. */
function poll({ DelayedError }) {
  let polls = 0;
  return async (job) => {
    await sleep(100);
    await job.log(`Asking whether the catalogue is indexed (${++polls})`);
    if (polls <= 3) throw new DelayedError();
    return { polls };
  };
}

function apiError(message, job) {
  const error = { type: "invalid_request_error", message };
  const request = `req_011C${Buffer.from(job.id).toString("hex")}`;
  return new Error(`400 ${JSON.stringify({ type: "error", error, request_id: request })}`);
}

/** The second worker joins for the last six jobs, with a key that is out of credit at first. */
function startSummarisers({ Worker, connection }) {
  const start = (name, handler) =>
    new Worker("summaries", handler, { connection, name, batchSize: 1 }).on("error", console.error);
  const summarise = async (job) => {
    await sleep(40);
    const { tokens } = job.data;
    if (tokens > 200_000) {
      throw apiError(`prompt is too long: ${tokens} tokens > 200000 maximum`, job);
    }
    return { words: 120 };
  };
  let [taken, refused, allRefused] = [0, 0];
  start("summariser-a", async (job) => {
    if (++taken === 14) {
      start("summariser-b", async (other) => {
        if (++refused > 6) return summarise(other);
        await sleep(20);
        if (refused === 6) allRefused();
        throw apiError("credit balance is too low", other);
      });
      await new Promise((resolve) => {
        allRefused = resolve;
      });
    }
    return summarise(job);
  });
}

/** One worker pauses itself after its first job; the other never returns from its last. */
function startUnreliableWorkers({ Worker, connection }) {
  const options = { connection, batchSize: 1 };
  const exporter = new Worker(
    "exports",
    async () => {
      await sleep(200);
      await exporter.pause(true);
      return { rows: 1200 };
    },
    { ...options, name: "exporter" },
  ).on("error", console.error);
  const renew = async (job) => {
    await job.log(`Asking the authority to renew ${job.data.host}`);
    await (job.data.host.startsWith("legacy") ? new Promise(() => {}) : sleep(30));
    return { days: 90 };
  };
  new Worker("certificates", renew, { ...options, name: "renewer" }).on("error", console.error);
}

/** For an hour, each urgent update is followed by another, so the worker takes nothing else. */
function startIndexer({ Worker, Queue, connection, urgent }) {
  const queue = new Queue("indexing", { connection });
  const end = Date.now() + 3_600_000;
  const update = () => queue.add("index-update", {}, urgent);
  const index = async (job) => {
    await sleep(400);
    if (job.name === "index-update" && Date.now() < end) await update();
    return { ok: true };
  };
  Promise.all([update(), update(), update()]).then(() =>
    new Worker("indexing", index, { connection, batchSize: 1 }).on("error", console.error),
  );
}

/** It blocks its first job to wait for children, and then never adds them. */
export function startParkingWorker({ Worker, connection }) {
  let runs = 0;
  const listAccounts = async (job) => {
    if (++runs > 1) return { accounts: 0 };
    await job.log("Waiting for one child for each account");
    await job.moveToWaitingChildren(job.token);
  };
  new Worker("statements", listAccounts, { connection }).on("error", console.error);
}

export function startApplications(client) {
  const { Worker, connection, addsChildren } = client;
  const step = addsChildren ? addInWaves(client) : poll(client);
  new Worker("catalogue", step, { connection }).on("error", console.error);
  startSummarisers(client);
  startUnreliableWorkers(client);
  startIndexer(client);
}
