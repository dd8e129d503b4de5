// One process of workers for the trials, which also adds flows and asks the broker for states.
// It takes one JSON request a line, and answers each when it is done. The argument is its settings.

import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

const settings = JSON.parse(process.argv[2]);
const broker = await (await import(`./${settings.broker}.mjs`)).connect(settings);
const { patienceMs } = settings;

const workers = new Map(); // by queue
const calmed = new Set(); // flows in which nothing more goes wrong
const runs = new Map(); // how often each job's handler has reached its script
const throwing = new Map(); // jobs whose failure the broker may not have yet, and since when
const parked = new Map(); // unfinished jobs of which nothing is expected: {queue, hung, polledAt}
const atWork = new Set(); // the runs of handlers that are taking their time
const diary = { ended: {}, joined: {}, hung: {}, looping: {}, moved: {}, lags: [] };
let activity = 0;
let hurried = false;
let refusingSince = null;

function moved(job) {
  activity++;
  diary.moved[job.data.flow] = Date.now();
}

/** Each such job adds the next before it ends, so the line never empties, even on a busy machine. */
async function overtake(job) {
  await sleep(patienceMs / 5);
  await requests.addUrgent(job.queueName, 1);
}

/** As if a service answered 429 until the worker really slows down. */
async function backOff(job, worker) {
  const round = (parked.get(job.id)?.round ?? 0) + 1;
  if (round === 1) moved(job);
  if (round === 3) diary.looping[job.id] = Date.now();
  parked.set(job.id, { queue: job.queueName, round });
  await sleep(patienceMs / 5);
  await broker.backOff(worker);
}

async function handle(job, token) {
  const script = job.data;
  if (script.overtakes) return overtake(job);
  const { backsOff, worker } = workers.get(job.queueName) ?? {};
  if (backsOff) return backOff(job, worker);
  const startedAt = activity;
  throwing.delete(job.id);
  if (parked.get(job.id)?.polledAt === undefined) {
    parked.delete(job.id);
    moved(job);
  }
  const steppedAside = await broker.awaitChildren(job, token, {
    polled: () => parked.set(job.id, { queue: job.queueName, polledAt: startedAt }),
    added: (wave) => wave.map(({ opts }) => (diary.joined[opts.jobId] = Date.now())),
    movedOn: () => parked.delete(job.id) && moved(job),
  });
  if (steppedAside) return moved(job);
  const run = runs.get(job.id) ?? 0;
  runs.set(job.id, run + 1);
  if (run < script.putsOff) await broker.putOff(job, token);
  if (script.hangs && !calmed.has(script.flow)) {
    diary.hung[job.id] = diary.hung[job.queueName] = Date.now();
    parked.set(job.id, { queue: job.queueName, hung: true });
    await new Promise(() => {});
  }
  if (script.ms && !hurried) {
    atWork.add(job);
    await (script.reportsProgress ? crawl(job, script.ms) : sleep(script.ms)).finally(() => atWork.delete(job));
    moved(job);
  }
  if (run < script.fails && !calmed.has(script.flow)) {
    throwing.set(job.id, Date.now());
    throw new (script.givesUp ? broker.UnrecoverableError : Error)(`ECONNRESET in ${job.id}`);
  }
  return script.ms % 2 ? { rows: 1 } : undefined;
}

async function crawl(job, ms) {
  const start = Date.now();
  while (Date.now() < start + ms) {
    await job.updateProgress((100 * (Date.now() - start)) / ms);
    await sleep(patienceMs / 20);
  }
}

function ended(job) {
  if (!job) return void activity++;
  if (job.data.overtakes) return;
  moved(job);
  throwing.delete(job.id);
  diary.ended[job.id] = Date.now();
}

/** Notes each time that this process, or the broker, was kept from answering. */
async function watchLag() {
  for (;;) {
    const start = Date.now();
    await sleep(50);
    await broker.ping().catch(() => {});
    if (Date.now() - start > 50 + patienceMs / 4) diary.lags.push([start, Date.now()]);
  }
}

async function isQuiet(queue) {
  if (refusingSince) {
    // Longer than a lock lasts, in case the server still lets a stall check through.
    const last = Math.max(refusingSince, ...Object.values(diary.moved));
    return atWork.size === 0 && Date.now() - last > 5 * patienceMs;
  }
  for (const [id, job] of parked) {
    if (job.queue !== queue || job.hung) continue;
    // A worker of another process may have taken a polling job, and ended it or died with it.
    const state = await broker.state(queue, id);
    const isTaken = state === "active" && !workers.get(queue)?.held.has(id);
    if (isTaken || ["unknown", "failed", "completed"].includes(state)) parked.delete(id);
  }
  const { ready, active, delayed, paused } = await broker.counts(queue);
  const { served, concurrency, skipStalledCheck, backsOff, overtaken } = workers.get(queue) ?? {};
  if (backsOff) return true;
  // Only the jobs that keep arriving are left at their priority.
  if (overtaken) return (await broker.urgentJobs(queue)).every((job) => job.data.overtakes);
  const own = [...parked.values()].filter((job) => job.queue === queue);
  const hung = own.filter((job) => job.hung).length;
  const abandoned = !broker.reclaimsJobs && (!served || skipStalledCheck);
  if (!served || paused || hung >= concurrency) return abandoned || active <= hung;
  if (own.some((job) => job.polledAt < activity)) return false;
  const held = Math.max(workers.get(queue).held.size, abandoned ? 0 : active);
  return ready + held + delayed === own.length;
}

const members = (node) => [node, ...(node.children ?? []).flatMap(members)];

const requests = {
  async work(queue, { idle, backsOff, ...options }) {
    const held = new Set();
    const holding = (job, token) => {
      held.add(job.id);
      return handle(job, token).finally(() => held.delete(job.id));
    };
    const autorun = idle !== "unstarted";
    const worker = await broker.worker(queue, holding, { ...options, idle, autorun });
    workers.set(queue, { ...options, worker, held, backsOff, served: !idle });
    worker.on("completed", ended).on("failed", ended);
  },

  async stop(queue) {
    await workers.get(queue)?.worker.close(true);
    for (const [id, job] of parked) if (job.queue === queue && (job.hung || job.round)) parked.delete(id);
  },

  async addUrgent(queue, jobs) {
    workers.get(queue).overtaken = true;
    await broker.fillUrgent(queue, Array(jobs).fill({ name: "urgent", data: { overtakes: true } }));
  },

  async add(method, args, again) {
    await broker.producer[method](...args);
    if (again) await broker.addAgain(again);
    for (const { queueName, data, opts } of args.flat().flatMap(members)) {
      if (data.lost) await broker.lose(queueName, opts.jobId);
      else if (opts.delay > 3_600_000) parked.set(opts.jobId, { queue: queueName });
    }
    return Date.now();
  },

  /** From its answer on, no handler of the flow fails or begins to hang. */
  async calm(flow, jobs) {
    calmed.add(flow);
    for (const [queue, id] of jobs) {
      while (!refusingSince && throwing.has(id) && (await broker.state(queue, id)) === "active") await sleep(10);
    }
    return requests.states(jobs);
  },

  /** Answers once two looks in a row find nothing that will move by itself. */
  async rest(queues) {
    for (let looks = 0; looks < 2; ) {
      const before = activity;
      await sleep(100);
      let quiet = true;
      for (const queue of queues) quiet &&= activity === before && (await isQuiet(queue));
      looks = quiet && activity === before ? looks + 1 : 0;
    }
  },

  /** Answers once each queue's worker is back after a restart, with those that are not listed. */
  async reconnected(queues) {
    const unlisted = [];
    for (const queue of queues) {
      const { served, held, concurrency } = workers.get(queue);
      while (!(await broker.hasWorker(queue).catch(() => false))) {
        if (broker.namesOnlyWaitingWorkers && (!served || held.size >= concurrency)) {
          unlisted.push(queue);
          break;
        }
        await sleep(50);
      }
    }
    return unlisted;
  },

  /** Failures that the broker has not taken since then are lost, so `calm` must not await them. */
  forgetFailuresBefore(moment) {
    for (const [id, since] of throwing) if (since < moment) throwing.delete(id);
  },

  async restless(queues) {
    const quiet = await Promise.all(queues.map(isQuiet));
    const names = queues.filter((_, n) => !quiet[n]);
    return Promise.all(names.map(async (queue) => [queue, await broker.counts(queue)]));
  },

  states: (jobs) => Promise.all(jobs.map(([queue, id]) => broker.state(queue, id))),
  diary: () => diary,
  /** When a job of each flow last started or ended, and the flows that have a handler at work. */
  movement: () => [diary.moved, [...atWork].map((job) => job.data.flow)],
  setRefusing: (refusing) => (refusingSince = refusing ? Date.now() : null),
  isPolling: (id) => parked.get(id)?.polledAt !== undefined,
  /** Once the verdicts are judged, there is no need for jobs to take time. */
  hurry: () => (hurried = true),
  counts: broker.counts,
  hasParent: broker.hasParent,
  isMarkedToFail: broker.isMarkedToFail,
  fill: broker.fill,
  pause: broker.pause,
  resume: broker.resume,
  configure: broker.configure,
  slowest: broker.slowest,
};

watchLag();
for await (const line of createInterface({ input: process.stdin })) {
  const [id, name, args] = JSON.parse(line);
  (async () => requests[name](...args))().then(
    (value) => console.log(JSON.stringify({ id, value: value ?? null })),
    (error) => console.log(JSON.stringify({ id, error: String(error.stack) })),
  );
}
process.exit(0);
