// A small shop, whose failures have causes to find. It is the subject of post-mortem.ipynb.
// - The courier refuses the key of one tenant, whom only the parent's data names.
// - One deploy cannot charge in yen.
// - Every receipt waits for the only worker that renders them.
// Both faults have been fixed since, so a retry succeeds.

import { setTimeout as sleep } from "node:timers/promises";

const CHECKOUTS = 200;
const TENANTS = ["acme", "acme", "globex", "initech", "umbrella", "umbrella"];
const CURRENCIES = ["EUR", "EUR", "USD", "JPY"];
const DEPLOYS = ["v41", "v42"];

/** The same baskets on every start. */
function baskets() {
  let state = 2024;
  const below = (limit) => {
    state = (state * 48_271) % 2_147_483_647;
    return Math.floor((state / 2_147_483_647) * limit);
  };
  const pick = (values) => values[below(values.length)];
  return Array.from({ length: CHECKOUTS }, (_, n) => ({
    basket: 7000 + n,
    tenant: pick(TENANTS),
    channel: pick(["web", "ios", "android"]),
    currency: pick(CURRENCIES),
    deploy: pick(DEPLOYS),
    method: pick(["card", "card", "wallet", "invoice"]),
    amount: 500 + below(20_000),
    speed: pick(["standard", "standard", "express"]),
    grams: 100 + below(9000),
  }));
}

function checkout({ basket, tenant, channel, currency, deploy, method, amount, speed, grams }) {
  const job = (id, name, queueName, data) => {
    const opts = { jobId: `${id}-${basket}`, attempts: 1 };
    return { name, queueName, data: { basket, ...data }, opts };
  };
  return {
    ...job("checkout", "close-checkout", "checkouts", { tenant, channel }),
    children: [
      job("capture", "capture-payment", "captures", { amount, currency, method, deploy }),
      job("courier", "book-courier", "couriers", { speed, grams }),
      job("receipt", "render-receipt", "receipts"),
    ],
  };
}

export async function addShop({ Queue, Worker, FlowProducer, connection }) {
  const all = baskets();
  const refused = new Set(all.filter((each) => each.tenant === "globex").map((each) => each.basket));
  const inYen = all.filter((each) => each.currency === "JPY" && each.deploy === "v42");
  const uncharged = new Set(inYen.map((each) => each.basket));
  const due = all.filter(({ basket }) => !refused.has(basket) && !uncharged.has(basket)).length;
  const failures = { couriers: refused.size, captures: uncharged.size };
  const start = (queue, concurrency, handler) =>
    new Worker(queue, handler, { connection, concurrency }).on("error", console.error);

  await new FlowProducer({ connection }).addBulk(all.map(checkout));
  start("checkouts", 10, async () => {});
  start("receipts", 1, () => sleep(12));
  start("couriers", 10, async ({ data }) => {
    await sleep(15);
    if (refused.delete(data.basket)) throw new Error("Request failed with status code 401");
  });
  start("captures", 10, async ({ data }) => {
    await sleep(20);
    if (uncharged.delete(data.basket)) {
      throw new TypeError("Cannot read properties of undefined (reading 'minorUnits')");
    }
  });

  const reaches = async (name, count, number) => {
    const queue = new Queue(name, { connection });
    while ((await queue[count]()) < number) await sleep(50);
  };
  await reaches("receipts", "getCompletedCount", CHECKOUTS);
  await reaches("checkouts", "getCompletedCount", due);
  for (const [name, failed] of Object.entries(failures)) {
    await reaches(name, "getFailedCount", failed);
    await reaches(name, "getCompletedCount", CHECKOUTS - failed);
  }
}
