// What workers.mjs needs of BullMQ, through the official client.

import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";
import { pythonWorkers } from "./python.mjs";

const ignore = () => {};

// `lose` deletes a delayed job as an eviction does. BullMQ's own removal would release the parent.

function onRedis(require, url) {
  const retrying = { maxRetriesPerRequest: null, retryStrategy: () => 50 };
  const connection = new (require("ioredis"))(url, retrying).on("error", ignore);
  return {
    connection,
    ping: () => connection.ping(),
    async lose(name, id) {
      await connection.multi().del(`bull:${name}:${id}`).zrem(`bull:${name}:delayed`, id).exec();
    },
  };
}

async function onPostgres(require, url) {
  const bullmq = require("bullmq");
  bullmq.setDefaultBackendFactory(bullmq.createPostgresBackend);
  repeatDeadlockedQueries(require("pg").Pool.prototype);
  const own = new bullmq.PostgresConnection({ connectionString: url, migrate: true });
  await own.waitUntilReady();
  return {
    connection: { connectionString: url, max: 5, options: "-c deadlock_timeout=100ms" },
    ping: () => own.pool.query("SELECT 1"),
    async lose(name, id) {
      await own.pool.query("DELETE FROM job WHERE queue = $1 AND id = $2", [name, id]);
    },
  };
}

/** BullMQ's removals can deadlock, which fails a sound job. No verdict can foresee that. */
function repeatDeadlockedQueries(pool) {
  const { query } = pool;
  pool.query = function (...args) {
    return query.apply(this, args).catch((error) => {
      if (error.code !== "40P01") throw error;
      return this.query(...args);
    });
  };
}

export async function connect({ folder, url, patienceMs, python }) {
  const require = createRequire(`${folder}/`);
  const bullmq = require("bullmq");
  const isRedis = url.startsWith("redis");
  const { connection, ping, lose } = await (isRedis ? onRedis : onPostgres)(require, url);
  const queues = new Map();
  const producer = new bullmq.FlowProducer({ connection }).on("error", ignore);
  const startWorker = python ? pythonWorkers(python, url) : nodeWorker;

  async function nodeWorker(name, handler, options) {
    const worker = new bullmq.Worker(name, handler, { connection, ...options });
    await worker.on("error", ignore).waitUntilReady();
    return worker;
  }

  function queue(name) {
    if (!queues.has(name)) queues.set(name, new bullmq.Queue(name, { connection }).on("error", ignore));
    return queues.get(name);
  }

  async function putOff(job, token, ms = patienceMs / 4) {
    await job.moveToDelayed(Date.now() + ms, token);
    throw new bullmq.DelayedError();
  }

  /** On PostgreSQL, removeUnprocessedChildren leaves the parent waiting for those that it removed. */
  async function removeEachChild(job) {
    for (const key of (await job.getDependencies()).unprocessed) {
      const [name, id] = key.split(":").slice(-2);
      if ((await queue(name).getJobState(id)) !== "failed") await queue(name).remove(id);
    }
  }

  async function waitForChildren(job, token, notes) {
    if (!job.data.polling) {
      if (await job.moveToWaitingChildren(token)) throw new bullmq.WaitingChildrenError();
    } else if ((await job.getDependenciesCount({ unprocessed: true })).unprocessed) {
      notes.polled();
      await putOff(job, token, patienceMs);
    }
    notes.movedOn();
  }

  return {
    UnrecoverableError: bullmq.UnrecoverableError,
    reclaimsJobs: false,
    namesOnlyWaitingWorkers: !isRedis,
    producer,
    putOff,

    async backOff(worker) {
      await worker.rateLimit(patienceMs);
      throw bullmq.Worker.RateLimitError();
    },

    /** A moment after the first add, as a producer that is run again would. */
    async addAgain(node) {
      await sleep(400);
      await (node.children ? producer.add(node) : queue(node.queueName).add(node.name, node.data, node.opts));
    },

    /** The two patterns of BullMQ's guide: a parent that is released early, and a step job. */
    async awaitChildren(job, token, notes) {
      const { mayStartEarly, waves } = job.data;
      if (mayStartEarly) await (isRedis ? job.removeUnprocessedChildren() : removeEachChild(job));
      if (mayStartEarly || job.data.step) await waitForChildren(job, token, notes);
      for (let step = job.data.step ?? 0; step < waves?.length; step++) {
        const parent = { id: job.id, queue: job.queueQualifiedName };
        for (const { queueName, name, data, opts } of waves[step]) {
          await queue(queueName).add(name, data, { ...opts, parent });
        }
        notes.added(waves[step]);
        await job.updateData({ ...job.data, step: step + 1 });
        await waitForChildren(job, token, notes);
      }
    },

    async worker(name, handler, { lockMs = 4 * patienceMs, limit, idle, ...options }) {
      const worker = await startWorker(name, handler, {
        lockDuration: lockMs,
        stalledInterval: patienceMs / 2,
        maxStalledCount: 100,
        drainDelay: 1,
        runRetryDelay: 50,
        limiter: limit,
        ...options,
      });
      if (idle === "paused") await worker.pause(true);
      return worker;
    },

    async counts(name) {
      const [counts, paused] = await Promise.all([
        queue(name).getJobCounts("waiting", "prioritized", "active", "delayed"),
        queue(name).isPaused(),
      ]);
      return { ...counts, ready: counts.waiting + counts.prioritized, paused };
    },

    async slowest(name) {
      const jobs = await queue(name).getCompleted();
      return Math.max(0, ...jobs.map((job) => job.finishedOn - job.processedOn));
    },

    state: (name, id) => queue(name).getJobState(id),
    async hasParent(name, id) {
      // Early 5 gives a detached job the parent in its options.
      if (isRedis) return Boolean(await connection.hexists(`bull:${name}:${id}`, "parentKey"));
      return Boolean((await queue(name).getJob(id))?.parentKey);
    },
    isMarkedToFail: async (name, id) => Boolean((await queue(name).getJob(id))?.deferredFailure),
    hasWorker: async (name) => (await queue(name).getWorkersCount()) > 0,
    fill: async (name, jobs) => void (await queue(name).addBulk(jobs)),
    fillUrgent: async (name, jobs) => void (await queue(name).addBulk(jobs)),
    urgentJobs: async (name) => (await queue(name).getJobs(["waiting", "active"])).filter(Boolean),
    pause: (name) => queue(name).pause(),
    resume: (name) => queue(name).resume(),
    retry: async (name, id) => (await queue(name).getJob(id)).retry(),
    obliterate: (name) => queue(name).obliterate({ force: true }),
    configure: ignore,
    ping,
    lose,
  };
}
