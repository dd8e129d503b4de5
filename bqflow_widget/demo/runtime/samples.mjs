// The sample flows, as FlowProducer takes them. Nothing here is particular to one broker.
// `settles` names the states in which a sample comes to rest; the demo opens once they hold.

const HOUR = 3_600_000;
const range = (length) => Array.from({ length }, (_, index) => index);

function job(jobId, name, queueName, { data = {}, children, ...opts } = {}) {
  return { name, queueName, data, opts: { jobId, attempts: 1, ...opts }, children };
}

/** `after` maps a job to the siblings that it waits for, where the broker can express that. */
function order(number, gateway) {
  const data = { order: number };
  const id = (step) => `${step}-${number}`;
  return {
    flow: job(id("order"), "fulfil-order", "orders", {
      data: { ...data, items: [{ sku: "KB-204", quantity: 1 }] },
      children: [
        job(id("charge"), "charge", "payments", {
          data: { ...data, cents: 8900, currency: "EUR", gateway },
          attempts: 3,
          backoff: 100,
        }),
        job(id("ship"), "ship", "shipping", {
          data,
          children: [job(id("label"), "shipping-label", "shipping", { data })],
        }),
        job(id("notify"), "notify", "notifications", {
          data: { ...data, email: `customer-${number}@example.com` },
        }),
      ],
    }),
    after: { [id("notify")]: [id("charge")] },
    settles:
      gateway === "primary"
        ? { [id("order")]: "completed" }
        : { [id("charge")]: "failed", [id("ship")]: "completed" },
  };
}

function nightlyRun(day, { orders, refundsSchema }) {
  const id = (step) => `etl-${day}-${step}`;
  const extract = (table, data, opts) =>
    job(id(table), `extract-${table}`, "etl", { data: { table, ...data }, ...opts });
  return job(`etl-${day}`, "publish-dashboard", "etl", {
    children: [
      job(id("sales"), "join-sales", "etl", {
        children: [
          extract("orders", { rows: orders }),
          extract("customers", { rows: 15_000, locked: true }, { attempts: 3, backoff: 150 }),
        ],
      }),
      extract("refunds", { rows: 9_000, schema: refundsSchema }),
    ],
  });
}

/** 10,000 jobs: the report, 99 regions, and 100 shops in each. */
export const large = {
  flow: job("report", "monthly-report", "reports", {
    children: range(99).map((region) =>
      job(`region-${region}`, "region", "regions", {
        data: { region },
        children: range(100).map((shop) =>
          job(`fetch-${region}-${shop}`, "fetch", "fetch", {
            data: { region, shop },
            attempts: 3,
            backoff: 50,
          }),
        ),
      }),
    ),
  }),
  settles: Object.fromEntries([
    ["fetch-87-93", "failed"],
    ...range(100).flatMap((shop) => (shop === 93 ? [] : [[`fetch-87-${shop}`, "completed"]])),
    ...range(99).flatMap((region) => (region === 87 ? [] : [[`region-${region}`, "completed"]])),
  ]),
};

const summary = (n) => `digest-${String(n + 1).padStart(2, "0")}`;

const hosts = ["api", "cdn", "docs", "mail", "shop", "www"];
const renewal = (host, opts) =>
  job(`certificate-${host}`, "renew", "certificates", {
    data: { host: `${host}.example.com` },
    ...opts,
  });

/** The tax service was down for a hundred renewals. Three also lack a postcode. */
const outage = range(100).map((n) => {
  const order = 5000 + n;
  const postcode = n > 0 && n % 25 === 0 ? null : String(10_000 + n * 731);
  const tax = job(`tax-${order}`, "look-up-tax", "tax", {
    data: { order, postcode },
    failParentOnFailure: true,
  });
  const bill = job(`bill-${order}`, "bill", "billing", { data: { order }, children: [tax] });
  return {
    flow: job(`subscription-${order}`, "renew-subscription", "subscriptions", {
      data: { order },
      children: [bill],
    }),
    settles: { [`bill-${order}`]: "failed" },
  };
});

/** Its job may not be retried once its ttl has passed. Only Bunqueue has that option. */
export const expiring = {
  flow: job("sign-in", "confirm-sign-in", "accounts", {
    children: [job("sign-in-code", "send-code", "accounts", { ttl: 15_000 })],
  }),
  after: {},
  settles: { "sign-in-code": "failed" },
};

/** The parent's ttl ends while it still waits for its child, which is due just within its hour. */
export const expired = {
  flow: job("quote", "book-at-quoted-rate", "orders", {
    ttl: 100,
    children: [job("quote-approval", "ask-approval", "notifications", { delay: HOUR - 60_000 })],
  }),
  after: {},
};

/** Only Bunqueue lets a worker block a job that has no children. */
export const parked = {
  flow: job("statement", "send-statement", "reports", {
    children: [job("statement-accounts", "list-accounts", "statements")],
  }),
  settles: { "statement-accounts": "waiting-children" },
};

/** Later failures in the queue would delete these four. Only BullMQ takes a count. */
export const trimmed = {
  flow: job("royalties", "send-statements", "reports", {
    children: range(6).map((n) =>
      job(`royalties-${n + 1}`, "pay-author", "payouts", {
        data: { author: n + 1, bank: n < 4 ? "north" : "south" },
        removeOnFail: 8,
      }),
    ),
  }),
  settles: { "royalties-4": "failed", "royalties-6": "completed" },
};

/** Each is added twice under one id. Only BullMQ takes that without an error. */
export const addedAgain = [
  {
    flow: job("welcome-8812", "send-welcome", "notifications", {
      data: { email: "customer-8812@example.com" },
      children: [job("welcome-8812-coupon", "issue-coupon", "orders")],
    }),
    settles: { "welcome-8812": "completed" },
  },
  {
    // Its children have no jobId, so each add makes new ones.
    flow: job("payout", "close-payout", "reports", {
      children: ["north", "south"].map((seller) =>
        job(undefined, "pay-seller", "payments", { data: { seller }, delay: 2 * HOUR }),
      ),
    }),
  },
];

export const small = [
  {
    // Two pages at a time, about four seconds each: some 40 minutes of work.
    flow: job("crawl", "build-index", "search", {
      children: range(24).map((site) =>
        job(`site-${site}`, "index-site", "search", {
          children: range(50).map((page) =>
            job(`page-${site}-${page}`, "crawl-page", "crawler", { data: { site, page } }),
          ),
        }),
      ),
    }),
  },
  order(1042, "primary"),
  order(1043, "backup"),
  order(1044, "backup"),
  order(1045, "backup"),
  {
    chain: [
      job("import-download", "download", "imports", { data: { file: "prices.csv" } }),
      job("import-parse", "parse", "imports", { data: { delimiter: "," } }),
      job("import-load", "load", "imports"),
      job("import-index", "index", "imports"),
    ],
    settles: { "import-parse": "failed" },
  },
  {
    flow: job("newsletter", "close-campaign", "campaigns", {
      children: [1, 2, 3].map((batch) =>
        job(`newsletter-${batch}`, "send-batch", "mail", { data: { batch } }),
      ),
    }),
    pause: "mail",
  },
  {
    flow: job("video", "publish-video", "media", {
      children: [
        job("video-poster", "poster", "media"),
        job("video-transcode", "transcode", "gpu", { data: { height: 1080 } }),
      ],
    }),
    settles: { "video-poster": "completed" },
  },
  {
    flow: job("trial", "close-trial", "campaigns", {
      children: [job("trial-reminder", "remind", "notifications", { delay: 2 * HOUR })],
    }),
  },
  {
    flow: job("release", "release", "builds", {
      children: [
        job("release-package", "package", "builds", {
          children: ["x64", "arm64"].map((target) =>
            job(`release-${target}`, "compile", "builds", {
              data: { target },
              failParentOnFailure: true,
            }),
          ),
        }),
        job("release-notes", "write-notes", "builds"),
      ],
    }),
    settles: {
      "release-package": "failed",
      "release-x64": "completed",
      "release-notes": "completed",
    },
  },
  {
    flow: job("invoice", "send-invoice", "orders", {
      children: [
        job("invoice-totals", "add-up", "orders"),
        job("invoice-pdf", "render-pdf", "media", { delay: HOUR }),
      ],
    }),
    remove: "invoice-pdf",
    settles: { "invoice-totals": "completed" },
  },
  {
    // Bunqueue forgets the removed child when it tolerates the other one's failure.
    flow: job("backup", "seal-backup", "backups", {
      children: [
        job("backup-database", "dump", "backups", { removeOnComplete: true, priority: 1 }),
        job("backup-archive", "copy-archive", "backups", { ignoreDependencyOnFailure: true }),
      ],
    }),
    settles: { "backup-archive": "failed" },
  },
  {
    flow: job("gallery", "publish-gallery", "media", {
      children: ["beach.jpg", "forest.jpg", "scan.tiff"].map((file, index) =>
        job(`gallery-${index + 1}`, "thumbnail", "media", {
          data: { file },
          ignoreDependencyOnFailure: true,
        }),
      ),
    }),
    settles: { gallery: "completed" },
  },
  {
    // With `addsChildren`, its handler adds its own children in place of these.
    flow: job("catalogue", "sync-catalogue", "catalogue", {
      backoff: 200,
      children: ["north", "south", "west"].map((item) =>
        job(`catalogue-${item}`, "download", "downloads", { data: { item } }),
      ),
    }),
    addsChildren: true,
    settles: { catalogue: "completed" },
  },
  {
    flow: job("digest", "send-digest", "reports", {
      children: range(20).map((n) =>
        job(summary(n), "summarise", "summaries", {
          data: { document: `minutes-${n + 1}.pdf`, tokens: n % 7 === 2 ? 201_000 + n : 9_000 },
        }),
      ),
    }),
    settles: Object.fromEntries(
      range(20).map((n) => [summary(n), n >= 14 || n % 7 === 2 ? "failed" : "completed"]),
    ),
  },
  {
    flow: job("payroll", "close-payroll", "reports", {
      children: [
        job("payroll-hours", "export-table", "exports"),
        job("payroll-bonuses", "export-table", "exports", { delay: 1000 }),
      ],
    }),
    settles: { "payroll-hours": "completed" },
  },
  {
    flow: job("certificates", "reload-proxies", "reports", {
      children: [
        ...hosts.map((host) => renewal(host)),
        renewal("legacy", { delay: 1000 }),
      ],
    }),
    settles: Object.fromEntries(hosts.map((host) => [`certificate-${host}`, "completed"])),
  },
  {
    flow: job("archive", "publish-archive", "search", {
      children: [job("archive-reindex", "reindex", "indexing", { priority: 5 })],
    }),
  },
  {
    flow: nightlyRun("monday", { orders: 30_000, refundsSchema: 1 }),
    settles: { "etl-monday": "completed" },
  },
  {
    flow: nightlyRun("tuesday", { orders: 160_000, refundsSchema: 2 }),
    settles: { "etl-tuesday-sales": "completed", "etl-tuesday-refunds": "failed" },
  },
  ...outage,
];

/** The queues of the Create tab's templates, after "example-". */
const examples = [
  "builds",
  "fetch",
  "images",
  "import",
  "mail",
  "orders",
  "payments",
  "releases",
  "reports",
  "shipping",
  "site",
];

/** The concurrency of each queue's worker. Nothing serves "gpu". */
export const workers = {
  accounts: 1,
  backups: 1,
  billing: 20,
  builds: 2,
  campaigns: 1,
  crawler: 2,
  downloads: 3,
  etl: 4,
  fetch: 200,
  imports: 1,
  mail: 1,
  media: 2,
  notifications: 2,
  orders: 2,
  payments: 4,
  payouts: 1,
  regions: 50,
  reports: 1,
  search: 1,
  shipping: 4,
  subscriptions: 20,
  tax: 20,
  transforms: 2,
  ...Object.fromEntries(examples.map((queue) => [`example-${queue}`, 1])),
};
