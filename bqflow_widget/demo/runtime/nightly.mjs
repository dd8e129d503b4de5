// Runs the flows of the demo's history, for scripts/record_history.py. It takes the TCP port.

import { setTimeout as sleep } from "node:timers/promises";
import { FlowProducer, Worker } from "bunqueue/client";

const connection = { host: "127.0.0.1", port: Number(process.argv[2]) };
const [NIGHTS, SLOW_NIGHT] = [12, 10];
const MILLISECONDS = {
  "fetch-prices": 500,
  "fetch-stock": 350,
  "merge-feeds": 300,
  "resize-images": 600,
  "publish-catalogue": 250,
};

let finished;
async function handle({ name, data: { night } }) {
  const slowness = night === SLOW_NIGHT && name === "fetch-prices" ? 5 : 1;
  await sleep(MILLISECONDS[name] * slowness * (0.85 + 0.3 * Math.random()));
  if (night === NIGHTS && name === "merge-feeds") {
    finished();
    const error = new Error("The price feed has no column 'currency'");
    error.stack = `${error}\n    at mergeFeeds (/srv/workers/catalogue.js:41:11)`;
    throw error;
  }
  if (name === "publish-catalogue") finished();
}

for (const queue of ["feeds", "images", "catalogue"]) {
  new Worker(queue, handle, { connection, concurrency: 2, pollTimeout: 1000 });
}
const producer = new FlowProducer({ connection });
for (let night = 1; night <= NIGHTS; night++) {
  const job = (name, queueName, children, jobId = `${name}-${night}`) => {
    return { name, queueName, children, data: { night }, opts: { jobId, attempts: 1 } };
  };
  const feeds = [job("fetch-prices", "feeds"), job("fetch-stock", "feeds")];
  const steps = [job("merge-feeds", "catalogue", feeds), job("resize-images", "images")];
  const over = new Promise((resolve) => (finished = resolve));
  await sleep(300);
  await producer.add(job("publish-catalogue", "catalogue", steps, `catalogue-${night}`));
  await over;
}

// Each sync is named after its customer. The last one is rate limited, and backs off three times.
const CUSTOMERS = ["acme-eu", "globex-us", "initech-eu", "hooli-us", "stark-eu", "umbrella-us"];
async function sync({ name, attemptsMade }) {
  await sleep(200 * (0.85 + 0.3 * Math.random()));
  if (name === `pull:${CUSTOMERS.at(-1)}` && attemptsMade < 3) {
    const error = new Error("HTTP 429 Too Many Requests");
    error.stack = `${error}\n    at pullContacts (/srv/workers/sync.js:18:11)`;
    throw error;
  }
  if (name.startsWith("sync:")) finished();
}
for (const queue of ["syncs", "crm"]) new Worker(queue, sync, { connection, pollTimeout: 1000 });
for (const customer of CUSTOMERS) {
  const job = (step, queueName, children) => {
    const opts = { jobId: `${step}-${customer}`, attempts: 5, backoff: 500 };
    return { name: `${step}:${customer}`, queueName, children, data: { customer }, opts };
  };
  const over = new Promise((resolve) => (finished = resolve));
  await sleep(300);
  await producer.add(job("sync", "syncs", [job("pull", "crm")]));
  await over;
}
console.log("all nights have run");
