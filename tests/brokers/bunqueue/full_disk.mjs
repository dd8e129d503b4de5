// Preloaded into a broker: while the file FULL_WHILE exists, SQLite may not grow, as on a full disk.
import { Database } from "bun:sqlite";
import { existsSync } from "node:fs";

const databases = new Set();
const { run } = Database.prototype;
Database.prototype.run = function (...words) {
  databases.add(this);
  return run.apply(this, words);
};

setInterval(() => {
  const pages = existsSync(process.env.FULL_WHILE) ? 1 : 2 ** 30;
  for (const database of databases) database.query(`PRAGMA max_page_count = ${pages}`).get();
}, 10).unref();
