// The samples that are in no flow: plain jobs that keep failing, and two schedulers.
// `client` has that broker's classes and connection.

import { setTimeout as sleep } from "node:timers/promises";

const SHOPS = ["acme", "globex", "initech", "umbrella"];

/** Every delivery to one shop fails. They go on for ten minutes, and then the problem is old. */
async function deliverWebhooks({ Queue, Worker, connection }) {
  const queue = new Queue("webhooks", { connection });
  const deliver = async (job) => {
    if (job.data.shop === "globex") throw new Error("Request failed with status code 410");
  };
  new Worker("webhooks", deliver, { connection }).on("error", console.error);
  let sent = 0;
  const send = () => {
    const data = { shop: SHOPS[sent++ % SHOPS.length], event: "order.paid" };
    return queue.add("deliver", data, { attempts: 1 });
  };
  while (sent < 24) await send();
  while ((await queue.getFailedCount()) < 6) await sleep(50);
  const timer = setInterval(() => (sent < 144 ? send() : clearInterval(timer)), 5000);
}

/** It runs at once, and then every five minutes. */
async function refreshRates({ Queue, Worker, connection }) {
  new Worker("rates", async () => {}, { connection }).on("error", console.error);
  const repeat = { pattern: "*/5 * * * *", immediately: true };
  const queue = new Queue("rates", { connection });
  await queue.upsertJobScheduler("refresh-rates", repeat, { name: "refresh" });
}

/**
 * On BullMQ, its worker's repeatStrategy gives no next time, so it runs once and stops.
 * Bunqueue adds a cron's jobs itself, so there it has no worker and becomes overdue.
 */
async function purgeSessions({ Queue, Worker, connection, workersSchedule }) {
  const queue = new Queue("housekeeping", { connection });
  const repeat = { pattern: "0 * * * *", immediately: true };
  await queue.upsertJobScheduler("purge-sessions", repeat, { name: "purge" });
  if (workersSchedule) {
    const options = { connection, settings: { repeatStrategy: () => undefined } };
    new Worker("housekeeping", async () => {}, options).on("error", console.error);
  }
  const counted = workersSchedule ? "getCompletedCount" : "getWaitingCount";
  while (!(await queue[counted]())) await sleep(50);
}

export function addPlainSamples(client) {
  return Promise.all([deliverWebhooks, refreshRates, purgeSessions].map((add) => add(client)));
}
