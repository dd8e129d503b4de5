// Two returned parcels, in no flow: each handler adds the next job, and the ids are automatic.
// The carrier's webhook adds the inspection, so for a while a return has no job at all.
// The refund of RMA-2208 fails once.

import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

const RETURNS = ["RMA-2207", "RMA-2208"];

/** What bullmq-otel stores with a job that is added inside a span. */
function telemetry(rma, name) {
  const hex = (text, length) => createHash("sha256").update(text).digest("hex").slice(0, length);
  const traceparent = `00-${hex(rma, 32)}-${hex(rma + name, 16)}-01`;
  return { metadata: JSON.stringify({ traceparent }) };
}

export async function addReturns({ Queue, Worker, connection, storesTraces }) {
  const queues = {};
  const add = (queue, name, rma, options) =>
    (queues[queue] ??= new Queue(queue, { connection })).add(
      name,
      { rma },
      { attempts: 1, ...options, ...(storesTraces && { telemetry: telemetry(rma, name) }) },
    );
  const start = (queue, handler) =>
    new Worker(queue, handler, { connection, concurrency: 2 }).on("error", console.error);
  const closedCards = new Set(["RMA-2208"]);

  start("returns", async ({ name, data: { rma } }) => {
    await sleep(name === "approve-return" ? 150 : 300);
    if (name === "approve-return") await add("returns", "email-label", rma);
    else setTimeout(() => add("inspections", "inspect-parcel", rma), 1500);
  });
  start("inspections", async ({ data: { rma } }) => {
    await sleep(400);
    await add("return-refunds", "refund-card", rma, { delay: 600 });
  });
  start("return-refunds", async ({ data: { rma } }) => {
    await sleep(200);
    if (closedCards.delete(rma)) throw new Error("The card's account is closed");
  });

  for (const rma of RETURNS) await add("returns", "approve-return", rma);
  const refunds = new Queue("return-refunds", { connection });
  while (!(await refunds.getFailedCount()) || !(await refunds.getCompletedCount())) await sleep(50);
}
