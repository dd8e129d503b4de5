// What workers.mjs needs of Bunqueue, through the official client.

import * as client from "bunqueue/client";

const URGENT = 10;

export async function connect({ port, patienceMs }) {
  const connection = { host: "127.0.0.1", port };
  const pool = new client.TcpConnectionPool({ ...connection, poolSize: 1 });
  const queues = new Map();

  async function send(cmd, fields) {
    const reply = await pool.send({ cmd, ...fields });
    if (!reply.ok) throw new Error(`${cmd}: ${reply.error}`);
    return reply;
  }

  // The broker takes a ttl in a flow, but the client has no option for one.
  const producer = new client.FlowProducer({ connection: { ...connection, poolSize: 2 } });
  const sendAsItIs = producer.tcp.send.bind(producer.tcp);
  producer.tcp.send = (command) => {
    for (const { input } of command.jobs ?? []) if (input.data.ttl) input.ttl = input.data.ttl;
    return sendAsItIs(command);
  };

  return {
    UnrecoverableError: client.UnrecoverableError,
    reclaimsJobs: true,
    producer,

    /** An active job cannot be given children here, so a step job first steps aside. */
    async awaitChildren(job, _, notes) {
      const { waves, step = 0 } = job.data;
      if (!waves?.[step]) return false;
      const own = Object.entries(job.data).filter(([key]) => !key.startsWith("__"));
      await job.updateData({ ...Object.fromEntries(own), step: step + 1 });
      await job.moveToWaitingChildren(job.token);
      const parent = { id: job.id, queue: job.queueName };
      const [{ queueName }] = waves[step];
      if (!queues.has(queueName)) queues.set(queueName, new client.Queue(queueName, { connection }));
      const jobs = waves[step].map(({ name, data, opts }) => ({ name, data, opts: { ...opts, parent } }));
      await queues.get(queueName).addBulk(jobs);
      notes.added(waves[step]);
      return true;
    },

    putOff() {
      throw new client.DelayedError();
    },

    async worker(name, handler, { lockMs, limit, idle, ...options }) {
      const worker = new client.Worker(name, handler, {
        connection: { ...connection, poolSize: 1 },
        lockDuration: lockMs,
        drainDelay: patienceMs / 10,
        heartbeatInterval: patienceMs / 5,
        ...options,
      });
      if (idle === "paused") worker.pause();
      await worker.on("error", () => {}).waitUntilReady();
      return worker;
    },

    /** Bunqueue keeps these with the queue, and BullMQ with the worker. */
    async configure(queue, { lockMs, limit }) {
      if (limit) await send("RateLimit", { queue, limit: limit.max, duration: limit.duration });
      if (lockMs) {
        await send("SetStallConfig", { queue, config: { stallInterval: lockMs, gracePeriod: 0 } });
      }
    },

    async counts(queue) {
      const { counts } = await send("GetJobCounts", { queue });
      const { paused } = await send("IsPaused", { queue });
      return { ...counts, ready: counts.waiting + counts.prioritized, paused };
    },

    async slowest(queue) {
      const { jobs } = await send("GetJobs", { queue, state: "completed", limit: 10_000 });
      return Math.max(0, ...jobs.map((job) => job.completedAt - job.startedAt));
    },

    async hasWorker(queue) {
      const { data } = await send("ListWorkers");
      return data.workers.some((worker) => worker.queues.includes(queue));
    },

    state: async (_, id) => (await send("GetState", { id })).state,
    hasParent: async (_, id) => Boolean((await send("GetJob", { id })).job.parentId),
    lose: (_, id) => send("Cancel", { id }),
    fill: (queue, jobs) => send("PUSHB", { queue, jobs }),
    fillUrgent: (queue, jobs) => send("PUSHB", { queue, jobs: jobs.map((job) => ({ ...job, priority: URGENT })) }),
    async urgentJobs(queue) {
      const { jobs } = await send("GetJobs", { queue, state: ["prioritized", "active"], limit: 10_000 });
      return jobs.filter((job) => job.priority >= URGENT);
    },
    pause: (queue) => send("Pause", { queue }),
    resume: (queue) => send("Resume", { queue }),
    retry: (_, id) => send("MoveToWait", { id }),
    obliterate: (queue) => send("Obliterate", { queue }),
    ping: () => send("Ping"),
  };
}
