// What the workers do with the sample jobs. Any other job takes a moment and succeeds.

import { setTimeout as sleep } from "node:timers/promises";

/** How often each job has run. An outage lasts a set number of runs, so a retry succeeds. */
const runs = new Map();

async function extractTable(job, run) {
  const { table, rows, locked, schema } = job.data;
  await sleep(locked && run <= 2 ? 80 : rows / 100);
  if (locked && run <= 2) throw new Error(`Lock wait timeout on table ${table}`);
  if (schema === 2) throw new Error(`Column "reason" does not exist in table ${table}`);
  return { rows };
}

const handlers = {
  async charge(job, run) {
    const { order, cents, gateway } = job.data;
    await job.log(`Charging ${cents} cents through the ${gateway} gateway`);
    await sleep(150);
    if (gateway === "backup" && run <= 3) {
      await job.log("Timed out. The ledger shows that nothing was charged");
      throw new Error(`Payment gateway timed out for order ${order}`);
    }
    return { receipt: `R-${order}`, cents };
  },

  async "shipping-label"(job) {
    await sleep(200);
    return { tracking: `TRK-${job.data.order}` };
  },

  async fetch(job, run) {
    const { region, shop } = job.data;
    if (region === 87 && shop === 93 && run <= 3) {
      await job.log(`GET /regions/${region}/shops/${shop}/sales`);
      throw new Error("ECONNRESET");
    }
    return { sales: (region * 131 + shop * 17) % 500 };
  },

  async download(job) {
    await sleep({ north: 900, south: 1200, west: 700 }[job.data.item] ?? 120);
    return { ok: true };
  },

  region: async () => ({ shops: 100 }),

  async parse(job, run) {
    await job.log("Reading prices.csv");
    await sleep(150);
    if (run === 1) throw new Error("EBUSY: prices.csv is locked by another process");
    return { rows: 5120 };
  },

  async compile(job, run) {
    const { target } = job.data;
    await sleep(target === "arm64" ? 400 : 200);
    if (target === "arm64" && run === 1) throw new Error("ENOSPC: no space left on device");
    return { artifact: `app-${target}.tar.gz` };
  },

  async "look-up-tax"(job, run) {
    const { order, postcode } = job.data;
    await sleep(30);
    if (!postcode) throw new Error(`Order ${order} has no postcode`);
    const duringOutage = job.id === `tax-${order}` && run === 1;
    if (duringOutage) throw new Error("Tax service: 503 Service Unavailable");
    return { percent: 19 };
  },

  async "pay-author"(job, run) {
    await sleep(60);
    const duringOutage = job.id === `royalties-${job.data.author}` && run === 1;
    if (duringOutage && job.data.bank === "north") throw new Error("The bank did not answer");
    return { paid: true };
  },

  async "send-code"(job) {
    if (job.id === "sign-in-code") throw new Error("The SMS provider did not answer");
    return { sent: true };
  },

  async "copy-archive"() {
    await sleep(500);
    throw new Error("The archive volume is not mounted");
  },

  async thumbnail(job) {
    await sleep(100);
    if (job.data.file.endsWith(".tiff")) throw new Error("Unsupported image format: TIFF");
    return { width: 320 };
  },

  "extract-orders": extractTable,
  "extract-customers": extractTable,
  "extract-refunds": extractTable,

  async "crawl-page"(job) {
    const { site, page } = job.data;
    for (const percent of [25, 50, 75, 100]) {
      await sleep(600 + ((site + page * 7) % 9) * 100);
      await job.updateProgress(percent);
    }
    return { links: 5 + ((site * page) % 40) };
  },
};

export async function handle(job) {
  const run = (runs.get(job.id) ?? 0) + 1;
  runs.set(job.id, run);
  const isSample = Object.hasOwn(handlers, job.name) && !job.queueName.startsWith("example-");
  if (isSample) return handlers[job.name](job, run);
  await sleep(120);
  return { ok: true };
}
